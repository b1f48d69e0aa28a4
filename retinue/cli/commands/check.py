"""The arguments of `retinue check`."""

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
    run_command,
)

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings

app = typer.Typer()


@app.command()
def check(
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
) -> None:
    """Run a graph's install, setup and check, with no model.

    Exit status: 0 the check passes, 1 it fails, 2 the environment cannot be built.
    """

    async def work(settings: "Settings") -> int:
        from retinue.cli.check import check_graph, load_for_check, read_patch

        graph = load_for_check(file, param, repo, include_uncommitted)
        content = await read_patch(settings, patch, source)
        return await check_graph(graph, content, backend, as_json)

    run_command(work)
