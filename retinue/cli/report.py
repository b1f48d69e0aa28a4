"""`retinue report`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from retinue.cli.options import Output, RunOrFile, command
from retinue.cli.stdout import stdout

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings


app = typer.Typer()


@command(app)
async def report(
    settings: Settings,
    name: RunOrFile,
    form: Annotated[
        Literal["md", "html"] | None,
        typer.Option("--format", help="Default: html if --output ends in .html, otherwise md."),
    ] = None,
    output: Output = None,
) -> None:
    """Write up a run, a batch or BATCH.ITEM.

    Markdown fits a pull request's body. HTML is one file with every diff, check and transcript.
    """
    from retinue.cli.export import replacing
    from retinue.cli.render.output import print_lines, size
    from retinue.core.graph.tokens import protect_variables
    from retinue.journal.reports.html import ROOM, html_of
    from retinue.journal.reports.markdown import markdown_of
    from retinue.runtime.client.reports import open_report

    as_html = (
        form == "html" if form else bool(output and output.suffix.lower() in (".html", ".htm"))
    )
    protect_variables(os.environ)  # a report is often published
    opened, _ = await open_report(settings, name, ROOM if as_html else 0)
    content = (html_of(opened) if as_html else markdown_of(opened)).encode()
    if output is None:
        stdout().buffer.write(content)
        return
    with replacing(output) as file:
        file.write(content)
    if output.is_file():  # and not a pipe, which may be stdout itself
        print_lines(f"Wrote {output} ({size(len(content))}).")
