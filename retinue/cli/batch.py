"""`retinue batch`."""

from __future__ import annotations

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
    MaxTokens,
    MaxUsd,
    ModelOption,
    Param,
    Patch,
    Remote,
    Repo,
    Script,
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
    max_usd: MaxUsd = None,
    max_tokens: MaxTokens = None,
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
    patch: Patch = None,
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

    async def work(settings: Settings) -> int:
        from retinue.cli.follow import start_and_follow
        from retinue.core.backlog.plan import parse_input
        from retinue.core.errors import BadInput
        from retinue.core.graph.loading import graph_data
        from retinue.host.config.home import Home
        from retinue.jobs.batch import items_from
        from retinue.jobs.graph_files import model_of, params_of
        from retinue.jobs.hosting import BatchWork
        from retinue.jobs.saved_options import SavedOptions
        from retinue.runtime.client.batch_handle import Batch, new_batch_id
        from retinue.runtime.client.connection import connect

        graph = graph_data(
            file,
            repo=repo,
            model=model_of(model),
            driver_backend=driver_backend,
            include_uncommitted=include_uncommitted,
            params=params_of(param),
        )
        data = {
            "graph": graph,
            "budget": {"maxUsd": max_usd, "maxTokens": max_tokens},
            "parallel": parallel,
            "merge": not no_merge,
            "retries": retries,
            "from": from_batch,
        }
        saved = SavedOptions.of(app, backend, driver_backend, script, patch)
        if patch and no_merge:
            raise BadInput("with --no-merge there is no one patch; use `retinue patch BATCH.ITEM`")
        home = Home(settings)
        earlier = Batch(from_batch, await connect(home), home.blobs()) if from_batch else None
        given = parse_input(data | {"items": await items_from(items, earlier)})
        asked = BatchWork(given, new_batch_id() if batch_id is None else batch_id)
        return await start_and_follow(settings, asked, saved, as_json=as_json, remote=remote)

    run_command(work)
