"""A Temporal SDK plugin that adds Retinue to a Worker that a program already runs."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import Unpack

from temporalio.client import WorkflowHistory
from temporalio.worker import (
    Plugin,
    Replayer,
    ReplayerConfig,
    Worker,
    WorkerConfig,
    WorkflowReplayResult,
)

from retinue.core.errors import BadInput
from retinue.host.config.settings import load_settings
from retinue.runtime.launcher import RunLauncher
from retinue.runtime.options import HostArguments, HostOptions

_Replaying = AbstractAsyncContextManager[AsyncIterator[WorkflowReplayResult]]


class RetinuePlugin(Plugin):
    """Runs a shared host for as long as a Worker runs: `Worker(..., plugins=[RetinuePlugin()])`.

    It takes the arguments of `Host`, and uses the Worker's connection, namespace and payload codec.
    The host polls a task queue of its own, by default `retinue`. Its activities last for hours and
    need their own converter, interceptors and heartbeat interval, which the Worker should not get.
    """

    def __init__(self, **arguments: Unpack[HostArguments]) -> None:
        options = HostOptions.of(arguments)
        self.task_queue = options.task_queue or load_settings().task_queue
        self._options = replace(options, task_queue=self.task_queue)

    def name(self) -> str:
        return "retinue.RetinuePlugin"

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        if config.get("task_queue") == self.task_queue:
            raise BadInput(
                f'the Worker and RetinuePlugin both poll the task queue "{self.task_queue}", so '
                "each would get tasks that it cannot run; give RetinuePlugin another task_queue"
            )
        return config

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        async with RunLauncher(self._options, worker.client) as launcher:
            await launcher.lifecycle.while_polling(next(worker))

    def configure_replayer(self, config: ReplayerConfig) -> ReplayerConfig:
        return config

    def run_replayer(
        self,
        replayer: Replayer,
        histories: AsyncIterator[WorkflowHistory],
        next: Callable[[Replayer, AsyncIterator[WorkflowHistory]], _Replaying],
    ) -> _Replaying:
        return next(replayer, histories)
