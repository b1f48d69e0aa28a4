"""The list of commands."""

from typing import Annotated

import typer

from retinue.cli import (
    apply,
    batch,
    batch_changes,
    bot,
    check,
    control,
    doctor,
    evaluate,
    export,
    fix,
    gc,
    graph,
    init,
    ls,
    report,
    retry,
    run,
    server,
    show,
    ui,
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("retinue"))
        raise typer.Exit


@app.callback()
def retinue(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run teams of AI agents as durable Temporal workflows.

    Exit status: 0 a winner or success, 1 no winner, 2 bad input or settings, 3 infrastructure.
    """


for group in (
    fix,
    run,
    batch,
    bot,
    apply,
    retry,
    batch_changes,
    evaluate,
    check,
    ls,
    show,
    report,
    ui,
    export,
    control,
    init,
    graph,
    gc,
    doctor,
    server,
):
    app.add_typer(group.app)
