"""Polling Temporal's task queues, and sharing a private one with the process that owned it."""

import asyncio
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import structlog
from temporalio.client import Client
from temporalio.worker import Interceptor, Worker

from retinue.core.payloads.deployment import VERSION
from retinue.core.records.record import Record
from retinue.runtime.leases import Keys, hold
from retinue.runtime.registered import ACTIVITIES
from retinue.workflows.batch.graph_batch import GraphBatch
from retinue.workflows.run.graph_check import GraphCheck
from retinue.workflows.run.graph_run import GraphRun
from retinue.workflows.worker.delegation import Delegation

WORKFLOWS = (GraphBatch, GraphRun, GraphCheck, Delegation)

log = structlog.get_logger()


class Pollers:
    """The Temporal workers that poll a host's task queues."""

    def __init__(
        self,
        client: Client,
        interceptors: Sequence[Interceptor],
        identity: str,
        drain: float,
        keys: Keys | None = None,
    ) -> None:
        build_schemas(Record)
        self._keys = keys
        self._client, self._interceptors = client, interceptors
        self._identity, self._drain = identity, drain
        self._workers: list[tuple[Worker, asyncio.Task[None]]] = []
        self._leases: dict[Path, asyncio.Task[None]] = {}
        self._public: list[tuple[str, bool, bool]] = []
        self.failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()

    def poll(self, queue: str, *, workflows: bool = True, shared: bool = False) -> None:
        self._public.append((queue, workflows, shared))
        self._start_worker(queue, workflows, shared)

    def _start_worker(self, queue: str, workflows: bool = True, shared: bool = False) -> None:
        self.poll_with(queue, WORKFLOWS if workflows else (), ACTIVITIES, shared=shared)

    def poll_with(
        self,
        queue: str,
        workflows: Sequence[type],
        activities: Sequence[Callable[..., Any]],
        *,
        shared: bool = False,
    ) -> None:
        worker = Worker(
            self._client,
            task_queue=queue,
            workflows=workflows,
            activities=activities,
            interceptors=self._interceptors,
            identity=self._identity,
            build_id=f"retinue-v{VERSION}",  # else the SDK hashes every module that is loaded
            # An eager activity goes to the host that has its workflow, even one that declined it.
            disable_eager_activity_execution=shared,
            # Activities mostly wait. What bounds the load is the limit on sandboxes.
            max_concurrent_activities=5_000,
            max_concurrent_local_activities=500,
            max_concurrent_workflow_tasks=200,
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
            max_heartbeat_throttle_interval=timedelta(seconds=0.5),
            graceful_shutdown_timeout=timedelta(seconds=self._drain),
        )
        running = asyncio.create_task(worker.run())
        running.add_done_callback(self._note_failure)
        self._workers.append((worker, running))

    def poll_private_queue(self, lease: Path) -> None:
        """Poll the private queue that `lease` is named after, once no living process does."""
        if lease not in self._leases:
            holding = hold(lease, self._keys, partial(self._start_worker, lease.name))
            self._leases[lease] = asyncio.create_task(holding)
            self._leases[lease].add_done_callback(self._note_failure)

    async def restart_if_cancelled(self) -> bool:
        """`asyncio.run` cancels every task as it ends, and so the workers too. Start new ones."""
        leases = list(self._leases)
        if not await self._discard_if_cancelled():
            return False
        for arguments in self._public:
            self._start_worker(*arguments)
        for lease in leases:
            self.poll_private_queue(lease)
        return True

    async def _discard_if_cancelled(self) -> bool:
        tasks = {*(running for _, running in self._workers), *self._leases.values()}
        if not any(task.cancelling() for task in tasks):
            return False
        self._workers, self._leases = [], {}
        # A worker whose own polling tasks were cancelled would never finish shutting down.
        while tasks := (await asyncio.wait(tasks, timeout=0.1))[1]:
            for task in tasks:
                task.cancel()
        return True

    async def aclose(self) -> None:
        await self._discard_if_cancelled()
        await asyncio.sleep(0)  # a worker that has not begun to run could not be shut down
        stopping = [asyncio.create_task(worker.shutdown()) for worker, _ in self._workers]
        for lease in self._leases.values():
            lease.cancel()
        if stopping and (await asyncio.wait(stopping, timeout=self._drain + 5))[1]:
            log.warning("stopping without having heard from Temporal")

    def _note_failure(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()) and not self.failure.done():
            self.failure.set_result(error)


def build_schemas(model: type[Record]) -> None:
    """Records build theirs on first use, which in a workflow task can look like a deadlock."""
    for each in model.__subclasses__():
        each.model_rebuild()
        build_schemas(each)
