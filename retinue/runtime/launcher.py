"""Starting, resuming and waiting for runs and batches on one host."""

import asyncio
import functools
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

import structlog
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.exceptions import WorkflowAlreadyStartedError

from retinue.activities.preflight import open_bridge, preflight
from retinue.checks import decorator as function_checks
from retinue.core.backlog.plan import check_batch_id, first_graph
from retinue.core.errors import BadInput, RetinueError
from retinue.core.graph.loading import apply_overrides
from retinue.core.graph.models.budget import Limits
from retinue.core.graph.models.check import RefCheck
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.rules import parse_graph
from retinue.core.payloads.batch import BatchInput
from retinue.core.payloads.batch_changes import Change
from retinue.core.payloads.origin import RunOrigin
from retinue.core.payloads.status import Summary
from retinue.core.records.batch import BatchOutcome
from retinue.core.records.ids import check_run_id
from retinue.core.records.outcome import Outcome, Winner
from retinue.host.config.home import Home
from retinue.host.config.logs import library_settings
from retinue.host.context import HostContext, HostRegistry
from retinue.journal.batch_start import check_batch
from retinue.runtime.client import batch_handle, follow_up, run_handle
from retinue.runtime.client.batch_handle import Batch
from retinue.runtime.client.connection import Temporal
from retinue.runtime.client.handle import Handle, describe_workflow
from retinue.runtime.client.run_handle import Run
from retinue.runtime.lifecycle import HostLifecycle
from retinue.runtime.migration import Migrator
from retinue.runtime.options import HostOptions
from retinue.runtime.public_bridge import PublicBridge
from retinue.runtime.wiring import build_registry, provider_of
from retinue.sandboxes.protocol import SandboxProvider

T = TypeVar("T")

GraphLike = Graph | Mapping[str, Any]
PerWorker = Limits | Mapping[str, Any] | None

log = structlog.get_logger()


