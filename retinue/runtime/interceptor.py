"""The interceptor around every activity: host context, heartbeats, log context and error types."""

import asyncio
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any

import structlog
from temporalio import activity, workflow
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import (
    ActivityInboundInterceptor,
    ExecuteActivityInput,
    ExecuteWorkflowInput,
    Interceptor,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
)

from retinue.activities import BY_NAME, CREATE_SANDBOX, WAIT_FOR_CAPACITY, ActivitySpec
from retinue.core.errors import RetinueError, Unavailable
from retinue.core.payloads.deployment import (
    OLDEST_REPLAYED,
    TOO_SLOW,
    VERSION,
    WRONG_HOST,
    ActivityInput,
    fingerprint_of,
)
from retinue.core.records.ids import run_of
from retinue.core.records.text import MAX_REASON_BYTES, cut
from retinue.core.redaction import redact
from retinue.host.attempts import HEALTHY_SECONDS, MAX_LOST, Attempts
from retinue.host.context import HostContext, WrongHost, set_current_host
from retinue.host.deduplication import AttemptDeduplicator
from retinue.host.heartbeats import Heartbeater, report_wait, send_heartbeat
from retinue.host.store_outage import limit_store_waits, when_store_works
from retinue.host.sweep import sweep_after
from retinue.host.tools.functions import describe_error
from retinue.sandboxes.protocol import SandboxLimitReached
from retinue.storage.blobs.store import StoreUnavailable

_RECENT_SECONDS = 30

log = structlog.get_logger()


class HostInterceptor(Interceptor):
    """Wraps every activity that a host runs."""

    def __init__(self, context: HostContext) -> None:
        self.context = context
        self.heartbeater = Heartbeater(context.client)
        self.deduplicator = AttemptDeduplicator(self.heartbeater)
        self.started = time.time()

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Inbound(next, self)

    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        queue = self.context.run_queue

        class LeavesTheQueue(WorkflowInboundInterceptor):
            """Frees a run's place as soon as it has ended."""

            async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
                result = await super().execute_workflow(input)
                queue.leave(workflow.info().workflow_id)
                return result

        return LeavesTheQueue


class _Inbound(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, host: HostInterceptor) -> None:
        super().__init__(next)
        self._host = host

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        info, began = activity.info(), time.monotonic()
        set_current_host(self._host.context)
        structlog.contextvars.clear_contextvars()
        worker = info.workflow_id or ""
        structlog.contextvars.bind_contextvars(run=run_of(worker))
        if worker != run_of(worker):
            structlog.contextvars.bind_contextvars(worker=worker)
        spec, attempts = (
            BY_NAME[info.activity_type],
            Attempts.from_heartbeat(info.heartbeat_details),
        )
        if info.is_local:  # it has no heartbeat, and a host that dies does not raise its attempt
            attempts = Attempts(errors=info.attempt - 1, last_answered=info.attempt - 1)
        queue = self._host.context.run_queue
        place = queue.working(run_of(worker)) if spec.needs_place else nullcontext()
        with place, self._host.heartbeater.beating(attempts), _watching_health(spec, attempts):
            try:
                return await self._execute(spec, input, attempts)
            except asyncio.CancelledError:
                if (why := activity.cancellation_details()) and why.cancel_requested:
                    raise
                failure = ApplicationError(
                    "this host no longer runs the activity", type="Interrupted"
                )
            except ApplicationError as error:
                failure = error
            except Exception as error:
                failure = _failure(error, info, attempts, time.monotonic() - began)
            attempts.last_answered = info.attempt
            send_heartbeat()
        # Raised out here so that the original, whose text is not redacted, is not its context.
        raise _quiet(failure)

    async def _execute(
        self, spec: ActivitySpec[Any, Any], input: ExecuteActivityInput, attempts: Attempts
    ) -> Any:
        args, info = input.args[0], activity.info()
        if isinstance(args, ActivityInput):
            _require_deployment(args.deployment, self._host.context.deployment)
        # An overloaded server also times attempts out. A host that has outlived them goes on.
        is_new_host = self._host.started > info.scheduled_time.timestamp()
        if is_new_host and attempts.lost_before(info.attempt) >= MAX_LOST:
            message = (
                f"{MAX_LOST} hosts in a row died or froze while running {spec.name}, so it is not "
                "tried again. Look in their logs for the cause, such as a lack of memory"
            )
            raise ApplicationError(message, type="HostsLost", non_retryable=True)
        limit_store_waits(args)
        if spec.local_seconds and info.is_local:
            return await _within(spec.local_seconds, self.next.execute_activity(input))
        if spec.deduplicated:
            return await self._host.deduplicator.run(lambda: self.next.execute_activity(input))
        await self._refuse_if_moved()
        try:
            work = when_store_works(lambda: self.next.execute_activity(input))
            if spec in (CREATE_SANDBOX, WAIT_FOR_CAPACITY):
                return await _shielded(work)
            return await (_until_shutdown(work) if spec.resumable else work)
        finally:
            if spec.allocates and self._host.heartbeater.stalled_since(
                time.time() - _RECENT_SECONDS
            ):
                # Its worker may have ended meanwhile, on another host.
                await sweep_after(info.workflow_id or "")

    async def _refuse_if_moved(self) -> None:
        """After a stall, fail this attempt unless Temporal confirms that we still own it."""
        info, heartbeater = activity.info(), self._host.heartbeater
        in_doubt = not info.is_local and heartbeater.stalled_since(info.started_time.timestamp())
        if in_doubt and not await heartbeater.still_owns(info.task_token):
            raise ApplicationError("the host stalled for too long", type="HostHeldUp")


