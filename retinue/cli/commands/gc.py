"""The arguments of `retinue sandboxes` and `gc`."""

from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import Backend, Json, run_command

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings

app = typer.Typer()


@app.command()
def sandboxes(backend: Backend = None, as_json: Json = False) -> None:
    """List this deployment's sandboxes."""

    async def work(settings: "Settings") -> None:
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

    run_command(work)


@app.command()
def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what to delete.")] = False,
    older_than: Annotated[
        int,
        typer.Option(min=1, max=1_000_000, metavar="HOURS", help="Spare newer blobs and installs."),
    ] = 24,
    forget: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMESPACE_ID", help="It no longer uses the blob store."),
    ] = None,
    installs: Annotated[
        bool, typer.Option("--installs", help="Delete cached installs whatever their age.")
    ] = False,
    backend: Backend = None,
    as_json: Json = False,
) -> None:
    """Delete orphan sandboxes, unused installs and unneeded blobs."""

    async def work(settings: "Settings") -> None:
        from datetime import timedelta

        from retinue.cli.gc import clean
        from retinue.host.config.home import Home

        grace = timedelta(hours=older_than)
        await clean(Home(settings), backend, grace, forget or (), dry_run, as_json, installs)

    run_command(work)
