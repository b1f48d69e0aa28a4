"""What Ctrl-C and SIGTERM do to the runs that a command hosts."""

import asyncio
import signal
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import structlog

from retinue.cli import background
from retinue.core.errors import Unavailable
from retinue.runtime.client.batch_handle import Batch
from retinue.runtime.client.run_handle import Run

T = TypeVar("T")

LEFT_RUNNING = 143

log = structlog.get_logger()


class Signals:
    """Ctrl-C cancels the runs. SIGTERM or a second Ctrl-C leaves them to be resumed."""

    def __init__(self, runs: int = 1) -> None:
        self.runs = self.starting = runs
        self.any_detached = False
        self.cancel, self.leave = asyncio.Event(), asyncio.Event()

    def listen(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, self._interrupted)
        loop.add_signal_handler(signal.SIGTERM, self.leave.set)

    def count_start(self) -> None:
        """With `--detach`, the command returns once all of the work has begun or failed to."""
        self.starting -= 1
        if self.starting <= 0 and self.any_detached and background.must_detach():
            background.leave_terminal()

    async def until_any(self, ending: Awaitable[None]) -> bool:
        """For work that no signal cancels. False if one came before its end."""
        waits = [ending, self.cancel.wait(), self.leave.wait()]
        ended, *_ = tasks = [asyncio.ensure_future(each) for each in waits]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            return ended.done() and ended.result() is None
        finally:
            for task in tasks:
                task.cancel()

    def _interrupted(self) -> None:
        (self.leave if self.cancel.is_set() else self.cancel).set()

    async def until_detached(self, run: Run | Batch, ending: Awaitable[T]) -> T | None:
        outcome = asyncio.ensure_future(ending)
        leaving = asyncio.ensure_future(self.leave.wait())
        cancelling = asyncio.create_task(self._cancel_when_told(run))
        try:
            await asyncio.wait([outcome, leaving], return_when=asyncio.FIRST_COMPLETED)
            return outcome.result() if outcome.done() else None
        finally:
            for task in (outcome, leaving, cancelling):
                task.cancel()

    async def _cancel_when_told(self, run: Run | Batch) -> None:
        await self.cancel.wait()
        log.warning("cancelling; Ctrl-C again leaves without waiting for that", run=run.id)
        while True:
            with suppress(Unavailable):
                return await run.cancel()
            await asyncio.sleep(0.5)


@contextmanager
def cancelling_on_signals(run: Run) -> Iterator[None]:
    """A second signal gets its usual effect."""
    loop, tasks, numbers = asyncio.get_running_loop(), [], (signal.SIGINT, signal.SIGTERM)

    def cancel(number: int) -> None:
        loop.remove_signal_handler(number)
        tasks.append(asyncio.create_task(run.cancel()))

    for number in numbers:
        loop.add_signal_handler(number, cancel, number)
    try:
        yield
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)
