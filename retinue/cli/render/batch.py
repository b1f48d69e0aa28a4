"""A batch as a table of its items, live or at its end."""

import asyncio
import shlex
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import TextIO

import structlog
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from retinue.cli.render import output
from retinue.cli.render.live import is_screen, without_routine_events
from retinue.cli.render.output import columns, indented, plain, spend_in_words
from retinue.cli.stdout import stdout
from retinue.core.budget.account import in_words
from retinue.core.records.text import cut, one_line
from retinue.journal.batch import BatchReader, follow_batch
from retinue.journal.batch_view import BatchView, ItemView
from retinue.runtime.client.batch_handle import Batch

_STYLES = {
    "landed": "green",
    "passed": "green",
    "failed": "red",
    "blocked": "yellow",
    "skipped": "yellow",
    "waiting": "dim",
}
_FIRST = ("running", "queued", "merged", "failed")  # when the screen has no room for all


_FRAME = 0.5  # seconds

log = structlog.get_logger()


def headline(view: BatchView, items: list[ItemView]) -> Text:
    counts = Counter[str](each.state.stage for each in items)
    good = "landed" if view.progress.merge else "passed"
    others = "".join(f", {count} {stage}" for stage, count in counts.items() if stage != good)
    style = "" if not view.ended else "green" if counts[good] == len(items) else "red"
    return plain(f"{counts[good]} of {len(items)} {good}{others}", f"bold {style}".strip())


def table(items: list[ItemView], *, reasons: bool) -> list[Text]:
    cells = [
        (
            each.item.id,
            each.state.stage,
            str(len(each.state.run_ids) or "-"),
            spend_in_words(each.state.spent) if each.state.spent.tokens.total else "-",
            one_line(each.item.task.partition("\n")[0], 60),
        )
        for each in items
    ]
    header, *rows = columns([("item", "status", "runs", "spent", "task"), *cells])
    lines = [plain(f"  {header}", "dim")]
    for each, row in zip(items, rows, strict=True):
        lines.append(plain(f"  {row}", _STYLES.get(each.state.stage, "")))
        if reasons and each.state.reason:
            lines.append(plain(indented(cut(each.state.reason, 600), 4), "dim"))
    return lines


def spend_line(view: BatchView) -> str:
    caps = " and ".join(in_words(channel, cap) for channel, cap in view.progress.caps.items())
    return f"Spent: {spend_in_words(view.progress.spent)}" + (f", of at most {caps}" * bool(caps))


def screen(view: BatchView, width: int, height: int) -> list[Text]:
    """The live view."""
    items, room = view.items(), max(height - 4, 1)
    shown = items
    if len(items) > room:
        urgent = sorted(items, key=lambda each: each.state.stage not in _FIRST)[:room]
        shown = sorted(urgent, key=lambda each: each.state.index)
    more = [plain(f"  and {len(items) - room} more", "dim")] if len(items) > room else []
    lines = [headline(view, items), *table(shown, reasons=False), *more, plain(spend_line(view))]
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return lines


async def watch_batch(batch: Batch, as_json: bool) -> int:
    async with showing_batch(batch, stdout(), live=not as_json):
        outcome = await batch.outcome()
    if as_json:
        output.print_json(outcome, indent=None)
    else:
        print_batch(await batch.view(), batch.link)
    return 0 if outcome.succeeded else 1


def show_batch(view: BatchView, link: str | None, as_json: bool) -> None:
    if not as_json:
        return print_batch(view, link)
    items = [
        {
            "id": each.item.id,
            "task": each.item.task,
            "status": each.state.stage,
            "runIds": each.state.run_ids,
            "reason": each.state.reason,
            "spent": each.state.spent,
        }
        for each in view.items()
    ]
    base = view.progress.base
    return output.print_json(
        {
            "batchId": view.batch_id,
            "state": view.ended or "running",
            "outcome": view.outcome() if view.ended else None,
            "base": base.commit if base else None,
            "spent": view.progress.spent,
            "items": items,
            "link": link,
        }
    )


def print_batch(view: BatchView, link: str | None, *, scripted: bool = False) -> None:
    items, base = view.items(), view.progress.base
    output.print_lines(headline(view, items), "", *table(items, reasons=True), "")
    warnings = base.warnings if base else ()
    output.print_lines(
        *(output.plain(f"Warning: {one_line(it, 500)}", "yellow") for it in warnings)
    )
    output.print_lines(f"Batch: {view.batch_id} ({view.ended or 'running'})")
    if base and base.commit:
        output.print_lines(f"Base:  {base.commit}")
    output.print_lines(spend_line(view))
    if scripted:
        output.print_lines("Model: scripted. No real model was called, and nothing was paid.")
    if link:
        output.print_lines(f"Temporal UI: {link}")
    if view.ended and view.progress.landed_tree and base and base.commit:
        name = shlex.quote(view.batch_id)
        output.print_lines(f"To commit what landed: retinue apply {name} --branch {name}")


@asynccontextmanager
async def showing_batch(batch: Batch, stream: TextIO, *, live: bool) -> AsyncIterator[None]:
    """A live table on a terminal, and otherwise a log line for each change of an item."""
    console = Console(file=stream, markup=False, emoji=False, highlight=False)

    async def show() -> None:
        try:
            with without_routine_events():
                await (_draw(batch, console) if live and is_screen(console) else _log(batch))
        except Exception as error:
            log.debug("cannot show progress; the batch goes on", why=repr(error))

    task = asyncio.create_task(show())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def _draw(batch: Batch, console: Console) -> None:
    latest: list[BatchReader] = []
    frame = Group()

    async def follow() -> None:
        async with aclosing(follow_batch(batch.temporal.client, batch.blobs, batch.id)) as changes:
            async for reader in changes:
                latest[:] = [reader]

    async with asyncio.TaskGroup() as group:
        following = group.create_task(follow())
        with Live(console=console, get_renderable=lambda: frame, transient=True):
            while not (await asyncio.wait([following], timeout=_FRAME))[0]:
                if latest and (view := latest.pop().view):
                    frame = Group(*screen(view, console.width, console.height - 1))


async def _log(batch: Batch) -> None:
    told: dict[int, object] = {}
    async with aclosing(follow_batch(batch.temporal.client, batch.blobs, batch.id)) as changes:
        async for reader in changes:
            for item in (each for each in reader.changed if each.run_ids):
                if told.get(item.index) != (now := (item.stage, item.run_ids)):
                    told[item.index] = now
                    why = {"why": one_line(item.reason, 300)} if item.reason else {}
                    log.info(f"item is {item.stage}", item=item.id, run=item.run_ids[-1], **why)
