"""The commands about graph files. They need no server."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.command import App, DriverBackend, GraphFile, Json, carry_out

if TYPE_CHECKING:
    from retinue.runtime.settings import Settings

app = typer.Typer()


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Made if absent.")] = Path(),
    as_json: Json = False,
) -> None:
    """Write a starter graph, and a script to run it."""

    async def work(_: "Settings") -> None:
        import shlex

        from retinue.cli import report
        from retinue.cli.starter import write_starter

        graph, script = write_starter(folder)
        if as_json:
            return report.print_json({"graph": graph, "script": script})
        run = ["retinue", "run", str(graph)]
        return report.print_lines(
            f"Wrote {graph} and {script}. Run it with a scripted model, which needs no key:",
            f"  {shlex.join([*run, '--script', str(script)])}",
            "or, with OPENAI_API_KEY set, on a real one:",
            f"  {shlex.join(run)}",
        )

    carry_out(work)


@app.command()
def validate(
    file: GraphFile, app: App = None, driver_backend: DriverBackend = None, as_json: Json = False
) -> None:
    """Report every fault in a graph file."""

    async def work(settings: "Settings") -> int:
        from retinue.cli import report
        from retinue.cli.apps import known_with, load_app
        from retinue.cli.graph_files import load_under
        from retinue.graph.faults import InvalidGraph

        known = known_with(*load_app(app, Path.cwd()), settings)
        try:
            graph = load_under(settings, file, known, driver_backend=driver_backend)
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
def graph(file: GraphFile, driver_backend: DriverBackend = None, as_json: Json = False) -> None:
    """Draw a graph file as a Mermaid flowchart."""

    async def work(settings: "Settings") -> None:
        from retinue.cli import report
        from retinue.cli.graph_files import load_under
        from retinue.cli.mermaid import flowchart

        chart = flowchart(load_under(settings, file, driver_backend=driver_backend))
        if as_json:
            report.print_json({"mermaid": chart})
        else:
            report.print_lines(chart)

    carry_out(work)


@app.command()
def schema() -> None:
    """Print the JSON Schema of graph files."""
    from retinue.cli import report
    from retinue.graph.schema import graph_schema

    report.print_json(graph_schema())
