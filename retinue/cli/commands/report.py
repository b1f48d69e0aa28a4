"""The arguments of `retinue report`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from retinue.cli.options import Output, RunOrFile, run_command

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings

app = typer.Typer()


@app.command()
def report(
    run: RunOrFile,
    form: Annotated[
        Literal["md", "html"] | None,
        typer.Option("--format", help="Default: html if --output ends in .html, otherwise md."),
    ] = None,
    output: Output = None,
) -> None:
    """Write up a run or a batch for review.

    Markdown fits a pull request's body. HTML is one file with every diff, check and transcript.
    """

    async def work(settings: "Settings") -> None:
        from retinue.cli.report import write_report

        await write_report(settings, run, form, output)

    run_command(work)
