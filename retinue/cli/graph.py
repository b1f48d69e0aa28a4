"""`retinue validate`, `graph` and `schema`. They need no server."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import typer

from retinue.cli.options import App, DriverBackend, GraphFile, Json, Param, command

if TYPE_CHECKING:
    from retinue.core.graph.models.graph import Graph
    from retinue.host.config.settings import Settings


app = typer.Typer()


@command(app)
async def validate(
    settings: Settings,
    file: GraphFile,
    app: App = None,
    driver_backend: DriverBackend = None,
    as_json: Json = False,
    param: Param = None,
) -> int:
    """Report every problem in a graph file."""
    from retinue.cli.render import output
    from retinue.core.graph.errors import InvalidGraph
    from retinue.jobs.graph_files import load_to_inspect
    from retinue.jobs.user_module import known_with, load_app

    known = known_with(*load_app(app, Path.cwd()), settings)
    try:
        graph, unset = load_to_inspect(settings, file, param, driver_backend, known)
    except InvalidGraph as error:
        if not as_json:
            raise
        output.print_json({"valid": False, "faults": error.problems})
        return 2
    if as_json:
        output.print_json({"valid": True, "faults": []})
    else:
        output.print_lines(f"{file} is valid: {_in_words(graph)}.")
        if unset:
            output.print_lines(f"To run it, add {' '.join(f'--param {n}=VALUE' for n in unset)}")
    return 0


@command(app)
async def graph(
    settings: Settings,
    file: GraphFile,
    driver_backend: DriverBackend = None,
    as_json: Json = False,
    param: Param = None,
) -> None:
    """Draw a graph file as a Mermaid flowchart."""
    from retinue.cli.render import output
    from retinue.cli.render.mermaid import flowchart
    from retinue.jobs.graph_files import load_to_inspect

    chart = flowchart(load_to_inspect(settings, file, param, driver_backend)[0])
    if as_json:
        output.print_json({"mermaid": chart})
    else:
        output.print_lines(chart)


@app.command()
def schema() -> None:
    """Print the JSON Schema of graph files."""
    from retinue.cli.render import output
    from retinue.core.graph.schema import graph_schema

    output.print_json(graph_schema())


def _in_words(graph: Graph) -> str:
    if graph.is_flow:
        return f"a flow that starts at {', '.join(entry.node for entry in graph.entry)}"
    return f"{graph.lead.id} delegates to {', '.join(edge.to for edge in graph.delegations)}"
