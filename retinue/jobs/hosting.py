"""The one path to start or resume a run or a batch, here or on a shared host."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import structlog
from temporalio.client import WorkflowExecutionStatus
from temporalio.exceptions import WorkflowAlreadyStartedError

from retinue.core.errors import BadInput
from retinue.core.graph.models.graph import Graph
from retinue.core.payloads.batch import BatchInput
from retinue.core.payloads.batch_changes import Change, Resume
from retinue.core.payloads.bot import BOT_WORKFLOW
from retinue.core.payloads.origin import RunOrigin
from retinue.core.records.batch import BatchOutcome
from retinue.core.records.ids import check_run_id
from retinue.core.records.outcome import Outcome
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.jobs.saved_options import SavedOptions, SavedOptionsStore
from retinue.journal import reading
from retinue.journal.batch_start import check_batch
from retinue.journal.view import View
from retinue.runtime.client import batch_handle, follow_up, run_handle
from retinue.runtime.client.batch_handle import Batch
from retinue.runtime.client.connection import Temporal, connect
from retinue.runtime.client.handle import describe_workflow
from retinue.runtime.client.lookup import find_run_or_batch
from retinue.runtime.client.run_handle import Run
from retinue.runtime.client.waiting import pollers_of
from retinue.runtime.launcher import RunLauncher
from retinue.runtime.leases import has_live_owner, has_other_key
from retinue.runtime.options import HostOptions
from retinue.runtime.wiring import key_fingerprints

log = structlog.get_logger()


@dataclass(frozen=True)
class RunWork:
    """A run to start, or to resume if its id exists."""

    graph: Graph
    id: str | None = None
    from_run: str | None = None
    origin: RunOrigin | None = None  # a base that planning has pinned and checked


@dataclass(frozen=True)
class BatchWork:
    """A batch to start, or to resume if its id exists. Resuming needs no input."""

    given: BatchInput | None
    id: str
    changes: tuple[Change, ...] = ()  # to send to a batch that exists


Work = RunWork | BatchWork


@dataclass(frozen=True)
class Started:
    """A run or a batch that exists in Temporal."""

    handle: Run | Batch
    wait: Callable[[], Awaitable[Outcome | BatchOutcome]]
    already_finished: str | None = None  # what to tell the user, if nothing ran now


@asynccontextmanager
async def hosting(
    settings: Settings, work: Work, saved: SavedOptions, before_start: Callable[[], None]
) -> AsyncIterator[Started]:
    """Host the work in this process. Leaving early leaves it to be resumed.

    The options are saved for that. Set them aside once the outcome is delivered.
    """
    work_id = run_handle.new_run_id() if work.id is None else work.id

    def passed_preflight() -> None:
        SavedOptionsStore(Home(settings)).keep(saved.model_copy(update={"run_id": work_id}))
        before_start()

    async with saved.options(settings) as options:
        launcher = RunLauncher(options)
        launcher.lifecycle.keys = key_fingerprints(launcher.home, options)
        if isinstance(work, RunWork) and work.id is None:
            await launcher.validate(work.graph)
        async with launcher:
            if isinstance(work, BatchWork):
                batch = await launcher.start_batch(
                    work.given, work_id, work.changes, passed_preflight=passed_preflight
                )
                yield Started(batch, lambda: launcher.wait_for_outcome(batch))
                return
            check_run_id(work_id)
            may_be_old = work.id and not (work.origin and work.origin.redo)
            earlier = may_be_old and await _already_finished(work_id, launcher.temporal)
            run = await launcher.start(
                work.graph,
                work_id,
                from_run=work.from_run,
                origin=work.origin,
                passed_preflight=passed_preflight,
            )
            yield Started(run, lambda: launcher.wait_for_outcome(run), earlier or None)


async def submit(settings: Settings, work: Work, before_start: Callable[[], None]) -> Started:
    """Give the work to the shared hosts of the task queue."""
    home, queue = Home(settings), settings.task_queue
    temporal = await connect(home)
    if isinstance(work, RunWork):
        run_id = run_handle.new_run_id() if work.id is None else work.id
        started = await _submit_run(Run(run_id, temporal, home.blobs()), work, queue, before_start)
    else:
        batch = Batch(work.id, temporal, home.blobs())
        if work.given:
            await check_batch(batch.id, work.given, temporal.client, batch.blobs)
            before_start()
            await batch_handle.start_batch(batch, work.given, queue)
        if work.changes:
            before_start()
            log.info(await batch.send(*work.changes), batch=batch.id)
        started = Started(batch, batch.outcome)
    await warn_if_no_host(temporal, queue)
    return started


async def _submit_run(
    run: Run, work: RunWork, queue: str, before_start: Callable[[], None]
) -> Started:
    check_run_id(run.id)
    temporal, earlier, origin = run.temporal, None, work.origin
    if not origin and not await run_handle.describe_run(run.id, temporal):
        origin = await follow_up.origin_for(work.graph, work.from_run, temporal, run.blobs)
    before_start()
    try:
        await run_handle.start_run(run.id, work.graph, queue, temporal, origin)
    except WorkflowAlreadyStartedError:
        earlier = await _already_finished(run.id, temporal)
        await follow_up.require_same_source(run.id, work.from_run, temporal)
        await run_handle.require_same_graph(run.id, work.graph, temporal)
    return Started(run, run.outcome, earlier)


async def change_if_hosted(settings: Settings, work: BatchWork) -> str | None:
    """If a host serves this open batch, have it make the changes, and return what it says."""
    home = Home(settings)
    batch = Batch(work.id, await connect(home), home.blobs())
    saved = SavedOptionsStore(home).of(work.id) or SavedOptions(run_id=work.id)

    async def is_hosted() -> bool:
        found = await batch_handle.describe_batch(work.id, batch.temporal)
        if found is None or found.close_time:
            return False
        if found.task_queue.startswith(home.private_queues):
            return not await _lost_its_host(saved, home, batch.temporal)
        return bool(await pollers_of(batch.temporal.client, found.task_queue))

    if not await is_hosted():
        return None
    expected = await batch.send(*work.changes)
    while True:
        was_hosted = await is_hosted()
        if (answer := batch.answer_in(await batch.view())) is not None:
            return answer or expected
        if not was_hosted:
            return None
        await asyncio.sleep(0.25)


async def warn_if_no_host(temporal: Temporal, queue: str) -> None:
    if not await pollers_of(temporal.client, queue):
        log.warning("no host polls the queue; start `retinue worker`", queue=queue)


async def work_to_resume(settings: Settings, name: str, caps: tuple[Change, ...] = ()) -> Work:
    """A batch that has ended merges the items that had passed, or goes on under new `caps`."""
    if isinstance(found := await find_run_or_batch(settings, name), Batch):
        return BatchWork(None, name, caps or (() if await found.is_open() else (Resume(),)))
    if caps:
        raise BadInput(f'"{name}" is a run; to raise its cap, use `retinue retry`')
    return RunWork(await run_handle.graph_of(name, found.temporal), name)


async def ids_without_host(settings: Settings) -> list[str]:
    """The runs, batches and bots of this home whose process has gone or has another key."""
    home = Home(settings)
    temporal, saved = await connect(home), SavedOptionsStore(home).all()
    return [each.run_id for each in saved if await _lost_its_host(each, home, temporal)]


async def _already_finished(run_id: str, temporal: Temporal) -> str | None:
    """What to tell the user, if a run with this id has already finished."""
    found = await run_handle.describe_run(run_id, temporal)
    if found is None or found.close_time is None:
        return None
    base = View(run_id, await reading.read(temporal.client, run_id, only=run_id)).pinned
    on_base = f", on the base {base.commit[:12]}" if base and base.commit else ""
    return (
        f"This run had already finished at {found.close_time.astimezone():%Y-%m-%d %H:%M:%S %Z}"
        f"{on_base}. Nothing ran now, and this is its stored result. Use a new --id to run again."
    )


async def _lost_its_host(saved: SavedOptions, home: Home, temporal: Temporal) -> bool:
    """Also true of a run that finished while no process was there to print its outcome."""
    found = await describe_workflow(saved.run_id, temporal)
    if found is None or found.status == WorkflowExecutionStatus.FAILED:
        return False
    if found.workflow_type == BOT_WORKFLOW and found.close_time:
        return False
    lease = home.folder("leases") / found.task_queue
    keys = None if saved.script else key_fingerprints(home, HostOptions())
    return not has_live_owner(lease) or has_other_key(lease, keys)