def _require_deployment(fingerprint: str, own: str) -> None:
    if fingerprint in (
        fingerprint_of(own, version) for version in range(OLDEST_REPLAYED, VERSION + 1)
    ):
        return
    if fingerprint.startswith(own):
        raise WrongHost("a later release of Retinue began this run; upgrade this host")
    raise WrongHost(
        "this host's secret or blob store is not the one that the run began with; give "
        "every host of a queue the same RETINUE_SECRET and RETINUE_BLOBS"
    )


@contextmanager
def _watching_health(spec: ActivitySpec[Any, Any], attempts: Attempts) -> Iterator[None]:
    """An activity that waits on a sandbox may last for days, and outlive any number of hosts."""
    timer = asyncio.get_running_loop().call_later(
        HEALTHY_SECONDS, setattr, attempts, "last_answered", activity.info().attempt
    )
    if not spec.resumable:
        timer.cancel()
    try:
        yield
    finally:
        timer.cancel()


async def _within(seconds: float, work: Awaitable[Any]) -> Any:
    try:
        async with asyncio.timeout(seconds) as limit:
            return await work
    except TimeoutError:
        if not limit.expired():
            raise
        message = "it takes too long for a local activity"
        raise ApplicationError(message, type=TOO_SLOW, non_retryable=True) from None


async def _shielded(work: Awaitable[Any]) -> Any:
    """A provider may continue a cancelled create, and finish it after the sweep."""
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
    """Mark the failure as benign, or the SDK prints a traceback. We have already logged it."""
    return ApplicationError(
        error.message,
        *error.details,
        type=error.type,
        non_retryable=error.non_retryable,
        next_retry_delay=error.next_retry_delay,
        category=ApplicationErrorCategory.BENIGN,
    )


def _failure(
    error: Exception, info: activity.Info, attempts: Attempts, lasted: float
) -> ApplicationError:
    known = isinstance(error, RetinueError)
    message = cut(redact(str(error)), 8 * MAX_REASON_BYTES) if known else describe_error(error)
    if isinstance(error, WrongHost):
        log.error("this host cannot serve the run", why=message)
        # The workflow schedules a declined activity again as a new one, so attempt 2 always means
        # that attempt 1 may have run. For the same reason, only a first attempt can be declined.
        return ApplicationError(
            message,
            type=WRONG_HOST,
            non_retryable=info.attempt == 1,
            next_retry_delay=timedelta(seconds=2),
        )
    if isinstance(error, StoreUnavailable) and info.is_local:
        # The workflow schedules it again as a regular activity, which can wait.
        return ApplicationError(message, type=TOO_SLOW, non_retryable=True)
    if isinstance(error, SandboxLimitReached):
        spec = BY_NAME[info.activity_type]
        if info.attempt == 1:
            log.info("waiting for room in the cloud account", why=message)
        # Retried for as long as the workflow waits. It cannot cancel a shielded create, so that
        # fails at once, and the workflow schedules `wait_for_capacity`.
        if spec is CREATE_SANDBOX or spec.on_stop != "shield":
            report_wait("room in the cloud account", message)
            return ApplicationError(
                message,
                type=SandboxLimitReached.__name__,
                non_retryable=spec is CREATE_SANDBOX,
                next_retry_delay=timedelta(seconds=min(info.attempt, 15)),
            )
    attempts.count_error(lasted)
    lasting = known and not isinstance(error, Unavailable)
    final = lasting or attempts.errors >= BY_NAME[info.activity_type].attempts
    if not lasting:
        log.warning("step failed", step=info.activity_type, why=message, final=final)
        log.debug("traceback", exc_info=error)
    return ApplicationError(
        message,
        type=type(error).__name__,
        non_retryable=final,
        next_retry_delay=timedelta(seconds=min(0.25 * 2 ** min(attempts.errors, 8), 15)),
    )
