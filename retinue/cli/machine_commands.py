"""The commands about what runs on this machine: the embedded server and the sandboxes."""

from typing import TYPE_CHECKING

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
    """Stop it. Open runs and their history are kept, and go on when it is started again."""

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
