"""The three ways to host runs from Python: `run_graph` for one, `Host` for many, and `serve`."""

import asyncio
import signal
from collections.abc import Mapping
from typing import Any, Self, Unpack

import structlog

from retinue.core.errors import BadInput
from retinue.core.graph.overrides import apply_overrides
from retinue.core.records.outcome import Outcome
from retinue.host.config.logs import configure_logs
from retinue.host.config.settings import load_settings, warn_of_unknown_variables
from retinue.runtime.client.run_handle import Run
from retinue.runtime.exits import exit_statuses
from retinue.runtime.launcher import GraphLike, PerWorker, RunLauncher
from retinue.runtime.options import HostArguments, HostOptions

Params = Mapping[str, Any] | None  # values for a graph's `params`

log = structlog.get_logger()


class Host:
    """Hosts runs for as long as it is open: `async with Host(tools=[...]) as host`.

    By default it serves only the runs that it starts or resumes, on a task queue of its own. With
    a `task_queue` it joins the hosts that serve that queue for any Temporal client. Leaving it
    cancels nothing: open runs keep their sandboxes, and wait for the next host. But leaving it
    with an exception cancels the runs for which a call of `run` still waits.
    """

    def __init__(self, **arguments: Unpack[HostArguments]) -> None:
        self._options = HostOptions.of(arguments)
        self._launcher: RunLauncher | None = None

    async def __aenter__(self) -> Self:
        if self._launcher:
            raise BadInput("this Host is already open; share it, or make another")
        self._launcher = RunLauncher(self._options)
        try:
            await self._launcher.__aenter__()
        except BaseException:
            self._launcher = None
            raise
        return self

    async def __aexit__(self, *error: object) -> None:
        launcher, self._launcher = self._opened(), None
        await launcher.__aexit__(*error)

    async def run(
        self,
        graph: GraphLike,
        *,
        run_id: str | None = None,
        per_worker: PerWorker = None,
        params: Params = None,
        from_run: str | None = None,
    ) -> Outcome:
        """Start or resume a run, and wait for its outcome. Cancelling the wait cancels the run."""
        return await self._opened().run(_with(graph, params), run_id, per_worker, from_run)

    async def start(
        self,
        graph: GraphLike,
        *,
        run_id: str | None = None,
        per_worker: PerWorker = None,
        params: Params = None,
        from_run: str | None = None,
    ) -> Run:
        """Start a run, or resume the one that has this id. An id never starts a second run."""
        return await self._opened().start(
            _with(graph, params), run_id, per_worker, from_run=from_run
        )

    def _opened(self) -> RunLauncher:
        if not (self._launcher and self._launcher.is_open):
            raise BadInput("this Host is not open; use it as `async with Host(...) as host`")
        return self._launcher


async def run_graph(
    graph: GraphLike,
    *,
    run_id: str | None = None,
    per_worker: PerWorker = None,
    params: Params = None,
    from_run: str | None = None,
    **arguments: Unpack[HostArguments],
) -> Outcome:
    """Host one run in this process, and return its outcome. It takes the arguments of `Host`.

    With the `run_id` of an earlier call it resumes that run, or returns the outcome that it had.
    With `from_run`, as "RUN" or "RUN:WORKER", it continues that patch and conversation.
    """
    launcher, graph = RunLauncher(HostOptions.of(arguments)), _with(graph, params)
    if run_id is None:
        await launcher.validate(graph, per_worker)
    async with launcher:
        return await launcher.run(graph, run_id, per_worker, from_run)


def _with(graph: GraphLike, params: Params) -> GraphLike:
    return apply_overrides(graph, params=params) if params else graph


def serve(**arguments: Unpack[HostArguments]) -> None:
    """Serve a task queue, by default `retinue`, and block until SIGTERM or Ctrl-C.

    It takes the arguments of `Host`.
    """
    with exit_statuses():
        settings = load_settings()
        configure_logs(settings, own_process=True)
        warn_of_unknown_variables()
        arguments["task_queue"] = arguments.get("task_queue") or settings.task_queue
        asyncio.run(serve_until_signal(HostOptions.of(arguments)))


async def serve_until_signal(options: HostOptions) -> None:
    stop = asyncio.Event()
    async with RunLauncher(options) as launcher:
        for ending in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(ending, stop.set)
        address = launcher.temporal.client.service_client.config.target_host
        log.info(
            "host is ready", queue=launcher.queue, temporal=address, ui=launcher.temporal.ui_url
        )
        await launcher.lifecycle.while_polling(stop.wait())
        log.info("draining; sandboxes keep running for the next host")
