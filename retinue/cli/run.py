"""`retinue run`, `resume` and `worker`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import (
    App,
    Backend,
    Detach,
    DriverBackend,
    From,
    GraphFile,
    IncludeUncommitted,
    Json,
    ModelOption,
    NewMaxTokens,
    NewMaxUsd,
    NewRunId,
    Param,
    Patch,
    Remote,
    Repo,
    Script,
    command,
)

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings


app = typer.Typer()


@command(app)
async def run(
    settings: Settings,
    file: GraphFile,
    run_id: NewRunId = None,
    as_json: Json = False,
    task: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Overrides deliverable.describe.")
    ] = None,
    repo: Repo = None,
    include_uncommitted: IncludeUncommitted = False,
    patch: Patch = None,
    model: ModelOption = None,
    app: App = None,
    backend: Backend = None,
    driver_backend: DriverBackend = None,
    script: Script = None,
    remote: Remote = False,
    param: Param = None,
    from_run: From = None,
    detach: Detach = False,
) -> int:
    """Run a graph and print its outcome.

    Ctrl-C cancels the run. SIGTERM or a crash leaves it to be resumed.
    """
    from retinue.cli.follow import start_and_follow
    from retinue.core.errors import BadInput
    from retinue.core.graph.errors import InvalidGraph
    from retinue.core.graph.models.check import CommandCheck
    from retinue.jobs.graph_files import load_under, model_of, params_of
    from retinue.jobs.hosting import RunWork
    from retinue.jobs.saved_options import SavedOptions
    from retinue.jobs.user_module import known_with, load_app

    load = partial(
        load_under,
        settings,
        file,
        task=task,
        repo=repo,
        model=model_of(model),
        driver_backend=driver_backend,
        include_uncommitted=include_uncommitted,
        params=params_of(param),
    )
    try:
        graph = load()
    except InvalidGraph:
        if not remote:  # validate again with this host's names, to report all problems together
            load(known_with(*load_app(app, Path.cwd()), settings))
        raise
    saved = SavedOptions.of(app, backend, driver_backend, script, patch)
    has_repo = graph.workspace or isinstance(graph.deliverable.check, CommandCheck)
    if patch and not has_repo:
        raise BadInput("--patch needs a repository: give --repo, or a workspace in the graph")
    asked = RunWork(graph, run_id, from_run)
    return await start_and_follow(settings, asked, saved, as_json=as_json, remote=remote)


@command(app)
async def resume(
    settings: Settings,
    run_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="By default, all that lost their host.")
    ] = None,
    max_usd: NewMaxUsd = None,
    max_tokens: NewMaxTokens = None,
    as_json: Json = False,
    patch: Patch = None,
    app: App = None,
    script: Script = None,
    detach: Detach = False,
) -> int:
    """Continue a run, a batch or a bot that has no host. It keeps the options that it had.

    With another model key, it takes over from the process that hosts it. With a higher cap, a
    batch goes on with the items that it could not pay for.
    """
    from retinue.cli.follow import resume_and_follow
    from retinue.jobs.batch_changes import Caps
    from retinue.jobs.saved_options import SavedOptions

    given = SavedOptions.of(app, None, None, script, patch)
    caps = Caps(max_usd, max_tokens).changes
    return await resume_and_follow(settings, run_id, given, as_json, caps)


@command(app)
async def worker(
    settings: Settings,
    app: App = None,
    backend: Backend = None,
    driver_backend: DriverBackend = None,
    script: Script = None,
    task_queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="[default: retinue]")
    ] = None,
) -> None:
    """Host the runs of a task queue.

    It serves any Temporal client, until SIGTERM or Ctrl-C.
    """
    from retinue.jobs.saved_options import SavedOptions
    from retinue.runtime.host import serve_until_signal

    saved = SavedOptions.of(app, backend, driver_backend, script, None)
    async with saved.options(settings, task_queue or settings.task_queue) as options:
        await serve_until_signal(options)