class RunLauncher:
    """Validates, starts and resumes runs and batches on one host, and waits for them."""

    def __init__(self, options: HostOptions, client: Client | None = None) -> None:
        """With a `client`, the host uses its connection and not Temporal's settings."""
        self.home = Home(library_settings())
        self.queue = options.task_queue or self.home.private_queues + uuid.uuid4().hex[:10]
        self.is_open = False
        self.lifecycle = HostLifecycle(self.home, options, self.queue, client)
        self.awaited = AwaitedRuns(self.lifecycle)
        self._options = options
        self._bridge = PublicBridge(self.home.settings, options.tunnel)
        self._registry: HostRegistry | None = None
        self._driver: str | None = None

    @property
    def temporal(self) -> Temporal:
        return self.lifecycle.temporal

    @property
    def context(self) -> HostContext:
        return self.lifecycle.context

    async def __aenter__(self) -> Self:
        await self.lifecycle.begin(await self._build_registry(), self._bridge)
        self.is_open = True
        return self

    async def __aexit__(self, error_type: object = None, *_: object) -> None:
        self.is_open = False
        try:
            if error_type:  # nobody will read the outcomes that are still awaited
                await self.awaited.cancel_all()
        finally:
            await self.lifecycle.end()

    async def validate(self, graph: GraphLike, per_worker: PerWorker = None) -> None:
        """Run preflight: refuse a graph that cannot run, and install what it needs.

        Needs no Temporal.
        """
        registry = await self._build_registry()
        with ExitStack() as cleanup:
            await preflight(self._adopt(graph, "", per_worker, cleanup), registry, "")

    async def run(
        self,
        graph: GraphLike,
        run_id: str | None,
        per_worker: PerWorker,
        from_run: str | None = None,
        origin: RunOrigin | None = None,
    ) -> Outcome:
        new_id = run_handle.new_run_id()
        start = partial(
            self.start, graph, run_id, per_worker, from_run=from_run, origin=origin, new_id=new_id
        )
        return await self._run_to_end(
            Run(run_id or new_id, self.temporal, self.context.blobs), start
        )

    async def run_batch(
        self, given: BatchInput | None, batch_id: str, changes: Sequence[Change] = ()
    ) -> BatchOutcome:
        batch = Batch(batch_id, self.temporal, self.context.blobs)
        return await self._run_to_end(batch, partial(self._start_batch, batch, given, changes))

    async def _run_to_end(
        self, handle: Handle[T], start: Callable[..., Coroutine[Any, Any, object]]
    ) -> T:
        """Start a run or a batch, and wait for it. Cancelling the wait cancels the work."""
        passed_preflight = asyncio.Event()
        starting = asyncio.create_task(start(passed_preflight=passed_preflight.set))

        async def cancel() -> None:
            if not passed_preflight.is_set():
                starting.cancel()
                return
            await asyncio.wait([starting])  # if it was cancelled too, the workflow may still exist
            if await describe_workflow(handle.id, self.temporal):
                await handle.cancel()
                await self.wait_for_outcome(handle)

        async with self.awaited.cancel_if_interrupted(cancel):
            # Shielded, or a cancel could arrive after Temporal starts the workflow and before it
            # replies.
            await asyncio.shield(starting)
            return await self.wait_for_outcome(handle)

    async def start(
        self,
        graph: GraphLike,
        run_id: str | None,
        per_worker: PerWorker = None,
        *,
        from_run: str | None = None,
        origin: RunOrigin | None = None,
        passed_preflight: Callable[[], None] = lambda: None,
        new_id: str | None = None,
    ) -> Run:
        """`passed_preflight` is called after preflight, and before a new run exists.

        With no `run_id`, the run gets `new_id` or a random one.
        """
        found = None
        if run_id is None:
            run_id = new_id or run_handle.new_run_id()
        else:
            check_run_id(run_id)
            found = await run_handle.describe_run(run_id, self.temporal)
        if found and origin and origin.redo and origin.redo.replaces == found.run_id:
            found = None
        with ExitStack() as cleanup:
            parsed = self._adopt(graph, run_id, per_worker, cleanup)
            if not found:
                origin = origin or await follow_up.origin_for(
                    parsed, from_run, self.temporal, self.context.blobs
                )
                await self.preflight(parsed, run_id)
                passed_preflight()
                try:
                    await run_handle.start_run(run_id, parsed, self.queue, self.temporal, origin)
                except WorkflowAlreadyStartedError:
                    found = await run_handle.describe_run(run_id, self.temporal)
            if found:
                await follow_up.require_same_source(run_id, from_run, self.temporal)
                await run_handle.require_same_graph(run_id, parsed, self.temporal)
                await self.take_up(found, parsed)
                passed_preflight()
            run = Run(run_id, self.temporal, self.context.blobs)
            if isinstance(parsed.deliverable.check, RefCheck):
                self.lifecycle.in_background(_close_after(run, cleanup.pop_all()))
        return run

    async def start_batch(
        self,
        given: BatchInput | None,
        batch_id: str,
        changes: Sequence[Change] = (),
        *,
        passed_preflight: Callable[[], None] = lambda: None,
    ) -> Batch:
        """Start the batch, or take up the one that has this id and send it `changes`."""
        batch = Batch(batch_id, self.temporal, self.context.blobs)
        return await self._start_batch(batch, given, changes, passed_preflight=passed_preflight)

    async def _start_batch(
        self,
        batch: Batch,
        given: BatchInput | None,
        changes: Sequence[Change],
        *,
        passed_preflight: Callable[[], None],
    ) -> Batch:
        check_batch_id(batch_id := batch.id)
        found = await batch_handle.describe_batch(batch_id, self.temporal)
        if given and found:
            await batch_handle.require_same_input(found, given)
        elif given:
            checked = await check_batch(batch_id, given, self.temporal.client, batch.blobs)
            await self.preflight(first_graph(given, checked.backlog, checked.first), batch_id)
        passed_preflight()
        if given and not found and await batch_handle.start_batch(batch, given, self.queue):
            return batch
        if changes:
            log.info(await batch.send(*changes), batch=batch_id)
        await batch.migrate()
        if not (found := await batch_handle.describe_batch(batch_id, self.temporal)):
            raise BadInput(f'there is no batch "{batch_id}"')
        await self.take_up(found, None)
        return batch

    async def wait_for_outcome(self, handle: Handle[T]) -> T:
        """The outcome of a run or a batch, once its sandboxes are gone."""
        outcome = await self.lifecycle.while_polling(handle.outcome())
        maybe_terminated = maybe_left_sandboxes = True
        if isinstance(outcome, Outcome):
            lost = None if isinstance(outcome.result, Winner) else outcome.result.reason
            warned = outcome.warnings or any(row.warnings for row in outcome.ledger)
            maybe_terminated = lost in ("cancelled", "deadline")
            maybe_left_sandboxes = bool(warned or lost)
        if maybe_terminated:  # then its children are only now being cancelled
            with suppress(TimeoutError):
                await asyncio.wait_for(run_handle.children_closed(handle.id, self.temporal), 60)
        if maybe_left_sandboxes:
            await self.lifecycle.sweep()
        return outcome

    async def _build_registry(self) -> HostRegistry:
        if self._registry is None:
            self._registry = await build_registry(self.home, self._options, self._bridge)
            if driver := self._options.driver_backend or self.home.settings.driver_backend:
                self._driver = self._add_provider(driver)
        return self._registry

    def _add_provider(self, backend: str | SandboxProvider) -> str:
        assert self._registry is not None
        provider = provider_of(backend, self.home)
        return self._registry.providers.setdefault(provider.name, provider).name

    def _adopt(
        self, graph: GraphLike, run_id: str, per_worker: PerWorker, cleanup: ExitStack
    ) -> Graph:
        """The graph as sent to Temporal.

        A function check stays registered until `cleanup` closes.
        """
        assert self._registry is not None
        parsed = _parse(
            apply_overrides(graph, per_worker=per_worker) if per_worker else graph, self._driver
        )
        # A file alone must not be able to turn isolation off, nor choose for a shared host.
        if (
            (driver := parsed.driver_backend)
            and driver != "process"
            and not self._options.task_queue
        ):
            self._add_provider(driver)
        if callable(function := parsed.deliverable.check):
            ref = RefCheck(ref=function_checks.name_of(function))
            kept, key = self._registry.run_checks, (run_id, ref.ref)
            if key not in kept:  # a second start of the same id must not change a run's check
                kept[key] = function
                cleanup.callback(kept.pop, key)
            deliverable = parsed.deliverable.model_copy(update={"check": ref})
            return parsed.model_copy(update={"deliverable": deliverable})
        return parsed

    async def preflight(self, graph: Graph, run_id: str) -> None:
        await preflight(graph, self.context.registry, run_id)
        await open_bridge(graph, self.context.registry)

    async def take_up(self, found: WorkflowExecutionDescription, graph: Graph | None) -> None:
        """Poll for a run or a batch that a process of this home began, if it has work left."""
        running = found.status == WorkflowExecutionStatus.RUNNING
        if not found.task_queue.startswith(self.home.private_queues):
            return  # its hosts are elsewhere, and this one only follows
        if not running and not await run_handle.open_children(found, self.temporal):
            return
        summary: Summary | None = await found.memo_value("summary", None, type_hint=Summary)
        began_on = summary and summary.backend
        if began_on and began_on not in self.context.registry.providers:
            if self._options.backend:
                raise BadInput(f'the run "{found.id}" began on the backend "{began_on}"; use that')
            self._add_provider(began_on)
        if running and graph:
            # Its base commit is in the blob store by now, or pinning it will say what is wrong.
            registry = self.context.registry
            as_begun = replace(
                registry, backend=registry.provider(began_on or registry.backend.name)
            )
            await preflight(graph.model_copy(update={"workspace": None}), as_begun, found.id)
            await Migrator(self.temporal, self.context).migrate(found)
        self.lifecycle.poll_private_queue(found.task_queue)


