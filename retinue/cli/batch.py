"""`retinue batch`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retinue.cli.options import (
    App,
    Backend,
    Detach,
    DriverBackend,
    Json,
    MaxTokens,
    MaxUsd,
    Param,
    Patch,
    Remote,
    Script,
    command,
)
from retinue.cli.ticket_options import Ticket, flags_in, with_ticket_options

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings


app = typer.Typer()


@command(app)
@with_ticket_options
async def batch(
    settings: Settings,
    *,
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="[FILE] ITEMS",
            help="A graph, by default that of `retinue fix`, and the backlog: JSON, YAML or CSV.",
        ),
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
    ticket: Ticket,
    param: Param = None,
    app: App = None,
    backend: Backend = None,
    driver_backend: DriverBackend = None,
    script: Script = None,
    remote: Remote = False,
    detach: Detach = False,
) -> int:
    """Do each ticket of a backlog.

    It does them as `retinue fix` would, or with a graph of your own.

    What passes is merged, and lands if the merged tree passes too. The exit status is 0 if every
    item landed. Ctrl-C cancels the batch. SIGTERM or a crash leaves it to be resumed.
    """
    from retinue.cli.follow import start_and_follow
    from retinue.cli.render.fix import PlanPrinter, planning
    from retinue.core.backlog.plan import parse_input
    from retinue.core.errors import BadInput
    from retinue.core.payloads.batch import Item
    from retinue.host.config.home import Home
    from retinue.jobs.batch import items_from
    from retinue.jobs.hosting import BatchWork
    from retinue.jobs.saved_options import SavedOptions
    from retinue.jobs.ticket.options import TicketOptions
    from retinue.jobs.ticket.plan import Planner
    from retinue.journal.batch_start import caps_for
    from retinue.runtime.client.batch_handle import Batch, describe_batch, new_batch_id
    from retinue.runtime.client.connection import connect

    if len(files) > 2:
        raise BadInput(f"batch takes ITEMS, or FILE and ITEMS, but got {len(files)} files")
    saved = SavedOptions.of(app, backend, driver_backend, script, patch)
    if remote:
        saved.refuse_for_remote()
    if patch and no_merge:
        raise BadInput("with --no-merge there is no one patch; use `retinue patch BATCH.ITEM`")
    if param and len(files) == 1:
        raise BadInput("--param needs a graph file; `retinue init --repo .` writes one")
    graph = _graph_in(files[0], ticket, driver_backend, param) if files[1:] else {}
    home = Home(settings)
    earlier = Batch(from_batch, await connect(home), home.blobs()) if from_batch else None
    given = parse_input(
        {
            "graph": graph,
            "items": await items_from(files[-1], earlier),
            "budget": {"maxUsd": max_usd, "maxTokens": max_tokens},
            "parallel": parallel,
            "merge": not no_merge,
            "retries": retries,
            "from": from_batch,
        }
    )
    printer = PlanPrinter(to_stderr=as_json)
    if len(files) == 1:
        planner = Planner(
            settings=settings,
            options=TicketOptions.of(**ticket),
            host=None if remote else lambda: saved.options(settings),
            needs_key=not script,
            observer=printer,
        )
        with planning():
            given = await planner.complete(given, batch_id)
    if batch_id is None or not await describe_batch(batch_id, await connect(home)):
        assert isinstance(given.items, list)
        caps, default = await caps_for(given, Item.model_validate(given.items[0]))
        printer.caps(caps | default)
    asked = BatchWork(given, new_batch_id() if batch_id is None else batch_id)
    return await start_and_follow(settings, asked, saved, as_json=as_json, remote=remote)


def _graph_in(
    file: Path, ticket: Ticket, driver_backend: str | None, param: list[str] | None
) -> dict[str, Any]:
    from retinue.core.errors import BadInput
    from retinue.core.graph.loading import graph_data
    from retinue.jobs.graph_files import model_of, params_of

    if flags := flags_in(ticket, but=("repo", "model", "include_uncommitted")):
        raise BadInput(
            f"{', '.join(flags)} cannot change the graph in {file}; edit that file, or leave it out"
        )
    return graph_data(
        file,
        repo=ticket["repo"],
        model=model_of(ticket["model"]),
        driver_backend=driver_backend,
        include_uncommitted=ticket["include_uncommitted"],
        params=params_of(param),
    )
