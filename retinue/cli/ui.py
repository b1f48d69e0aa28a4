"""`retinue ui`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import command

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings


app = typer.Typer()


@command(app)
async def ui(
    settings: Settings,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="[default: any free port]")
    ] = 0,
) -> None:
    """Review and steer runs and batches in a browser.

    It listens on this machine only, and prints an address with a token. Ctrl-C ends it, and any
    work that it started goes on.
    """
    import asyncio
    import os
    import secrets
    import signal

    from retinue.cli.stdout import say
    from retinue.core.errors import BadInput
    from retinue.core.graph.tokens import protect_variables
    from retinue.host.config.home import Home
    from retinue.serving import listen, serving
    from retinue.web.app import web_app

    protect_variables(os.environ)
    try:
        listener = listen(port=port)
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise BadInput(f"cannot listen on port {port}: {why}. Give another --port") from None
    token, stopping = secrets.token_hex(24), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with serving(web_app(Home(settings), token), listener, grace=2):
        say(f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}")
        await stopping.wait()
