"""The workings of a host, shared by `Host`, `run_graph`, `serve` and the command line."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any, Self, TypeVar

from temporalio.client import WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.exceptions import WorkflowAlreadyStartedError

from retinue.activities.interceptor import HostInterceptor
from retinue.activities.preflight import open_bridge, preflight
from retinue.activities.services import Equipment, Services
from retinue.activities.sweep import sweep
from retinue.errors import BadInput, Unavailable
from retinue.graph.ids import check_run_id
from retinue.graph.loading import amend
from retinue.graph.outcome import Outcome, Winner
from retinue.graph.rules import parse_graph
from retinue.graph.shape import Graph, Limits, RefCheck
from retinue.graph.status import Summary
from retinue.runtime import checks as function_checks
from retinue.runtime import fleet, runs
from retinue.runtime.equipping import HostOptions, close_providers, equip, provider_of, services_of
from retinue.runtime.home import Home
from retinue.runtime.logs import configure_logs
from retinue.runtime.polling import Pollers
from retinue.runtime.public_bridge import PublicBridge
from retinue.runtime.runs import Run
from retinue.runtime.settings import load_settings
from retinue.runtime.temporal import Temporal, connect
from retinue.sandboxes.protocol import SandboxProvider

T = TypeVar("T")
GraphLike = Graph | Mapping[str, Any]
PerWorker = Limits | Mapping[str, Any] | None


class Hosting:
    # These exist while it is open.
    temporal: Temporal
    services: Services
    _pollers: Pollers

    def __init__(self, options: HostOptions) -> None:
        self.home = Home(load_settings())
        configure_logs(self.home.settings, own_process=False)
        self.queue = options.task_queue or self.home.private_queues + uuid.uuid4().hex[:10]
        self.is_open = False
        self._options = options
        self._bridge = PublicBridge(self.home.settings, options.tunnel)
        self._equipment: Equipment | None = None
        self._driver: str | None = None
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            await self._open(stack)
            self._stack, self.is_open = stack.pop_all(), True
        return self

    async def __aexit__(self, *_: object) -> None:
        self.is_open = False
        await self._stack.aclose()

    async def vet(self, graph: GraphLike, per_worker: PerWorker = None) -> None:
        """Refuse what could not run, and install what it needs. It needs no Temporal."""
        await preflight(await self._adopt(graph, "", per_worker), await self._equip(), "")
        self._forget("")

    async def run(self, graph: GraphLike, run_id: str | None, per_worker: PerWorker) -> Outcome:
        run = await self.start(graph, run_id, per_worker)
        try:
            return await self.see_out(run)
        except asyncio.CancelledError:
            await run.cancel()
            await self.see_out(run)
            raise

    async def start(
        self,
        graph: GraphLike,
        run_id: str | None,
        per_worker: PerWorker = None,
        *,
        vetted: Callable[[], None] = lambda: None,
    ) -> Run:
        """`vetted` is called when nothing stands in the way, and before a new run exists."""
        if not self.is_open:
            raise BadInput("this Host is not open; use it as `async with Host(...) as host`")
        found = None
        if run_id is None:
            run_id = runs.new_run_id()
        else:
            check_run_id(run_id)
            found = await runs.describe_run(run_id, self.temporal)
        parsed = await self._adopt(graph, run_id, per_worker)
        if not found:
            await self._preflight(parsed, run_id)
            vetted()
            try:
                await runs.start_run(run_id, parsed, self.queue, self.temporal)
            except WorkflowAlreadyStartedError:
                found = await runs.describe_run(run_id, self.temporal)
        if found:
            await runs.require_same_graph(run_id, parsed, self.temporal)
            await self._resume(found, parsed)
            vetted()
        return Run(run_id, self.temporal, self.services.blobs)

    async def see_out(self, run: Run) -> Outcome:
        """The run's outcome, once its sandboxes are gone."""
        outcome = await self.while_polling(run.outcome())
        self._forget(run.id)
        result = outcome.result
        if not isinstance(result, Winner) and result.reason in ("cancelled", "deadline"):
            # If it was terminated, its children are only now being cancelled.
            with suppress(TimeoutError):
                await asyncio.wait_for(runs.children_closed(run.id, self.temporal), 60)
        if not isinstance(result, Winner) or any(row.warnings for row in outcome.ledger):
            await self.sweep()
        return outcome

    async def while_polling(self, waiting: Awaitable[T]) -> T:
        task: asyncio.Future[Any] = asyncio.ensure_future(waiting)
        try:
            await asyncio.wait([task, self._pollers.failure], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                error = self._pollers.failure.result()
                raise Unavailable(
                    f"this host can no longer poll Temporal: {error.__cause__ or error}"
                )
            result: T = task.result()
            return result
        finally:
            task.cancel()

    async def sweep(self) -> None:
        host = self.services
        await sweep(host.client, list(host.equipment.providers.values()), host.seats, host.labels)

    async def _open(self, stack: AsyncExitStack) -> None:
        home, settings, equipment = self.home, self.home.settings, await self._equip()
        stack.push_async_callback(close_providers, equipment.providers)
        self.temporal = await connect(home, self._options.codec)
        machine_queue = f"{self.queue}@{home.machine}" if self._options.task_queue else None
        services = self.services = await services_of(home, self.temporal, equipment, machine_queue)
        stack.push_async_callback(services.http.aclose)
        if self.temporal.server:
            _in_background(stack, self.temporal.server.keep_up())
        stack.push_async_callback(self._bridge.aclose)
        await self._bridge.start(services.door)
        interceptor = HostInterceptor(services)
        await stack.enter_async_context(interceptor.pulse.running())
        stack.callback(interceptor.once.close)
        identity = await fleet.identity_of(home, services)
        self._pollers = Pollers(services.client, [interceptor], identity, settings.drain_seconds)
        stack.push_async_callback(self._pollers.aclose)
        stack.push_async_callback(services.door.drain, settings.drain_seconds)
        if machine_queue:
            await fleet.warn_of_strangers(services.client, self.queue, identity)
            self._pollers.poll(self.queue)
            self._pollers.poll(machine_queue, workflows=False)
        else:
            self._pollers.attend(home.folder("leases") / self.queue)
        _in_background(stack, self._sweep_for_ever())

    async def _equip(self) -> Equipment:
        if self._equipment is None:
            self._equipment = await equip(self.home, self._options, self._bridge)
            if driver := self._options.driver_backend or self.home.settings.driver_backend:
                self._driver = self._add_provider(driver)
        return self._equipment

    def _add_provider(self, backend: str | SandboxProvider) -> str:
        assert self._equipment is not None
        provider = provider_of(backend, self.home)
        return self._equipment.providers.setdefault(provider.name, provider).name

    async def _adopt(self, graph: GraphLike, run_id: str, per_worker: PerWorker) -> Graph:
        """The graph as Temporal will get it, with what only Python can hold kept on this host."""
        equipment = await self._equip()
        parsed = _parse(amend(graph, per_worker=per_worker) if per_worker else graph, self._driver)
        # A file alone must not be able to turn isolation off, nor choose for a shared host.
        if (
            (driver := parsed.driver_backend)
            and driver != "process"
            and not self._options.task_queue
        ):
            self._add_provider(driver)
        if callable(function := parsed.deliverable.check):
            ref = RefCheck(ref=function_checks.name_of(function))
            equipment.run_checks[run_id, ref.ref] = function
            deliverable = parsed.deliverable.model_copy(update={"check": ref})
            return parsed.model_copy(update={"deliverable": deliverable})
        return parsed

    def _forget(self, run_id: str) -> None:
        assert self._equipment is not None
        for key in [key for key in self._equipment.run_checks if key[0] == run_id]:
            del self._equipment.run_checks[key]

    async def _preflight(self, graph: Graph, run_id: str) -> None:
        await preflight(graph, self.services.equipment, run_id)
        await open_bridge(graph, self.services.equipment)

    async def _resume(self, found: WorkflowExecutionDescription, graph: Graph) -> None:
        running = found.status == WorkflowExecutionStatus.RUNNING
        if not found.task_queue.startswith(self.home.private_queues):
            return  # its hosts are elsewhere, and this one only follows
        if not running and not await runs.open_children(found, self.temporal):
            return
        summary: Summary | None = await found.memo_value("summary", None, type_hint=Summary)
        began_on = summary and summary.backend
        if began_on and began_on not in self.services.equipment.providers:
            if self._options.backend:
                raise BadInput(f'the run "{found.id}" began on the backend "{began_on}"; use that')
            self._add_provider(began_on)
        if running:
            # Its base commit is in the blob store by now, or pinning it will say what is wrong.
            equipment = self.services.equipment
            as_begun = replace(
                equipment, backend=equipment.provider(began_on or equipment.backend.name)
            )
            await preflight(graph.model_copy(update={"workspace": None}), as_begun, found.id)
        self._pollers.attend(self.home.folder("leases") / found.task_queue)

    async def _sweep_for_ever(self) -> None:
        while True:
            await self.sweep()
            await asyncio.sleep(self.home.settings.sweep_seconds)


def _parse(graph: GraphLike, driver: str | None) -> Graph:
    """A host's driver backend applies to those graphs whose lead needs one."""
    if driver:
        with suppress(BadInput):
            return parse_graph(amend(graph, driver_backend=driver))
    return parse_graph(graph)


def _in_background(stack: AsyncExitStack, work: Coroutine[Any, Any, None]) -> None:
    stack.callback(asyncio.create_task(work).cancel)
