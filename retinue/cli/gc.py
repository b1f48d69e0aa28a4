"""`retinue gc`."""

from collections.abc import Sequence
from datetime import timedelta

from retinue.cli.render import output
from retinue.core.errors import RetinueError
from retinue.host.config.home import Home
from retinue.runtime.blob_gc import collect_blobs
from retinue.runtime.client.connection import connect
from retinue.runtime.inventory import clear_installs, sweep_sandboxes


async def clean(
    home: Home,
    backend: str | None,
    grace: timedelta,
    forget: Sequence[str],
    dry_run: bool,
    as_json: bool,
    all_installs: bool = False,
) -> None:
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
            home.blobs(), temporal, grace=grace, dry_run=dry_run, forget=forget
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
