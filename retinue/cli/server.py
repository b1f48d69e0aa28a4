"""`retinue server`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import typer

from retinue.cli.options import Json, command

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings
    from retinue.runtime.client.embedded_server import ServerState


app = typer.Typer()
server = typer.Typer(no_args_is_help=True, help="The embedded Temporal server.")
app.add_typer(server, name="server")


@command(server)
async def start(settings: Settings, as_json: Json = False) -> None:
    """Start it, unless it is running."""
    from retinue.host.config.home import Home
    from retinue.runtime.client.embedded_server import EmbeddedServer

    _report(await EmbeddedServer(Home(settings)).start(), as_json)


@command(server)
async def stop(settings: Settings, as_json: Json = False) -> None:
    """Stop it.

    Open runs and their history are kept, and go on when it is started again.
    """
    from retinue.cli.render import output
    from retinue.host.config.home import Home
    from retinue.runtime.client.embedded_server import EmbeddedServer

    stopped = await EmbeddedServer(Home(settings)).stop()
    if stopped and not as_json:
        output.print_lines("Stopped the embedded Temporal server.")
    else:
        _report(None, as_json)


@command(server)
async def status(settings: Settings, as_json: Json = False) -> None:
    """Say whether it is running, and where."""
    from retinue.host.config.home import Home
    from retinue.runtime.client.embedded_server import EmbeddedServer

    _report(EmbeddedServer(Home(settings)).running(), as_json)


def _report(state: ServerState | None, as_json: bool) -> None:
    from retinue.cli.render import output

    if as_json:
        where = {"address": state.address, "ui": state.ui_url, "pid": state.pid} if state else {}
        output.print_json({"running": state is not None, **where})
    elif state:
        output.print_lines(f"Temporal is running at {state.address}, with its UI at {state.ui_url}")
    else:
        output.print_lines("The embedded Temporal server is not running.")
