"""`retinue sandboxes`, `delete` and `gc`."""

from __future__ import annotations

import shlex
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import Backend, Json, command

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings


app = typer.Typer()


@command(app)
async def sandboxes(settings: Settings, backend: Backend = None, as_json: Json = False) -> None:
    """List this deployment's sandboxes."""
    from retinue.cli.render import output
    from retinue.host.config.home import Home
    from retinue.runtime.inventory import list_sandboxes

    found = await list_sandboxes(Home(settings), backend)
    if as_json:
        output.print_json(found)
    elif found:
        rows = [(each.key, each.backend, each.worker_id, each.purpose) for each in found]
        output.print_lines(*output.columns([("sandbox", "backend", "worker", "for"), *rows]))
    else:
        output.print_lines("No sandboxes.")


@command(app)
async def delete(
    settings: Settings,
    names: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...")] = None,
    older_than_days: Annotated[
        int | None,
        typer.Option(min=0, max=36_500, metavar="DAYS", help="All that ended this long ago."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what to delete.")] = False,
    as_json: Json = False,
) -> None:
    """Delete runs or batches that have ended, for good."""
    from retinue.cli.render import output
    from retinue.core.errors import BadInput
    from retinue.host.config.home import Home
    from retinue.jobs.saved_options import SavedOptionsStore
    from retinue.runtime.client import deletion
    from retinue.runtime.client.bots import issues_by_run
    from retinue.runtime.client.connection import connect

    if bool(names) == (older_than_days is not None):
        raise BadInput("name the runs or batches to delete, or else give --older-than-days")
    temporal, chosen = await connect(Home(settings)), list(dict.fromkeys(names or ()))
    needed = await issues_by_run(temporal)
    for name in chosen:
        await deletion.require_deletable(name, temporal)
        if (issue := needed.get(name)) and issue.stage != "paused":
            raise BadInput(
                f'the bot goes on from "{name}" until its issue has ended; stop that first '
                f"with `retinue cancel {shlex.quote(issue.id)}`"
            )
    runs = await deletion.executions_by_run(temporal)
    if older_than_days is not None:
        cutoff = datetime.now(UTC) - timedelta(days=older_than_days)
        chosen = [name for name in deletion.ended_before(cutoff, runs) if name not in needed]
    for name in chosen:
        verb = "Would delete"
        if not dry_run:
            gone = await deletion.delete(name, runs.get(name, ()), temporal)
            SavedOptionsStore(Home(settings)).drop(name)
            verb = "Deleted" if gone else "Temporal will delete"
        if not as_json:
            output.print_lines(f"{verb} {name}")
    if as_json:
        output.print_json({"dryRun": dry_run, "deleted": chosen})
    elif not chosen:
        output.print_lines("No run or batch ended that long ago.")
    elif not dry_run:
        output.print_lines("To free the space of patches and logs too: retinue gc")


@command(app)
async def gc(
    settings: Settings,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what to delete.")] = False,
    older_than: Annotated[
        int,
        typer.Option(min=1, max=1_000_000, metavar="HOURS", help="Spare newer blobs and installs."),
    ] = 24,
    forget: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMESPACE_ID", help="It no longer uses the blob store."),
    ] = None,
    all_installs: Annotated[
        bool, typer.Option("--installs", help="Delete cached installs whatever their age.")
    ] = False,
    backend: Backend = None,
    as_json: Json = False,
) -> None:
    """Delete orphan sandboxes, unused installs and unneeded blobs."""
    from retinue.cli.render import output
    from retinue.core.errors import RetinueError
    from retinue.host.config.home import Home
    from retinue.runtime.blob_gc import collect_blobs
    from retinue.runtime.client.connection import connect
    from retinue.runtime.inventory import clear_installs, sweep_sandboxes

    home, grace = Home(settings), timedelta(hours=older_than)
    temporal, verb = await connect(home), "Would delete" if dry_run else "Deleted"
    keys = await sweep_sandboxes(home, temporal, backend, dry_run=dry_run)
    if not as_json:
        output.print_lines(f"{verb} {len(keys)} orphan sandboxes.", *(f"  {key}" for key in keys))
    unused = timedelta() if all_installs else grace
    installs = await clear_installs(home, backend, unused, dry_run=dry_run)
    if not as_json:
        size = output.size(sum(entry.size for entry in installs))
        output.print_lines(f"{verb} {len(installs)} cached installs that are unused ({size}).")
    cleared = [entry.environment.key for entry in installs]
    told = {"dryRun": dry_run, "sandboxes": keys, "installs": cleared}
    try:
        blobs = await collect_blobs(
            home.blobs(), temporal, grace=grace, dry_run=dry_run, forget=forget or ()
        )
    except RetinueError:
        if as_json:
            output.print_json(told | {"blobs": [], "bytes": 0})
        raise
    freed = sum(ref.size for ref in blobs)
    if as_json:
        output.print_json(told | {"blobs": blobs, "bytes": freed})
    else:
        output.print_lines(f"{verb} {len(blobs)} blobs that no run needs ({output.size(freed)}).")
