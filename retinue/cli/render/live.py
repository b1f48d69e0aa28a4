"""Showing a run in progress: a live tree on a terminal, and otherwise one line per event."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, aclosing, asynccontextmanager, contextmanager
from typing import Any

import structlog
from rich.console import Console, Group
from rich.live import Live
from structlog.typing import EventDict
from temporalio import activity
from temporalio.client import Client

from retinue.cli.render import events, tree
from retinue.host.config.settings import Settings
from retinue.journal import reading
from retinue.journal.view import View

_FRAME = 0.25
_LAST_LINES = 0.5  # seconds to wait for the last events after the run's outcome
_IN_THE_JOURNAL = ("model turn", "host tool called", "output checked")
_IN_THE_TREE = (
    *_IN_THE_JOURNAL,
    "sandbox created",
    "sandbox deleted",
    "agent started",
    "install cached",
)

log = structlog.get_logger()


def is_screen(console: Console) -> bool:
    return console.file.isatty() and console.is_terminal and not console.is_dumb_terminal


@asynccontextmanager
async def showing(
    client: Client, run_id: str, settings: Settings, *, alone: bool
) -> AsyncIterator[Callable[[], Awaitable[object]]]:
    """Show a run on stderr. Returns a function that waits briefly for its last events."""
    console = Console(file=sys.stderr, markup=False, emoji=False, highlight=False)
    as_tree = alone and settings.log_format == "auto" and is_screen(console)

    async def show() -> None:
        try:
            with _without_echoes(_IN_THE_TREE if as_tree else _IN_THE_JOURNAL):
                await (draw_live(client, run_id, console) if as_tree else _log(client, run_id))
        except Exception as error:
            log.warning("cannot show progress; the run goes on", run=run_id, why=repr(error))

    task = asyncio.create_task(show())
    try:
        yield lambda: asyncio.wait([task], timeout=0 if as_tree else _LAST_LINES)
    finally:
        task.cancel()
        await asyncio.wait([task])


async def draw_live(client: Client, run_id: str, console: Console) -> None:
    """Draw until the run ends, and then wipe the drawing."""
    view, frame = View(run_id), Group()

    async def follow() -> None:
        async with aclosing(reading.follow(client, run_id)) as batches:
            async for batch in batches:
                view.take(batch)
                if view.ended:
                    return

    following = asyncio.create_task(follow())
    # Rich writes from its own thread, so a blocked terminal does not block the run.
    live = Live(console=console, get_renderable=lambda: frame, transient=True)
    try:
        with live:
            while not (await asyncio.wait([following], timeout=_FRAME))[0]:
                frame = Group(*tree.draw(view, console.width, console.height - 1))
        following.result()
    finally:
        following.cancel()
        await asyncio.wait([following])


async def _log(client: Client, run_id: str) -> None:
    async with aclosing(reading.follow(client, run_id)) as batches:
        async for batch in batches:
            for entry in batch:
                if told := events.event_of(entry, run_id):
                    write = log.warning if entry.kind in ("approval", "gate") else log.info
                    write(told[0], run=run_id, worker=entry.worker_id, **events.tidy(told[1]))


def without_routine_events() -> AbstractContextManager[None]:
    """For a command whose own output shows what is going on."""
    return _without_echoes(_IN_THE_TREE)


@contextmanager
def _without_echoes(echoes: tuple[str, ...]) -> Iterator[None]:
    """Drop this host's activity logs for events that the display already shows."""

    def drop(_: Any, __: str, event: EventDict) -> EventDict:
        if event.get("event") in echoes and activity.in_activity():
            raise structlog.DropEvent
        return event

    processors = structlog.get_config()["processors"]
    processors.insert(0, drop)
    try:
        yield
    finally:
        processors.remove(drop)
