"""Starting an activity with the options from its row in the table, within a stop scope."""

import asyncio
from collections.abc import Awaitable
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError
from temporalio.workflow import ActivityCancellationType

from retinue.activities import ActivitySpec, In, Out
from retinue.core.payloads.deployment import (
    OLDEST_REPLAYED,
    TOO_SLOW,
    VERSION,
    WRONG_HOST,
    ActivityInput,
    DeploymentConfig,
    HistoryLimits,
)
from retinue.workflows.common.cancellation import Stopped, StopScope
from retinue.workflows.common.failures import kind_of

# How long a workflow is delayed if its host dies during a workflow task. Temporal extends it when a
# long history takes longer to replay.
TASK_TIMEOUT = timedelta(seconds=3)
# A dead host is noticed by its missing heartbeats, and its work moves at once. The host's
# interceptor decides which errors are retried, and after how long.
_RETRY = RetryPolicy(initial_interval=timedelta(milliseconds=50), backoff_coefficient=1)
_DECLINES_WHILE_STOPPING = 25  # about a minute of them


class ActivityRunner:
    """Runs a workflow's activities, and schedules one again if a mismatched host declines it."""

    def __init__(self, scope: StopScope) -> None:
        self.scope = scope
        self.deployment: DeploymentConfig | None = None

    @property
    def version(self) -> int:
        """The run's `VERSION`. A change to a workflow's commands must leave lower ones alone."""
        return self.deployment.version if self.deployment else VERSION

    def configure(self, deployment: DeploymentConfig) -> None:
        require_replayable(deployment.version)
        self.deployment = deployment
        self.scope.history_limits = HistoryLimits()

    async def run(
        self,
        spec: ActivitySpec[In, Out],
        args: In,
        label: str,
        *,
        timeout: float | None = None,
        local: bool = True,
        queue: str | None = None,
        within: StopScope | None = None,
    ) -> Out:
        """Run an activity. `queue` names the machine that it must run on.

        `timeout` applies if the table has none. `local=False` forbids a local activity.
        `within` is a child of the workflow's scope, which can cancel this activity alone.
        """
        if isinstance(args, ActivityInput) and self.deployment:
            args = args.model_copy(update={"deployment": self.deployment.fingerprint})
        seconds, scope, declined = spec.timeout or timeout, within or self.scope, 0
        assert seconds is not None
        declines_left = _DECLINES_WHILE_STOPPING if self._must_finish(spec) else 0
        while True:
            if spec.on_stop != "shield":
                scope.raise_if_stopped()
            try:
                if spec.local and local and not (self.deployment and self.deployment.shared):
                    return await self._start_local(spec, args, label, seconds)
                handle = self._start(spec, args, label, seconds, queue)
                return await (handle if spec.on_stop == "shield" else scope.wait_or_cancel(handle))
            except (ActivityError, ApplicationError) as error:  # the second: of a local activity
                local = False  # a local activity would come back to this host
                if kind_of(error) == TOO_SLOW:
                    continue
                stopped = scope.why is not None
                regular = isinstance(error, ActivityError)
                if stopped and regular and spec.on_stop == "try-cancel":
                    raise Stopped from None
                if kind_of(error) != WRONG_HOST or (stopped and not declines_left):
                    raise
            declined += 1
            if stopped:
                declines_left -= 1
                await workflow.sleep(_backoff(_DECLINES_WHILE_STOPPING - declines_left))
            else:
                await scope.sleep(_backoff(declined))

    def _must_finish(self, spec: ActivitySpec[In, Out]) -> bool:
        """Whether it saves work or cleans up, and so matters even when the workflow is stopping."""
        return spec.on_stop == "shield" and not spec.allocates

    def _start_local(
        self, spec: ActivitySpec[In, Out], args: In, label: str, timeout: float
    ) -> Awaitable[Out]:
        return workflow.start_local_activity(
            spec.name,
            args,
            result_type=spec.result_type,
            summary=label,
            start_to_close_timeout=timedelta(seconds=timeout),
            retry_policy=_RETRY,
        )

    def _start(
        self, spec: ActivitySpec[In, Out], args: In, label: str, timeout: float, queue: str | None
    ) -> asyncio.Future[Out]:
        schedule_to_start = None
        if self.deployment and queue not in (None, workflow.info().task_queue):
            schedule_to_start = timedelta(seconds=self.deployment.machine_timeout / 2)
        return workflow.start_activity(
            spec.name,
            args,
            result_type=spec.result_type,
            summary=label,
            task_queue=queue,
            start_to_close_timeout=timedelta(seconds=timeout),
            schedule_to_start_timeout=schedule_to_start,
            heartbeat_timeout=timedelta(
                seconds=max(
                    spec.heartbeat_timeout,
                    self.deployment.heartbeat_timeout if self.deployment else 3,
                )
            ),
            retry_policy=_RETRY,
            cancellation_type=ActivityCancellationType.WAIT_CANCELLATION_COMPLETED
            if spec.on_stop == "wait-cancel"
            else ActivityCancellationType.TRY_CANCEL,
        )


def recorded_version(*, unmarked: int) -> int:
    """The version that this workflow began with. The first call records it in a new history.

    `unmarked` is the last version in which this kind of workflow recorded none. A workflow that
    has continued as new has its version in its state instead.
    """
    versions = range(VERSION, OLDEST_REPLAYED - 1, -1)
    return next((n for n in versions if workflow.patched(f"version-{n}")), unmarked)


def require_replayable(version: int, oldest: int = OLDEST_REPLAYED) -> None:
    """Fail the workflow task and not the workflow, which another host can take or migrate."""
    if version > VERSION:
        raise RuntimeError("a later release of Retinue began this run; upgrade this host")
    if version < oldest:
        raise RuntimeError(
            "an earlier release began this; `retinue resume` or a worker migrates it"
        )


def _backoff(declined: int) -> float:
    """Another host may take a declined activity at once. If none does, wait longer each time."""
    return min(0.05 * 1.5 ** min(max(declined - 10, 0), 20), 30)
