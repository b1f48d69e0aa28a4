"""The arguments of `retinue batch` and `apply`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import (
    App,
    Backend,
    DriverBackend,
    GraphFile,
    IncludeUncommitted,
    Json,
    ModelOption,
    Param,
    Remote,
    Repo,
    Script,
    Worker,
    run_command,
)

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings

app = typer.Typer()


@app.command()
def batch(
    file: GraphFile,
    items: Annotated[
        Path, typer.Argument(metavar="ITEMS", help="The backlog: JSON Lines, JSON, YAML or CSV.")
    ],
    batch_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="The same id again resumes the batch.")
    ] = None,
    max_usd: Annotated[
        float | None, typer.Option(metavar="X", help="Dollars for all items together.")
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Tokens for all items together.")
    ] = None,
    parallel: Annotated[
        int, typer.Option(min=1, max=256, metavar="N", help="Items that run at once.")
    ] = 4,
    no_merge: Annotated[
        bool, typer.Option("--no-merge", help="Check each item alone, and merge nothing.")
    ] = False,
    retries: Annotated[
        int,
        typer.Option(
            min=0, max=10, metavar="N", help="How often a failed merge goes back to its author."
        ),
    ] = 2,
    from_batch: Annotated[
        str | None,
        typer.Option("--from", metavar="BATCH", help="Keep what it landed, and run only the rest."),
    ] = None,
    patch: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write all that landed here, as one patch.")
    ] = None,
    as_json: Json = False,
    repo: Repo = None,
    include_uncommitted: IncludeUncommitted = False,
    model: ModelOption = None,
    param: Param = None,
    app: App = None,
    backend: Backend = None,
    driver_backend: DriverBackend = None,
    script: Script = None,
    remote: Remote = False,
) -> None:
    """Run a graph for each item of a backlog.

    What passes is merged, and lands if the merged tree passes too. The exit status is 0 if every
    item landed. Ctrl-C cancels the batch. SIGTERM or a crash leaves it to be resumed.
    """

    async def work(settings: "Settings") -> int:
        from retinue.cli.batch import start_batch
        from retinue.cli.graph_files import params_of
        from retinue.cli.run import model_of
        from retinue.cli.saved_options import SavedOptions
        from retinue.core.graph.loading import graph_data

        graph = graph_data(
            file,
            repo=repo,
            model=model_of(model),
            driver_backend=driver_backend,
            include_uncommitted=include_uncommitted,
            params=params_of(param),
        )
        given = {
            "graph": graph,
            "budget": {"maxUsd": max_usd, "maxTokens": max_tokens},
            "parallel": parallel,
            "merge": not no_merge,
            "retries": retries,
            "from": from_batch,
        }
        saved = SavedOptions.of(app, backend, driver_backend, script, patch)
        return await start_batch(settings, given, items, batch_id, saved, remote, as_json)

    run_command(work)


@app.command()
def apply(
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="A run's or a batch's id, or an exported file.")
    ],
    branch: Annotated[str, typer.Option(metavar="NAME", help="The branch to create.")],
    worker: Worker = None,
    repo: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="[default: the run's repository, or else this folder]"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Commit a winner, or what a batch landed.

    The commits go on a new branch, on the commit that the run started from. The working tree and
    the index stay as they are.
    """

    async def work(settings: "Settings") -> None:
        from retinue.cli.apply import apply_run

        await apply_run(settings, run, worker, branch, repo, as_json)

    run_command(work)
