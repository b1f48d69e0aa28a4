"""How a workflow runs its activities, and how it stops.

Stopping is a state, not an exception thrown in from outside: nothing cancels a workflow's body.
Each step either gives way to the stop, or is seen through. So a cancel can never fall between
creating a sandbox and deleting it.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from datetime import timedelta
from typing import Any, Literal, TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, FailureError
from temporalio.workflow import ActivityCancellationType

from retinue.activities.messages import WRONG_HOST, Step, Terms
from retinue.graph.outcome import Reason

In = TypeVar("In")
Out = TypeVar("Out")

# A dead host is noticed by its silence, and its work moves at once. The activities' interceptor
# decides when an error is final, and how long to wait after one that is not.
HEARTBEAT = timedelta(seconds=3)
TASK_TIMEOUT = timedelta(seconds=3)
_RETRY = RetryPolicy(initial_interval=timedelta(milliseconds=50), backoff_coefficient=1)

# What a step does when the workflow stops: it is abandoned, asked to wind up, or seen through.
OnStop = Literal["abandon", "wind-up", "finish"]


class Stopped(Exception):
    """The workflow has stopped, for a reason that is in `Steps.stops`."""


class Steps:
    def __init__(self) -> None:
        self.terms: Terms | None = None
        self.stops: dict[Reason, str] = {}
        self._stopped: asyncio.Future[Any] = asyncio.Future()

    def stop(self, reason: Reason, detail: str) -> None:
        self.stops.setdefault(reason, detail)
        if not self._stopped.done():
            self._stopped.set_result(None)

    def forgive(self, reason: Reason) -> None:
        if self.stops.pop(reason, None) and not self.stops:
            self._stopped = asyncio.Future()

    def watch_history(self) -> None:
        if self.terms:
            info, most = workflow.info(), self.terms.history
            events, size = info.get_current_history_length(), info.get_current_history_size()
            if events >= most.events or size >= most.bytes:
                detail = f"the history reached its limit, at {events:,} events and {size:,} bytes"
                self.stop("history-limit", detail)

    def go_on(self) -> None:
        """Raise `Stopped` if the workflow has stopped, or must before its history gets too long."""
        self.watch_history()
        if self.stops:
            raise Stopped

    async def shield(self, body: Coroutine[Any, Any, Out]) -> Out:
        """Run a workflow's body to its end, turning a cancel into a stop."""
        task = asyncio.create_task(body)
        while not task.done():
            try:
                await workflow.wait([task])
            except asyncio.CancelledError:
                self.stop("cancelled", "the run was cancelled")
        return task.result()

    def stop_at(self, deadline: float | None, detail: str) -> Callable[[], object]:
        """Stop at a time, in seconds since the epoch. Gives the function that calls that off."""

        async def wait(seconds: float) -> None:
            await workflow.sleep(seconds, summary="deadline")
            self.stop("deadline", detail)

        if deadline is None:
            return lambda: None
        if deadline <= workflow.time():
            self.stop("deadline", detail)
            return lambda: None
        return asyncio.create_task(wait(deadline - workflow.time())).cancel

    async def outcome_of(self, handle: asyncio.Future[Out]) -> Out:
        """Wait for an activity or a child, and cancel it if the workflow stops first."""
        await workflow.wait([handle, self._stopped], return_when=asyncio.FIRST_COMPLETED)
        if not handle.done():
            handle.cancel()
            await workflow.wait([handle])
        if self.stops and handle.cancelled():
            raise Stopped
        return handle.result()

    async def run(
        self,
        activity: Callable[[In], Awaitable[Out]],
        step: In,
        label: str,
        *,
        timeout: float,
        on_stop: OnStop = "abandon",
        quick: bool = False,
        queue: str | None = None,
    ) -> Out:
        """Run an activity. `queue` names the machine that it must run on.

        A `quick` one is short and safe to repeat. Where the hosts are on one machine, it runs as a
        local activity, which costs one history event and no round trip.
        """
        if isinstance(step, Step) and self.terms:
            step = step.model_copy(update={"deployment": self.terms.deployment})
        declined = 0
        while True:
            if on_stop != "finish":
                self.go_on()
            try:
                if quick and not (self.terms and self.terms.shared):
                    return await self._local(activity, step, label, timeout)
                handle = self._start(activity, step, label, timeout, on_stop, queue)
                return await (handle if on_stop == "finish" else self.outcome_of(handle))
            except ActivityError as error:
                if self.stops and on_stop == "abandon":
                    raise Stopped from None
                if self.stops or kind_of(error) != WRONG_HOST:
                    raise
            except ApplicationError as error:  # a local activity's failure comes unwrapped
                if self.stops or error.type != WRONG_HOST:
                    raise
            quick = False  # a local activity would come back to the host that declined it
            declined += 1
            # Another host may take it at once. If none does, ask ever more rarely.
            pause = min(0.05 * 1.5 ** min(max(declined - 10, 0), 20), 30)
            await workflow.wait([self._stopped], timeout=pause)

    def _local(
        self, activity: Callable[[In], Awaitable[Out]], step: In, label: str, timeout: float
    ) -> Awaitable[Out]:
        return workflow.start_local_activity(
            activity,
            step,
            summary=label,
            start_to_close_timeout=timedelta(seconds=timeout),
            retry_policy=_RETRY,
        )

    def _start(
        self,
        activity: Callable[[In], Awaitable[Out]],
        step: In,
        label: str,
        timeout: float,
        on_stop: OnStop,
        queue: str | None,
    ) -> asyncio.Future[Out]:
        patience = None
        if self.terms and queue not in (None, workflow.info().task_queue):
            patience = timedelta(seconds=self.terms.machine_timeout / 2)
        return workflow.start_activity(
            activity,
            step,
            summary=label,
            task_queue=queue,
            start_to_close_timeout=timedelta(seconds=timeout),
            schedule_to_start_timeout=patience,
            heartbeat_timeout=HEARTBEAT,
            retry_policy=_RETRY,
            cancellation_type=ActivityCancellationType.WAIT_CANCELLATION_COMPLETED
            if on_stop == "wind-up"
            else ActivityCancellationType.TRY_CANCEL,
        )


def cause_of(error: FailureError) -> BaseException:
    return (error.cause or error) if isinstance(error, ActivityError) else error


def kind_of(error: FailureError) -> str | None:
    cause = cause_of(error)
    return cause.type if isinstance(cause, ApplicationError) else None


def reason_of(error: FailureError) -> str:
    cause = cause_of(error)
    return cause.message if isinstance(cause, FailureError) else str(cause)
