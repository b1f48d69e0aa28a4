"""`retinue fix`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import (
    App,
    Attempts,
    Backend,
    Check,
    DriverBackend,
    From,
    Harness,
    IncludeUncommitted,
    Install,
    Json,
    MaxTokens,
    MaxUsd,
    NewRunId,
    Patch,
    Remote,
    Review,
    Script,
    run_command,
)
from retinue.cli.stdout import say

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings


app = typer.Typer()


@app.command()
def fix(
    task: Annotated[
        str, typer.Argument(metavar="TASK", help="What to do, in words. With -, standard input.")
    ],
    check: Check = None,
    install: Install = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="PROVIDER/NAME", help="[default: by the keys that are set]"),
    ] = None,
    harness: Harness = None,
    attempts: Attempts = None,
    review: Review = False,
    max_usd: MaxUsd = None,
    max_tokens: MaxTokens = None,
    print_graph: Annotated[
        bool, typer.Option("--print-graph", help="Print the graph, and call no model.")
    ] = False,
    from_run: From = None,
    run_id: NewRunId = None,
    repo: Annotated[
        str | None, typer.Option(metavar="PATH_OR_URL", help="[default: the current folder]")
    ] = None,
    include_uncommitted: IncludeUncommitted = False,
    patch: Patch = None,
    as_json: Json = False,
    app: App = None,
    backend: Backend = None,
    driver_backend: DriverBackend = None,
    script: Script = None,
    remote: Remote = False,
) -> None:
    """Do one task in a repository, with no graph file.

    It finds the project's tests and runs them first. Failing tests must be fixed. If all pass, the
    patch must bring a test that proves it. Your files are not changed.
    """

    async def work(settings: Settings) -> int:
        from retinue.cli.follow import start_and_follow
        from retinue.cli.render import output
        from retinue.cli.render.fix import PlanPrinter
        from retinue.cli.render.live import without_routine_events
        from retinue.cli.starter import as_yaml
        from retinue.core.graph.errors import InvalidGraph
        from retinue.core.graph.rules import parse_graph
        from retinue.jobs.hosting import RunWork
        from retinue.jobs.saved_options import SavedOptions
        from retinue.jobs.ticket.plan import PlanCancelled, Planner, in_terms_of_options
        from retinue.jobs.ticket.request import FixRequest

        request = FixRequest(
            task=_read_task(task),
            check=check,
            install=install,
            model=model,
            harness=harness,
            attempts=attempts,
            review=review,
            max_usd=max_usd,
            max_tokens=max_tokens,
            from_run=from_run,
            repo=repo,
            include_uncommitted=include_uncommitted,
        )
        launch = SavedOptions.of(app, backend, driver_backend, script, patch)
        if remote:
            launch.refuse_for_remote()
        printer = PlanPrinter(to_stderr=as_json or print_graph)
        planner = Planner(
            settings=settings,
            request=request,
            host=None if remote else lambda: launch.options(settings),
            needs_key=not (print_graph or script),
            draft=print_graph,
            observer=printer,
        )
        try:
            with without_routine_events():
                data = await planner.graph(run_id)
            asked = RunWork(parse_graph(data), run_id, from_run)
            if print_graph:
                output.print_json(data) if as_json else say(as_yaml(data).rstrip("\n"))
                return 0
            return await start_and_follow(settings, asked, launch, as_json=as_json, remote=remote)
        except InvalidGraph as error:
            raise in_terms_of_options(error) from None
        except PlanCancelled:
            printer.tell("Cancelled. No model was called.")
            return 130

    run_command(work)


def _read_task(argument: str) -> str:
    from retinue.core.errors import BadInput
    from retinue.core.graph.normalize import MAX_BYTES
    from retinue.core.user_files import decode

    if argument == "-":
        if len(data := sys.stdin.buffer.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise BadInput("the task is over the limit of 1 MiB; put large text in the repository")
        argument = decode(data, "replace")
    return argument.strip()
