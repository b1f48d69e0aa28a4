"""A run's workers: each is queued, admitted within the budget, run, and charged to the pool."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from retinue.core.budget.pool import Pool
from retinue.core.payloads.agent import WorkerMessage
from retinue.core.payloads.delegation import DelegationResult
from retinue.core.payloads.jobs import (
    only_checks,
)
from retinue.core.payloads.status import RunningWorker
from retinue.core.payloads.team import TeamState, WorkerRefusal, WorkerRequest, WorkerState
from retinue.core.records import ids
from retinue.core.records.failure import Failure
from retinue.core.records.text import one_line
from retinue.workflows.common.cancellation import StopScope, never, wait_until
from retinue.workflows.common.children import send_signal
from retinue.workflows.team.launcher import DelegationLauncher


def admission(
    request: WorkerRequest, team: TeamState, pool: Pool, stopped: str | None
) -> Literal["start", "wait"] | WorkerRefusal:
    """What to do with the first request in the queue. `stopped` is why the run is stopping."""
    if (quota := request.quota) and team.started.get(quota.name, 0) >= quota.most:
        return WorkerRefusal(kind="quota", reason=f"traversal-cap-exhausted (max {quota.most})")
    if stopped is not None:
        return WorkerRefusal(kind="stopped", reason=stopped)
    if only_checks(request.delegation.job):  # it spends nothing
        return "start"
    if shortfall := pool.shortfall(request.ceiling):
        return (
            "wait" if shortfall.temporary else WorkerRefusal(kind="budget", reason=shortfall.reason)
        )
    return "start"


def next_id(run_id: str, team: TeamState) -> str:
    team.ids_given += 1
    return ids.worker_id(run_id, team.ids_given - 1)


def admit(worker: WorkerState, run_id: str, team: TeamState, pool: Pool) -> str:
    """Count a worker as started and reserve its share. Returns its id."""
    request, worker.request = worker.request, None
    assert request is not None
    worker.worker_id = worker.worker_id or next_id(run_id, team)
    if request.quota:
        team.started[request.quota.name] = team.started.get(request.quota.name, 0) + 1
    pool.reserve(worker.worker_id, request.ceiling)
    return worker.worker_id


@dataclass
class WorkerHandle:
    """One worker. When it is `done`, it has a `result`, or a `refusal` if it never started."""

    state: WorkerState
    scope: StopScope
    result: DelegationResult | None = None
    refusal: WorkerRefusal | None = None

    @property
    def key(self) -> str:
        return self.state.key

    @property
    def worker_id(self) -> str | None:
        return self.state.worker_id

    @property
    def queued(self) -> bool:
        return self.state.request is not None and not self.done

    @property
    def done(self) -> bool:
        return self.result is not None or self.refusal is not None


class Team:
    """Runs workers for a lead or a flow, in the order asked, as the budget allows.

    `on_end` is called once for each worker, which the team then forgets.
    """

    def __init__(
        self,
        state: TeamState,
        launcher: DelegationLauncher,
        pool: Pool,
        changed: Callable[[], None],
        paused: Callable[[], bool] = never,
    ) -> None:
        """No worker is admitted while `paused()`."""
        self._paused = paused
        self.handles: dict[str, WorkerHandle] = {}  # those that are not done, by key
        self.on_end: Callable[[WorkerHandle], None] = lambda handle: None
        self._state, self._launcher, self._pool, self._changed = state, launcher, pool, changed
        self._scope = launcher.runner.scope
        self._first_come = asyncio.Lock()
        self._error: BaseException | None = None
        for worker in state.workers.values():
            handle = self.handles[worker.key] = WorkerHandle(worker, StopScope(self._scope))
            if worker.cancelled:
                handle.scope.stop("cancelled", worker.cancelled)
        self._carried = [(handle, handle.queued) for handle in self.handles.values()]

    @property
    def running(self) -> dict[str, RunningWorker]:
        return {
            each.worker_id: RunningWorker(worker_id=each.worker_id, node=each.node, task=each.task)
            for each in self._state.workers.values()
            if each.worker_id and each.request is None
        }

    @property
    def is_steady(self) -> bool:
        """Whether each worker is queued or only waited for, as continue-as-new needs."""
        waiting = self._launcher.waiting
        children = waiting >= self._launcher.children.keys() and self._launcher.shared.is_steady
        return children and all(
            each.queued or each.worker_id in waiting for each in self.handles.values()
        )

    def find(self, worker_id: str) -> WorkerHandle | None:
        return next((each for each in self.handles.values() if each.worker_id == worker_id), None)

    def resume(self) -> None:
        """Take up the workers that the last execution left queued or running."""
        for handle, was_queued in self._carried:
            rest = self._run(handle) if was_queued else self._finish(handle)
            asyncio.create_task(rest).add_done_callback(self._keep_error)

    def start(self, request: WorkerRequest) -> WorkerHandle:
        """Queue a worker, and return at once."""
        handle = self._enqueue(request)
        asyncio.create_task(self._run(handle)).add_done_callback(self._keep_error)
        return handle

    async def run(self, request: WorkerRequest) -> WorkerHandle:
        """Queue a worker and wait for its end, all in the caller's task."""
        handle = self._enqueue(request)
        await self._run(handle)
        return handle

    async def wait(self, handle: WorkerHandle) -> WorkerHandle:
        await self.wait_until(lambda: handle.done)
        return handle

    async def wait_all(self) -> None:
        if self.handles:
            await self.wait_until(lambda: not self.handles)

    async def wait_until(self, condition: Callable[[], object]) -> None:
        """As `workflow.wait_condition`, but a bug in a worker's task is raised, not waited on."""
        await wait_until(lambda: self._error or condition())
        if self._error:
            raise self._error

    async def send(self, handle: WorkerHandle, message: WorkerMessage) -> bool:
        """Give a worker's agent a message. False if the worker has ended."""
        if handle.done:
            return False
        if handle.worker_id is None or handle.worker_id not in self._launcher.children:
            handle.state.unsent.append(message)
            return True
        return await send_signal(handle.worker_id, "steer", message)

    def cancel(self, handle: WorkerHandle, reason: str) -> None:
        """Stop one worker. One that is running still deletes its sandbox and leaves its patch."""
        handle.state.cancelled = reason
        handle.scope.stop("cancelled", reason)
        if handle.queued:
            self._refuse(handle, WorkerRefusal(kind="stopped", reason=reason))

    def _enqueue(self, request: WorkerRequest) -> WorkerHandle:
        node, task = request.delegation.node, one_line(request.delegation.job.task.message, 200)
        worker = WorkerState(key=request.key, node=node, task=task, request=request)
        if request.background:
            worker.worker_id = next_id(self._launcher.run_id, self._state)
        self._state.workers[worker.key] = worker
        handle = self.handles[worker.key] = WorkerHandle(worker, StopScope(self._scope))
        return handle

    async def _run(self, handle: WorkerHandle) -> None:
        request = handle.state.request
        if request is None or not (worker_id := await self._admit(handle, request)):
            return
        self._changed()
        delegation = request.delegation.admitted(worker_id, self._pool.reserved[worker_id])
        if failure := await self._launcher.start(delegation):
            self._settle(handle, worker_id, failure)
        else:
            await self._finish(handle)

    async def _finish(self, handle: WorkerHandle) -> None:
        assert handle.worker_id is not None
        self._settle(handle, handle.worker_id, await self._result(handle, handle.worker_id))

    async def _admit(self, handle: WorkerHandle, request: WorkerRequest) -> str | None:
        """Wait for the worker's turn and share. Returns its id, or None if it is refused."""

        def decide() -> object:
            if self._paused():
                return "wait"
            return admission(request, self._state, self._pool, handle.scope.why)

        async with self._first_come:
            while decide() == "wait":
                await wait_until(lambda: decide() != "wait")
            if handle.done:
                return None
            self._scope.watch_history()
            if isinstance(refusal := decide(), WorkerRefusal):
                self._refuse(handle, refusal)
                return None
            # No await between the decision and the reservation, so no share is given twice.
            return admit(handle.state, self._launcher.run_id, self._state, self._pool)

    async def _result(self, handle: WorkerHandle, worker_id: str) -> DelegationResult:
        while handle.state.unsent:
            await send_signal(worker_id, "steer", handle.state.unsent.pop(0))
        result = await self._launcher.result(
            worker_id, self._pool.reserved[worker_id], handle.scope
        )
        if result.status != "cancelled":
            return result
        failure = Failure(kind="cancelled", message=handle.scope.why or "the worker was cancelled")
        return result.model_copy(update={"reason": failure.reason, "failure": failure})

    def _settle(self, handle: WorkerHandle, worker_id: str, result: DelegationResult) -> None:
        self._pool.settle(worker_id, result.spent)
        handle.result = result
        self._end(handle)

    def _refuse(self, handle: WorkerHandle, refusal: WorkerRefusal) -> None:
        handle.refusal = refusal
        self._end(handle)

    def _end(self, handle: WorkerHandle) -> None:
        del self.handles[handle.key], self._state.workers[handle.key]
        self.on_end(handle)
        self._changed()

    def _keep_error(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            self._error = self._error or task.exception()
