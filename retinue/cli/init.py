"""`retinue init`."""

from __future__ import annotations

import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import Json, run_command

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings
    from retinue.repo.detection import Detected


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

    async def work(settings: Settings) -> None:
        from retinue.cli.render import output
        from retinue.cli.starter import write_starter
        from retinue.core.errors import BadInput

        if repo is not None:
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


async def init_for_repo(
    settings: Settings,
    folder: Path,
    repo: str,
    check: str | None,
    install: str | None,
    as_json: bool,
) -> None:
    from ruamel.yaml import YAML

    from retinue.cli.render import output
    from retinue.cli.starter import graph_text, refuse_existing, write_new
    from retinue.core.graph.models.model import Model
    from retinue.core.graph.models.workspace import Workspace
    from retinue.core.graph.rules import parse_graph
    from retinue.core.records.text import one_line
    from retinue.models.defaults import DEFAULT_MODELS, usable_defaults
    from retinue.repo.detection import detect

    target = folder / "graph.yaml"
    refuse_existing([target])
    workspace = Workspace.model_construct(repo=repo)
    found = await detect(workspace, check=check, install=install)
    if found.check is None:
        check, install = _ask(found, install, interactive=sys.stdin.isatty() and not as_json)
        found = await detect(workspace, check=check, install=install)
    assert found.check is not None
    usable = usable_defaults(settings.providers)
    model = usable[0] if usable else Model(provider="openai", default=DEFAULT_MODELS["openai"])
    text = graph_text(found, _seen_from(folder, repo), model)
    parse_graph(YAML(typ="safe").load(text))
    write_new(target, text)
    if as_json:
        return output.print_json({"graph": target, "guesses": found.guesses})
    key = "" if usable else " (no API key is set yet)"
    return output.print_lines(
        f"Wrote {target}, with these guesses:",
        *(f"  {one_line(guess, 400)}" for guess in found.guesses),
        f"  the check: {found.check['command']}",
        f"  protected: {', '.join(found.check.get('protectExisting', ())) or 'nothing'}",
        f"  the model: {model.provider}/{model.default}{key}",
        "Build the environment and run the tests, with no model:",
        f"  {shlex.join(['retinue', 'check', str(target)])}",
        "Then give it a task:",
        f"  {shlex.join(['retinue', 'run', str(target)])} --task TEXT --patch fix.patch",
    )


def _ask(found: Detected, install: str | None, *, interactive: bool) -> tuple[str, str | None]:
    from retinue.cli.render import output
    from retinue.core.errors import BadInput
    from retinue.core.records.text import one_line

    known = "; ".join(one_line(guess, 400) for guess in found.guesses)
    if interactive:
        output.print_lines(f"Found no test command ({known}).")
        check = _answer("The command that runs the tests: ")
        if check and not found.workspace.get("install", {}).get("run"):
            install = _answer("The command that installs what they need, if any: ") or None
        if check:
            return check, install
    raise BadInput(
        f"found no test command ({known}). Give it with --check COMMAND, "
        "and any install command with --install COMMAND"
    )


def _answer(question: str) -> str:
    try:
        return input(question).strip()
    except EOFError:
        return ""


def _seen_from(folder: Path, repo: str) -> str:
    """A relative path in a graph starts at the graph's own folder."""
    from retinue.repo.workspaces.sources import is_path

    if not is_path(repo) or os.path.isabs(repo) or repo.startswith("~"):
        return repo
    path = os.path.relpath(os.path.realpath(repo), os.path.realpath(folder))
    return path if is_path(path) and not path.startswith(("-", "~")) else f"./{path}"
