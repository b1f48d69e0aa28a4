"""What is true of every activity: its services, heartbeats, log context and kinds of failure."""

import asyncio
import time
from collections.abc import Awaitable
from datetime import timedelta
from typing import Any

import structlog
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from retinue.activities import services
from retinue.activities.messages import WRONG_HOST, Step
from retinue.activities.once import Once
from retinue.activities.pulse import Pulse
from retinue.activities.services import Services, WrongHost
from retinue.activities.sweep import sweep_after
from retinue.bridge.functions import describe_error
from retinue.errors import RetinueError, Unavailable
from retinue.graph.ids import run_of
from retinue.graph.text import REASON, cut
from retinue.redaction import redact

# These cost money or have effects, so a host does each once and finishes it before it leaves.
_PRECIOUS = {"model_turn", "host_tool", "check_output"}
# These wait on a sandbox, so the next host can take them up at once.
_ATTACHING = {"run_agent", "sandbox_tool", "furnish_workspace", "check_command", "await_seat"}
# These leave something behind, even if they come too late to be recorded.
_MAKING = {"take_seat", "await_seat", "create_sandbox"}
_LATELY = 30
# A crash is retried without end. An error is given up on at this attempt.
_ATTEMPTS = 6
_DELETE_ATTEMPTS = 10

log = structlog.get_logger()


class HostInterceptor(Interceptor):
    def __init__(self, equipped: Services) -> None:
        self.services = equipped
        self.pulse = Pulse(equipped.client)
        self.once = Once(self.pulse)

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Inbound(next, self)


class _Inbound(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, host: HostInterceptor) -> None:
        super().__init__(next)
        self._host = host

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        info, began = activity.info(), time.monotonic()
        services.use(self._host.services)
        structlog.contextvars.clear_contextvars()
        worker = info.workflow_id or ""
        structlog.contextvars.bind_contextvars(run=run_of(worker))
        if worker != run_of(worker):
            structlog.contextvars.bind_contextvars(worker=worker)
        try:
            with self._host.pulse.beating():
                return await self._execute(info.activity_type, input)
        except asyncio.CancelledError:
            if (why := activity.cancellation_details()) and why.cancel_requested:
                raise
            failure = ApplicationError("this host no longer runs the step", type="Interrupted")
        except ApplicationError as error:
            failure = error
        except Exception as error:
            failure = _failure(error, info, time.monotonic() - began)
        # Raised out here so that the original, whose text is not redacted, is not its context.
        raise _quiet(failure)

    async def _execute(self, name: str, input: ExecuteActivityInput) -> Any:
        step = input.args[0]
        if isinstance(step, Step) and step.deployment != self._host.services.deployment:
            raise WrongHost(
                "this host's secret or blob store is not the one that the run began with; give "
                "every host of a queue the same RETINUE_SECRET and RETINUE_BLOBS"
            )
        if name in _PRECIOUS:
            return await self._host.once.run(lambda: self.next.execute_activity(input))
        await self._refuse_if_moved()
        try:
            work = self.next.execute_activity(input)
            if name == "create_sandbox":
                return await _to_its_end(work)
            return await (_until_shutdown(work) if name in _ATTACHING else work)
        finally:
            if name in _MAKING and self._host.pulse.held_up_since(time.time() - _LATELY):
                # Its worker may have ended meanwhile, on another host.
                await sweep_after(activity.info().workflow_run_id or "")

    async def _refuse_if_moved(self) -> None:
        """A host that wakes finds tasks that it was sent while frozen, and others have done."""
        info, pulse = activity.info(), self._host.pulse
        in_doubt = not info.is_local and pulse.held_up_since(info.started_time.timestamp())
        if in_doubt and not await pulse.confirms(info.task_token):
            raise ApplicationError("the host was held up for too long", type="HostHeldUp")


async def _to_its_end(work: Awaitable[Any]) -> Any:
    """A provider may go on with a create that is abandoned, and finish it after the sweep."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        if activity.is_worker_shutdown():
            task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        raise


async def _until_shutdown(work: Awaitable[Any]) -> Any:
    task = asyncio.current_task()
    assert task is not None

    async def interrupt() -> None:
        await activity.wait_for_worker_shutdown()
        task.cancel()

    watching = asyncio.create_task(interrupt())
    try:
        return await work
    except asyncio.CancelledError:
        if watching.done():
            raise ApplicationError("the host is stopping", type="HostStopping") from None
        raise
    finally:
        watching.cancel()


def _quiet(error: ApplicationError) -> ApplicationError:
    """The SDK prints a traceback for any other category. We have logged what is worth it."""
    return ApplicationError(
        error.message,
        *error.details,
        type=error.type,
        non_retryable=error.non_retryable,
        next_retry_delay=error.next_retry_delay,
        category=ApplicationErrorCategory.BENIGN,
    )


def _failure(error: Exception, info: activity.Info, lasted: float) -> ApplicationError:
    known = isinstance(error, RetinueError)
    message = cut(redact(str(error)), 8 * REASON) if known else describe_error(error)
    if isinstance(error, WrongHost):
        log.error("this host cannot serve the run", why=message)
        # The workflow schedules a declined step anew, so that a later attempt always means that
        # an earlier one may have run. For that same reason, a later attempt cannot be handed back.
        return ApplicationError(
            message,
            type=WRONG_HOST,
            non_retryable=info.attempt == 1,
            next_retry_delay=timedelta(seconds=2),
        )
    attempts = _DELETE_ATTEMPTS if info.activity_type == "delete_sandbox" else _ATTEMPTS
    lasting = known and not isinstance(error, Unavailable)
    final = lasting or (info.attempt >= attempts and lasted < 60)
    if not lasting:
        log.warning("step failed", step=info.activity_type, why=message, final=final)
        log.debug("traceback", exc_info=error)
    return ApplicationError(
        message,
        type=type(error).__name__,
        non_retryable=final,
        next_retry_delay=timedelta(seconds=min(0.25 * 2 ** min(info.attempt, 8), 15)),
    )
