"""The commands about what runs on this machine: the embedded server and the sandboxes."""

from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.command import Backend, Json, carry_out

if TYPE_CHECKING:
    from retinue.runtime.server import ServerState
    from retinue.runtime.settings import Settings

app = typer.Typer()
server = typer.Typer(no_args_is_help=True, help="The embedded Temporal server.")
app.add_typer(server, name="server")


@app.command()
def sandboxes(backend: Backend = None, as_json: Json = False) -> None:
    """List this deployment's sandboxes."""

    async def work(settings: "Settings") -> None:
        from retinue.cli import report
        from retinue.runtime.home import Home
        from retinue.runtime.inventory import list_sandboxes

        found = await list_sandboxes(Home(settings), backend)
        if as_json:
            report.print_json(found)
        elif found:
            rows = [(each.key, each.backend, each.worker_id, each.purpose) for each in found]
            report.print_lines(*report.columns([("sandbox", "backend", "worker", "for"), *rows]))
        else:
            report.print_lines("No sandboxes.")

    carry_out(work)


@app.command()
def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    older_than: Annotated[
        int, typer.Option(min=1, max=1_000_000, metavar="HOURS", help="Spare younger blobs.")
    ] = 24,
    forget: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMESPACE_ID", help="It no longer uses the blob store."),
    ] = None,
    backend: Backend = None,
    as_json: Json = False,
) -> None:
    """Delete orphan sandboxes and unneeded blobs."""

    async def work(settings: "Settings") -> None:
        from datetime import timedelta

        from retinue.cli.cleaning import clean
        from retinue.runtime.home import Home

        grace = timedelta(hours=older_than)
        await clean(Home(settings), backend, grace, forget or (), dry_run, as_json)

    carry_out(work)


@app.command()
def doctor(backend: Backend = None, as_json: Json = False) -> None:
    """Check this machine, and say what to mend."""
    import asyncio

    from retinue.cli.doctor import examine
    from retinue.cli.stdout import reserving_stdout
    from retinue.exits import exit_statuses

    # Not through `carry_out`, since bad settings are one of its findings.
    with exit_statuses(), reserving_stdout():
        status = asyncio.run(examine(backend, as_json))
    raise typer.Exit(status)


@server.command()
def start(as_json: Json = False) -> None:
    """Start it, unless it is running."""

    async def work(settings: "Settings") -> None:
        from retinue.runtime.home import Home
        from retinue.runtime.server import EmbeddedServer

        _report(await EmbeddedServer(Home(settings)).start(), as_json)

    carry_out(work)


@server.command()
def stop(as_json: Json = False) -> None:
    """Stop it.

    Open runs and their history are kept, and go on when it is started again.
    """

    async def work(settings: "Settings") -> None:
        from retinue.runtime.home import Home
        from retinue.runtime.server import EmbeddedServer

        await EmbeddedServer(Home(settings)).stop()
        _report(None, as_json)

    carry_out(work)


@server.command()
def status(as_json: Json = False) -> None:
    """Say whether it is running, and where."""

    async def work(settings: "Settings") -> None:
        from retinue.runtime.home import Home
        from retinue.runtime.server import EmbeddedServer

        _report(EmbeddedServer(Home(settings)).running(), as_json)

    carry_out(work)


def _report(state: "ServerState | None", as_json: bool) -> None:
    from retinue.cli import report

    if as_json:
        where = {"address": state.address, "ui": state.ui_url, "pid": state.pid} if state else {}
        report.print_json({"running": state is not None, **where})
    elif state:
        report.print_lines(f"Temporal is running at {state.address}, with its UI at {state.ui_url}")
    else:
        report.print_lines("The embedded Temporal server is not running.")
