"""Running a graph from the command line: hosting it, handling signals and printing the outcome."""

import asyncio
import shlex
from collections.abc import Awaitable
from pathlib import Path

import structlog
from temporalio.client import WorkflowExecutionStatus
from temporalio.exceptions import WorkflowAlreadyStartedError

from retinue.cli.batch import resume_batch
from retinue.cli.render import output
from retinue.cli.render.fix import closing_lines, is_fix
from retinue.cli.render.live import showing
from retinue.cli.saved_options import SavedOptions, SavedOptionsStore
from retinue.cli.signals import LEFT_RUNNING, Signals
from retinue.core.errors import BadInput, RetinueError
from retinue.core.graph.models.check import CommandCheck
from retinue.core.graph.models.graph import Graph
from retinue.core.records.ids import check_run_id
from retinue.core.records.outcome import Outcome, Winner
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.journal import reading
from retinue.journal.view import View
from retinue.models.defaults import EXAMPLE_MODEL
from retinue.runtime import compatibility
from retinue.runtime.client import follow_up, run_handle
from retinue.runtime.client.batch_handle import is_batch
from retinue.runtime.client.connection import Temporal, connect
from retinue.runtime.client.run_handle import Run
from retinue.runtime.launcher import RunLauncher
from retinue.runtime.pollers import has_live_owner

log = structlog.get_logger()


async def already_finished(run_id: str, temporal: Temporal) -> str | None:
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


def model_of(option: str | None) -> tuple[str, str] | None:
    if option is None:
        return None
    provider, _, name = option.partition("/")
    if not provider or not name:
        raise BadInput(f'--model is "{option}", but must be PROVIDER/NAME, such as {EXAMPLE_MODEL}')
    return provider, name


async def run_here(
    settings: Settings,
    graph: Graph,
    run_id: str | None,
    launch: SavedOptions,
    as_json: bool,
    from_run: str | None = None,
) -> int:
    _check_patch(graph, launch)
    return await _host(settings, graph, run_id, launch, as_json, Signals(), from_run)


async def run_remotely(
    settings: Settings,
    graph: Graph,
    run_id: str | None,
    launch: SavedOptions,
    as_json: bool,
    from_run: str | None = None,
) -> int:
    launch.refuse_for_remote()
    _check_patch(graph, launch)
    run_id = run_handle.new_run_id() if run_id is None else run_id
    check_run_id(run_id)
    home, signals = Home(settings), Signals()
    temporal = await connect(home)
    earlier = origin = None
    if not await run_handle.describe_run(run_id, temporal):
        origin = await follow_up.origin_for(graph, from_run, temporal, home.blobs())
    signals.listen()
    try:
        await run_handle.start_run(run_id, graph, settings.task_queue, temporal, origin)
    except WorkflowAlreadyStartedError:
        earlier = await already_finished(run_id, temporal)
        await follow_up.require_same_source(run_id, from_run, temporal)
        await run_handle.require_same_graph(run_id, graph, temporal)
    if not await compatibility.pollers_of(temporal.client, settings.task_queue):
        log.warning("no host polls the queue; start `retinue worker`", queue=settings.task_queue)
    run = Run(run_id, temporal, home.blobs())
    outcome = await _follow(run, run.outcome(), temporal, settings, signals)
    return await _conclude(run, graph, outcome, earlier, launch, settings, as_json)


async def resume_runs(
    settings: Settings, run_id: str | None, given: SavedOptions, as_json: bool
) -> int:
    home = Home(settings)
    temporal, launches = await connect(home), SavedOptionsStore(home)
    if run_id is None:
        run_ids = [
            each.run_id for each in launches.all() if await _lost_its_host(each, home, temporal)
        ]
    elif await is_batch(run_id, temporal):
        run_ids = [run_id]
    else:
        run_ids = [(await run_handle.find_run(run_id, temporal, home.blobs())).id]
    if not run_ids:
        log.info("no run that `retinue run` began on this machine is waiting for a host")
    signals = Signals(len(run_ids))

    async def resume(each: str) -> int:
        try:
            if await is_batch(each, temporal):
                saved = given.over(launches.of(each))
                return await resume_batch(settings, each, saved, as_json, signals)
            graph, launch = await run_handle.graph_of(each, temporal), given.over(launches.of(each))
            return await _host(settings, graph, each, launch, as_json, signals)
        except RetinueError as error:
            if run_id:
                raise
            log.error(f"cannot go on: {error}", run=each)  # and continue with the other runs
            return 2 if isinstance(error, BadInput) else 3

    return max(await asyncio.gather(*map(resume, run_ids)), default=0)


