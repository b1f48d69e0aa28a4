"""`retinue check`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import (
    Backend,
    GraphFile,
    IncludeUncommitted,
    Json,
    Param,
    Repo,
    command,
)

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings
    from retinue.runtime.client.run_handle import Run


app = typer.Typer()


@command(app)
async def check(
    settings: Settings,
    file: GraphFile,
    patch: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Check this patch instead of the base.")
    ] = None,
    source: Annotated[
        str | None,
        typer.Option("--from", metavar="RUN[:WORKER]", help="Check a run's or a worker's patch."),
    ] = None,
    repo: Repo = None,
    include_uncommitted: IncludeUncommitted = False,
    param: Param = None,
    backend: Backend = None,
    as_json: Json = False,
) -> int:
    """Run a graph's install, setup and check, with no model.

    Exit status: 0 the check passes, 1 it fails, 2 the environment cannot be built.
    """
    from retinue.cli.render.check import conclude_check, print_check_output
    from retinue.cli.render.live import without_routine_events
    from retinue.cli.signals import cancelling_on_signals
    from retinue.jobs.check import load_for_check, read_patch, run_check
    from retinue.runtime.launcher import RunLauncher
    from retinue.runtime.options import HostOptions

    graph = load_for_check(file, param, repo, include_uncommitted)
    content = await read_patch(settings, patch, source)

    async def watch(run: Run) -> None:
        with cancelling_on_signals(run):
            await print_check_output(run, has_patch=content is not None, to_stderr=as_json)

    launcher = RunLauncher(HostOptions(backend=backend))
    await launcher.validate(graph)
    with without_routine_events():
        async with launcher:
            _, outcome = await run_check(launcher, graph, content, watch)
    subject = "the base" if content is None else "the patch"
    return conclude_check(outcome, graph, subject, as_json)
