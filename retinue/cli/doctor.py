"""`retinue doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from retinue.cli.options import Backend, Json
from retinue.cli.stdout import reserving_stdout

app = typer.Typer()


@app.command()
def doctor(
    graph: Annotated[
        Path | None,
        typer.Argument(metavar="[GRAPH]", help="With --live: call this graph's models."),
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Make one small, paid tool call with each model.")
    ] = False,
    backend: Backend = None,
    as_json: Json = False,
) -> None:
    """Check this machine, and say what to fix."""
    import asyncio

    from retinue.cli.doctor_checks import examine
    from retinue.core.errors import BadInput
    from retinue.runtime.exits import exit_statuses

    # Not through `command`, since invalid settings are something that `doctor` reports.
    with exit_statuses(), reserving_stdout():
        if graph and not live:
            raise BadInput("add --live to call the graph's models, or use `retinue validate`")
        status = asyncio.run(examine(backend, as_json, live=live, graph=graph))
    raise typer.Exit(status)