async def _lost_its_host(launch: SavedOptions, home: Home, temporal: Temporal) -> bool:
    """Also true of a run that finished while no process was there to print its outcome."""
    found = await run_handle.describe_workflow(launch.run_id, temporal)
    if found is None or found.status == WorkflowExecutionStatus.FAILED:
        return False
    return not has_live_owner(home.folder("leases") / found.task_queue)


async def _host(
    settings: Settings,
    graph: Graph,
    run_id: str | None,
    launch: SavedOptions,
    as_json: bool,
    signals: Signals,
    from_run: str | None = None,
) -> int:
    async with launch.options(settings) as options:
        launcher = RunLauncher(options)
        launches = SavedOptionsStore(launcher.home)
        if run_id is None:
            await launcher.validate(graph)
        async with launcher:
            earlier = None
            if run_id is None:
                run_id = run_handle.new_run_id()
            else:
                check_run_id(run_id)
                earlier = await already_finished(run_id, launcher.temporal)
            record = launch.model_copy(update={"run_id": run_id})

            def before_start() -> None:
                launches.keep(record)
                signals.listen()

            run = await launcher.start(
                graph, run_id, from_run=from_run, passed_preflight=before_start
            )
            outcome = await _follow(
                run, launcher.wait_for_outcome(run), launcher.temporal, settings, signals
            )
    status = await _conclude(run, graph, outcome, earlier, launch, settings, as_json)
    if outcome:
        launches.drop(run.id)
    return status


async def _follow(
    run: Run, ending: Awaitable[Outcome], temporal: Temporal, settings: Settings, signals: Signals
) -> Outcome | None:
    log.info("following the run", run=run.id, ui=run.link)
    async with showing(temporal.client, run.id, settings, alone=signals.runs == 1) as last_events:
        if outcome := await signals.until_detached(run, ending):
            await last_events()
    return outcome


async def _conclude(
    run: Run,
    graph: Graph,
    outcome: Outcome | None,
    earlier: str | None,
    launch: SavedOptions,
    settings: Settings,
    as_json: bool,
) -> int:
    """`earlier` is set if the run had finished before this command began."""
    if outcome is None:
        log.warning(
            f"left the run as it is; go on with: retinue resume {shlex.quote(run.id)}", run=run.id
        )
        return LEFT_RUNNING
    won = outcome.result if isinstance(outcome.result, Winner) else None
    notes = [earlier] if earlier else []
    if not won and launch.patch and await asyncio.to_thread(launch.patch.exists):
        notes.append(f"There is no winner, so {launch.patch} was left as it was.")
    try:
        if won and launch.patch:  # first, since printing fails if stdout is closed
            await _write_patch(run, won, launch.patch)
    finally:
        if as_json:
            for note in notes:
                log.warning(note, run=run.id)
            output.print_json(outcome, indent=None)  # `resume` may print several
        else:
            output.print_lines(*(output.plain(note, "bold yellow") for note in notes))
            output.print_outcome(outcome, run.link, scripted=launch.all_scripted(settings))
            if is_fix(graph):
                output.print_lines(*closing_lines(outcome, View(run.id, await run.journal())))
    return 0 if won else 1


async def _write_patch(run: Run, won: Winner, file: Path) -> None:
    patch = await run.blob(won.out.patch) if won.out.patch else b""
    await asyncio.to_thread(file.write_bytes, patch)
    said = "wrote the patch" if patch else "the winner changed nothing; the patch is empty"
    log.info(said, file=str(file))


def _check_patch(graph: Graph, launch: SavedOptions) -> None:
    if launch.patch and not (graph.workspace or isinstance(graph.deliverable.check, CommandCheck)):
        raise BadInput("--patch needs a repository: give --repo, or a workspace in the graph")
