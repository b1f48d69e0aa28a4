"""`retinue fix`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import (
    App,
    Backend,
    Detach,
    DriverBackend,
    From,
    Json,
    MaxTokens,
    MaxUsd,
    NewRunId,
    Patch,
    Remote,
    Script,
    command,
)
from retinue.cli.stdout import say
from retinue.cli.ticket_options import Ticket, with_ticket_options

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings


app = typer.Typer()


@command(app)
@with_ticket_options
async def fix(
    settings: Settings,
    task: Annotated[
        str, typer.Argument(metavar="TASK", help="What to do, in words. With -, standard input.")
    ],
    ticket: Ticket,
    max_usd: MaxUsd = None,
    max_tokens: MaxTokens = None,
    print_graph: Annotated[
        bool, typer.Option("--print-graph", help="Print the graph, and call no model.")
    ] = False,
    from_run: From = None,
    run_id: NewRunId = None,
    patch: Patch = None,
    as_json: Json = False,
    app: App = None,
    backend: Backend = None,
    driver_backend: DriverBackend = None,
    script: Script = None,
    remote: Remote = False,
    detach: Detach = False,
) -> int:
    """Do one task in a repository, with no graph file.

    It finds the project's tests and runs them first. The patch may break none of them, and a
    reviewer must find that it does the task. Your files are not changed.
    """
    from retinue.cli.follow import start_and_follow
    from retinue.cli.render import output
    from retinue.cli.render.fix import PlanPrinter, planning
    from retinue.cli.starter import as_yaml
    from retinue.core.graph.rules import parse_graph
    from retinue.jobs.hosting import RunWork
    from retinue.jobs.saved_options import SavedOptions
    from retinue.jobs.ticket.options import TicketOptions
    from retinue.jobs.ticket.plan import Planner

    options = TicketOptions.of(**ticket, max_usd=max_usd, max_tokens=max_tokens)
    saved = SavedOptions.of(app, backend, driver_backend, script, patch)
    if remote:
        saved.refuse_for_remote()
    planner = Planner(
        settings=settings,
        options=options,
        host=None if remote else lambda: saved.options(settings),
        needs_key=not (print_graph or script),
        draft=print_graph,
        observer=PlanPrinter(to_stderr=as_json or print_graph),
    )
    with planning():
        plan = await planner.for_run(_read_task(task), run_id, from_run, typed=task != "-")
        asked = RunWork(parse_graph(plan.graph), run_id, from_run, plan.origin)
    if print_graph:
        output.print_json(plan.graph) if as_json else say(as_yaml(plan.graph).rstrip("\n"))
        return 0
    return await start_and_follow(settings, asked, saved, as_json=as_json, remote=remote)


def _read_task(argument: str) -> str:
    from retinue.core.errors import BadInput
    from retinue.core.graph.normalize import MAX_BYTES
    from retinue.core.user_files import decode

    if argument == "-":
        if len(data := sys.stdin.buffer.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise BadInput("the task is over the limit of 1 MiB; put large text in the repository")
        argument = decode(data, "replace")
    return argument.strip()
