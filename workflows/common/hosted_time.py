"""A time limit that counts only the time in which a host could do the work."""

import asyncio
from collections.abc import Callable

from temporalio import workflow

from retinue.core.payloads.state import HostedTime
from retinue.workflows.common.cancellation import StopScope, wait_until

_STEPS = 20  # so an absence of any length costs at most a twentieth of the limit
_LATE = 2  # seconds; a timer that is handled later than this found no host


def stop_after(
    scope: StopScope, time: HostedTime, limit: float, detail: str, paused: Callable[[], object]
) -> Callable[[], object]:
    """Stop `scope` once `limit` seconds are used. Returns a function that cancels the timer.

    A workflow cannot see whether it has a host, only that a timer was handled late. So it sleeps
    in steps, and a late step counts as no longer than it should have been.
    """

    async def count() -> None:
        time.counted_to = time.counted_to or workflow.time()
        while (left := limit - time.used) > 0:
            step = min(max(limit / _STEPS, 1), left)
            due_in = time.counted_to + step - workflow.time()
            await workflow.sleep(max(due_in, 0.001), summary="deadline")
            passed = workflow.time() - time.counted_to
            if paused():
                await wait_until(lambda: not paused())
            else:
                time.used += max(passed, step) if passed < step + _LATE else step
            time.counted_to = workflow.time()
        scope.stop("deadline", detail)

    return asyncio.create_task(count()).cancel
