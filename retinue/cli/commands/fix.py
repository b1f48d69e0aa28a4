"""The arguments of `retinue fix`."""

from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.commands.run import Patch
from retinue.cli.options import (
    App,
    Backend,
    DriverBackend,
    From,
    IncludeUncommitted,
    Json,
    NewRunId,
    Remote,
    Script,
    run_command,
)

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings

app = typer.Typer()


@app.command()
def fix(
    task: Annotated[
        str, typer.Argument(metavar="TASK", help="What to do, in words. With -, standard input.")
    ],
    check: Annotated[
        str | None,
        typer.Option(metavar="CMD", help="Must pass on the patch. [default: the project's tests]"),
    ] = None,
    install: Annotated[
        str | None, typer.Option(metavar="CMD", help="In place of the detected install commands.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="PROVIDER/NAME", help="[default: by the keys that are set]"),
    ] = None,
    harness: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="opencode, codex, claude-code or grok-build. [default: cli-base]"
        ),
    ] = None,
    attempts: Annotated[
        int | None,
        typer.Option(min=1, max=32, metavar="N", help="Tries to pass the check. [default: 3]"),
    ] = None,
    review: Annotated[
        bool, typer.Option("--review", help="A second agent must approve the change.")
    ] = False,
    max_usd: Annotated[
        float | None, typer.Option(metavar="X", help="The spending cap. [default: 5]")
    ] = None,
    max_tokens: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="A cap in tokens, for a model with no known price."),
    ] = None,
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

    async def work(settings: "Settings") -> int:
        from retinue.cli.fix import Fix
        from retinue.cli.fix_request import FixRequest, read_task
        from retinue.cli.saved_options import SavedOptions

        request = FixRequest(
            task=read_task(task),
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
        command = Fix(settings, request, launch, remote, as_json, print_graph)
        return await command.execute(run_id)

    run_command(work)
