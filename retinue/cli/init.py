"""`retinue init`."""

from __future__ import annotations

import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import Json, command
from retinue.cli.ticket_options import Ticket, flags_in, with_ticket_options

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings
    from retinue.jobs.ticket.options import NoTestCommand, TicketOptions


app = typer.Typer()

_TASK = "Change the code so that the failing tests pass."
_HEADER = """\
# The graph that `retinue fix` runs, for you to edit.
# `retinue check graph.yaml` builds the environment and runs the check, with no model.
# `retinue run graph.yaml --task TEXT` does a task, and `retinue batch graph.yaml ITEMS` many.
"""


@command(app)
@with_ticket_options
async def init(
    settings: Settings,
    ticket: Ticket,
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Made if absent.")] = Path(),
    as_json: Json = False,
) -> None:
    """Write a starter graph.

    With --repo, it writes the graph that `retinue fix` runs.
    """
    from retinue.cli.render import output
    from retinue.cli.starter import write_starter
    from retinue.core.errors import BadInput

    if ticket["repo"] is not None:
        return await init_for_repo(settings, folder, ticket, as_json)
    if flags := flags_in(ticket):
        raise BadInput(f"{', '.join(flags)} needs --repo, such as --repo .")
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


async def init_for_repo(settings: Settings, folder: Path, ticket: Ticket, as_json: bool) -> None:
    from retinue.cli.render import output
    from retinue.cli.render.fix import planning, setup_lines
    from retinue.cli.starter import as_yaml, refuse_existing, write_new
    from retinue.core.graph.rules import parse_graph
    from retinue.jobs.ticket.options import NoTestCommand, TicketOptions
    from retinue.models.defaults import usable_defaults

    target, options = folder / "graph.yaml", TicketOptions.of(**ticket)
    refuse_existing([target])
    model = options.coder_model(settings, needs_key=False)
    try:
        job, found = await options.new_job(_TASK, model)
    except NoTestCommand as missing:
        if as_json or not sys.stdin.isatty():
            raise
        job, found = await _ask(missing, options).new_job(_TASK, model)
    workspace = job.workspace | {"repo": _seen_from(folder, ticket["repo"])}
    graph = job.graph() | {"workspace": workspace}
    with planning():
        parse_graph(graph)
    write_new(target, _HEADER + as_yaml(graph))
    if as_json:
        return output.print_json(
            {"graph": target, "guesses": found.guesses, "leftOut": found.left_out}
        )
    has_key = options.model or usable_defaults(settings.providers)
    return output.print_lines(
        f"Wrote {target}, with these guesses:",
        *setup_lines(job, found.guesses, found.left_out),
        *([] if has_key else ["No API key is set yet."]),
        "Build the environment and run the tests, with no model:",
        f"  {shlex.join(['retinue', 'check', str(target)])}",
        "Then give it a task:",
        f"  {shlex.join(['retinue', 'run', str(target)])} --task TEXT --patch fix.patch",
    )


def _ask(missing: NoTestCommand, options: TicketOptions) -> TicketOptions:
    from dataclasses import replace

    from retinue.cli.render import output

    output.print_lines(f"Found no test command ({missing.known}).")
    if not (check := _answer("The command that runs the tests: ")):
        raise missing
    install = options.install
    if not missing.found.workspace.get("install", {}).get("run"):
        install = _answer("The command that installs what they need, if any: ") or None
    return replace(options, check=check, install=install)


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
