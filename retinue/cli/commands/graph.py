"""The commands about graph files. They need no server."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import App, DriverBackend, GraphFile, Json, Param, run_command

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings

app = typer.Typer()


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Made if absent.")] = Path(),
    as_json: Json = False,
    repo: Annotated[
        str | None, typer.Option(metavar="PATH_OR_URL", help="Write a graph for this repository.")
    ] = None,
    check: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="With --repo: what runs the tests.")
    ] = None,
    install: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="With --repo: what installs for them.")
    ] = None,
) -> None:
    """Write a starter graph, or a graph for a repository."""

    async def work(settings: "Settings") -> None:
        import shlex

        from retinue.cli.render import output
        from retinue.cli.starter import write_starter
        from retinue.core.errors import BadInput

        if repo is not None:
            from retinue.cli.init import init_for_repo

            return await init_for_repo(settings, folder, repo, check, install, as_json)
        if check or install:
            raise BadInput("--check and --install need --repo, such as --repo .")
        graph, script = write_starter(folder)
        if as_json:
            return output.print_json({"graph": graph, "script": script})
        run = ["retinue", "run", str(graph)]
        return output.print_lines(
            f"Wrote {graph} and {script}. Run it with a scripted model, which needs no key:",
            f"  {shlex.join([*run, '--script', str(script)])}",
            "or, with OPENAI_API_KEY set, on a real one:",
            f"  {shlex.join(run)}",
        )

    run_command(work)


@app.command()
def validate(
    file: GraphFile,
    app: App = None,
    driver_backend: DriverBackend = None,
    as_json: Json = False,
    param: Param = None,
) -> None:
    """Report every problem in a graph file."""

    async def work(settings: "Settings") -> int:
        from retinue.cli.graph_files import in_words, load_to_inspect
        from retinue.cli.render import output
        from retinue.cli.user_module import known_with, load_app
        from retinue.core.graph.errors import InvalidGraph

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
            output.print_lines(f"{file} is valid: {in_words(graph)}.")
            if unset:
                output.print_lines(
                    f"To run it, add {' '.join(f'--param {n}=VALUE' for n in unset)}"
                )
        return 0

    run_command(work)


@app.command()
def graph(
    file: GraphFile,
    driver_backend: DriverBackend = None,
    as_json: Json = False,
    param: Param = None,
) -> None:
    """Draw a graph file as a Mermaid flowchart."""

    async def work(settings: "Settings") -> None:
        from retinue.cli.graph_files import load_to_inspect
        from retinue.cli.render import output
        from retinue.cli.render.mermaid import flowchart

        chart = flowchart(load_to_inspect(settings, file, param, driver_backend)[0])
        if as_json:
            output.print_json({"mermaid": chart})
        else:
            output.print_lines(chart)

    run_command(work)


@app.command()
def schema() -> None:
    """Print the JSON Schema of graph files."""
    from retinue.cli.render import output
    from retinue.core.graph.schema import graph_schema

    output.print_json(graph_schema())
