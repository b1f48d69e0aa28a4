"""The commands about graph files. They need no server."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

from retinue.cli.command import App, DriverBackend, GraphFile, Json, carry_out

if TYPE_CHECKING:
    from retinue.runtime.settings import Settings

app = typer.Typer()


@app.command()
def validate(
    file: GraphFile, app: App = None, driver_backend: DriverBackend = None, as_json: Json = False
) -> None:
    """Report every fault in a graph file."""

    async def work(settings: "Settings") -> int:
        from retinue.cli import report
        from retinue.cli.apps import load_app
        from retinue.graph.faults import InvalidGraph
        from retinue.graph.loading import load_graph
        from retinue.graph.rules import Known
        from retinue.harnesses.registry import HARNESS_NAMES
        from retinue.models.endpoints import BUILT_IN
        from retinue.runtime.checks import name_of

        tools, checks = load_app(app, Path.cwd())
        known = Known(
            tools=[tool.schema.name for tool in tools],
            checks=[name_of(check) for check in checks],
            harnesses=HARNESS_NAMES,
            providers=[*BUILT_IN, *settings.providers],
        )
        try:
            graph = load_graph(file, known, driver_backend=driver_backend)
        except InvalidGraph as error:
            if not as_json:
                raise
            report.print_json({"valid": False, "faults": error.faults})
            return 2
        if as_json:
            report.print_json({"valid": True, "faults": []})
        else:
            workers = ", ".join(edge.to for edge in graph.edges)
            report.print_lines(f"{file} is valid: {graph.lead.id} delegates to {workers}.")
        return 0

    carry_out(work)


@app.command()
def schema() -> None:
    """Print the JSON Schema of graph files, for an editor."""
    from retinue.cli import report
    from retinue.graph.schema import graph_schema

    report.print_json(graph_schema())
