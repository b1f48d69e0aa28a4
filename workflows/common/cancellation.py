"""How a workflow stops. A stop is recorded as state, and never cancels the workflow's body.

Stopping is a state: nothing cancels a workflow's body from outside. On a stop, each activity is
either cancelled or shielded until it finishes. So a cancel can never fall between creating a
sandbox and deleting it.
"""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Literal, TypeVar, cast, get_args

from temporalio import workflow

from retinue.core.payloads.deployment import HistoryLimits
from retinue.core.records.outcome import Reason

Out = TypeVar("Out")

RUN_CANCELLED = "the run was cancelled"

# Beside the reasons that an outcome reports:
#   won       an output passed the check, and the graph has stopOnPass
#   finished  the driver needs no more of its workers
#   failed    the worker, its sandbox or the flow cannot go on
StopReason = Reason | Literal["won", "finished", "failed"]


def never() -> bool:
    """The default of a condition."""
    return False


class Stopped(Exception):
    """The workflow has stopped, for a reason that is in `StopScope.reasons`."""


class StopScope:
    """Whether a workflow, or one worker of a run, is stopping, and why.

    A worker's scope has the run's as its `parent`, and stops when either does.
    """

    def __init__(self, parent: "StopScope | None" = None) -> None:
        self.history_limits: HistoryLimits | None = None
        self.reasons: dict[StopReason, str] = {}
        # Only for version 2. Asked at each cancel request: True if it is not meant as a stop.
        self.ignore_cancel: Callable[[], bool] = never
        self._scopes = (self, parent) if parent else (self,)
        self._stopped: asyncio.Future[Any] = asyncio.Future()

    @property
    def why(self) -> str | None:
        """The detail of the first reason to stop, or None if there is none."""
        return next((each for scope in self._scopes for each in scope.reasons.values()), None)

    @property
    def outcome_reasons(self) -> dict[Reason, str]:
        """The reasons that an outcome can report."""
        known = get_args(Reason)
        return {cast(Reason, name): text for name, text in self.reasons.items() if name in known}

    def stop(self, reason: StopReason, detail: str) -> None:
        self.reasons.setdefault(reason, detail)
        if not self._stopped.done():
            self._stopped.set_result(None)

    def clear(self, reason: StopReason) -> None:
        if self.reasons.pop(reason, None) and not self.reasons:
            self._stopped = asyncio.Future()

    def watch_history(self) -> None:
        if self.history_limits:
            info, most = workflow.info(), self.history_limits
            events, size = info.get_current_history_length(), info.get_current_history_size()
            if events >= most.events or size >= most.bytes:
                detail = f"the history reached its limit, at {events:,} events and {size:,} bytes"
                self.stop("history-limit", detail)

    def raise_if_stopped(self) -> None:
        """Raise `Stopped` if the workflow has stopped, or must before its history gets too long."""
        self.watch_history()
        if self.why is not None:
            raise Stopped

    async def shield(self, body: Coroutine[Any, Any, Out]) -> Out:
        """Run a workflow's body to its end, turning a cancel into a stop."""
        task = asyncio.create_task(body)
        while not task.done():
            try:
                await workflow.wait([task])
            except asyncio.CancelledError:
                if not self.ignore_cancel():
                    self.stop("cancelled", RUN_CANCELLED)
        return task.result()

    def stop_at(self, deadline: float | None, detail: str) -> Callable[[], object]:
        """Stop at a time, in seconds since the epoch. Returns a function that cancels the timer."""

        async def wait(seconds: float) -> None:
            await workflow.sleep(seconds, summary="deadline")
            self.stop("deadline", detail)

        if deadline is None:
            return lambda: None
        if deadline <= workflow.time():
            self.stop("deadline", detail)
            return lambda: None
        return asyncio.create_task(wait(deadline - workflow.time())).cancel

    async def wait_for(self, future: asyncio.Future[Any]) -> None:
        """Wait until `future` is done, or the scope stops."""
        stops = [scope._stopped for scope in self._scopes]
        await workflow.wait([future, *stops], return_when=asyncio.FIRST_COMPLETED)

    async def wait_or_cancel(self, handle: asyncio.Future[Out]) -> Out:
        """Wait for an activity or a child, and cancel it if the workflow stops first."""
        await self.wait_for(handle)
        if not handle.done():
            handle.cancel()
            await workflow.wait([handle])
        if self.why is not None and handle.cancelled():
            raise Stopped
        return handle.result()

    async def sleep(self, seconds: float) -> None:
        """Wait for a time, or until the workflow stops."""
        await workflow.wait([self._stopped], timeout=seconds)


async def wait_until(condition: Callable[[], object]) -> None:
    """As `workflow.wait_condition`, but only a cancel of this very task ends it early.

    The SDK may also raise `CancelledError` there because the workflow got a cancel request.
    """
    try:
        await workflow.wait_condition(lambda: bool(condition()))
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) is None or task.cancelling():
            raise


def overdue(deadline_ms: int | None) -> str:
    """The detail of a stop at the run's deadline."""
    return f"the deadline of {(deadline_ms or 0) / 1000:g} s passed"
