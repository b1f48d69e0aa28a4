"""A batch in progress: a live table on a terminal, and otherwise a line for each change."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import TextIO

import structlog
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text
from temporalio.service import RPCError

from retinue.cli.render import output
from retinue.cli.render.live import is_screen, without_routine_events
from retinue.cli.render.output import plain
from retinue.cli.render.result import batch_headline, item_table, print_result, spend_line
from retinue.cli.stdout import stdout
from retinue.core.records.batch import BatchOutcome
from retinue.core.records.text import one_line
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.journal import reading
from retinue.journal.batch import BatchReader, follow_batch
from retinue.journal.entries import Entry
from retinue.journal.reports.batches import BatchReport, read_batch
from retinue.journal.reports.evals import eval_of
from retinue.journal.reports.steps import command
from retinue.repo.workspaces.diffs import Diffs
from retinue.runtime.client.batch_handle import Batch
from retinue.runtime.client.reports import Reports

# The stages that are shown when the screen has no room for all.
_FIRST = ("needs-input", "running", "queued", "merged", "failed")
_SECONDS_BETWEEN_READS = 5  # of the open runs' journals, for their spend
_FRAME = 0.5  # seconds

log = structlog.get_logger()


def screen(batch: BatchReport, width: int, height: int) -> list[Text]:
    """The live view."""
    asking = [need for need in batch.needs if need.kind in ("question", "gate", "approval")][:2]
    asks = [plain(f"{need.heading}: {command('show', need.name)}", "yellow") for need in asking]
    items, room = batch.items, max(height - 4 - len(asks), 1)
    urgent = sorted(items, key=lambda each: each.state.stage not in _FIRST)[:room]
    table = item_table(sorted(urgent, key=lambda each: each.state.index), reasons=False)
    more = [plain(f"  and {len(items) - room} more", "dim")] if len(items) > room else []
    lines = [batch_headline(batch), *table, *more, plain(spend_line(batch)), *asks]
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return lines


async def watch_batch(settings: Settings, batch: Batch, as_json: bool) -> int:
    async with showing_batch(batch, stdout(), live=not as_json):
        outcome = await batch.outcome()
    return await print_ended_batch(settings, batch, outcome, as_json)


async def print_ended_batch(
    settings: Settings, batch: Batch, outcome: BatchOutcome, as_json: bool
) -> int:
    """Returns the exit status."""
    measured = None
    if (view := await batch.view()).backlog.cases:
        reports = Reports(Home(settings), batch.temporal)
        measured = eval_of(await read_batch(view, reports.journal_of, reports.diffs, None))
    if as_json:
        output.print_json(measured or outcome, indent=None)
    else:
        await print_result(settings, batch)
    return 0 if (measured.complete if measured else outcome.succeeded) else 1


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
    frame, diffs = Group(), Diffs(batch.blobs)
    journals: dict[str, list[Entry]] = {}
    changed, next_read = asyncio.Event(), 0.0

    async def journal_of(run_id: str, whole: bool) -> list[Entry]:
        if whole and run_id not in journals:
            with suppress(RPCError):
                journals[run_id] = await reading.read(batch.temporal.client, run_id)
        return journals.get(run_id, [])

    async def follow() -> None:
        async with aclosing(follow_batch(batch.temporal.client, batch.blobs, batch.id)) as changes:
            async for reader in changes:
                latest[:] = [reader]
                changed.set()

    async with asyncio.TaskGroup() as group:
        following = group.create_task(follow())
        with Live(console=console, get_renderable=lambda: frame, transient=True):
            while not (await asyncio.wait([following], timeout=_FRAME))[0]:
                if is_due := (now := time.monotonic()) > next_read:
                    journals.clear()
                if (changed.is_set() or is_due) and latest and (view := latest[0].view):
                    changed.clear()
                    report = await read_batch(view, journal_of, diffs, None, only_open=True)
                    frame = Group(*screen(report, console.width, console.height - 1))
                if is_due:  # long histories are read less often, since this process is their host
                    next_read = now + max(_SECONDS_BETWEEN_READS, 20 * (time.monotonic() - now))


async def _log(batch: Batch) -> None:
    told: dict[int, object] = {}
    async with aclosing(follow_batch(batch.temporal.client, batch.blobs, batch.id)) as changes:
        async for reader in changes:
            for item in (each for each in reader.changed if each.run_ids):
                if told.get(item.index) != (now := (item.stage, item.run_ids)):
                    told[item.index] = now
                    why = {"why": one_line(item.reason, 300)} if item.reason else {}
                    log.info(f"item is {item.stage}", item=item.id, run=item.run_ids[-1], **why)