def _parse(graph: GraphLike, driver: str | None) -> Graph:
    """A host's driver backend applies to those graphs whose lead needs one."""
    if driver:
        with suppress(BadInput):
            return parse_graph(apply_overrides(graph, driver_backend=driver))
    return parse_graph(graph)


async def _close_after(run: Run, cleanup: ExitStack) -> None:
    with cleanup, suppress(RetinueError):
        await run.outcome()


class AwaitedRuns:
    """The runs and batches for which a call of `run_graph`, `Host.run` or `run_batch` waits."""

    def __init__(self, lifecycle: HostLifecycle) -> None:
        self._lifecycle = lifecycle
        self._cancels: set[Callable[[], asyncio.Task[None]]] = set()

    @asynccontextmanager
    async def cancel_if_interrupted(
        self, cancel: Callable[[], Awaitable[object]]
    ) -> AsyncIterator[None]:
        """Await `cancel` once if the body is cancelled, or if `cancel_all` is called meanwhile."""
        start = functools.cache(lambda: asyncio.create_task(self._cancel(cancel)))
        self._cancels.add(start)
        try:
            yield
        except (asyncio.CancelledError, SystemExit, KeyboardInterrupt):
            await start()
            raise
        finally:
            self._cancels.discard(start)

    async def cancel_all(self) -> None:
        if self._cancels:
            await asyncio.wait([start() for start in self._cancels])

    async def _cancel(self, cancel: Callable[[], Awaitable[object]]) -> None:
        await self._lifecycle.restart_if_cancelled()
        try:
            await cancel()
        except RetinueError as error:  # raising it would swallow the caller's cancel
            log.warning("the run may still be open", why=str(error))
