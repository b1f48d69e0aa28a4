"""`retinue report`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from retinue.cli.options import Output, RunOrFile, run_command
from retinue.cli.stdout import stdout

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings
    from retinue.journal.entries import Entry
    from retinue.journal.reports.batches import BatchReport
    from retinue.journal.reports.runs import RunReport
    from retinue.runtime.client.lookup import OpenedBatch, OpenedRun


app = typer.Typer()


_SHORTEST_TOKEN = 16  # a shorter value of a variable such as AUTH_MODE is an ordinary word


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

    async def work(settings: Settings) -> None:
        await write_report(settings, run, form, output)

    run_command(work)


async def write_report(
    settings: Settings, name: str, form: str | None, output: Path | None
) -> None:
    from retinue.cli.export import replacing
    from retinue.cli.render.output import print_lines, size
    from retinue.core.graph.tokens import tokens_in
    from retinue.core.redaction import protect
    from retinue.journal.reports.html import ROOM, html_of
    from retinue.journal.reports.markdown import markdown_of
    from retinue.runtime.client.lookup import open_run_or_batch

    as_html = (
        form == "html" if form else bool(output and output.suffix.lower() in (".html", ".htm"))
    )
    for token in tokens_in(os.environ).values():  # a report is often published
        if len(token) >= _SHORTEST_TOKEN:
            protect(token)
    report = await _read(await open_run_or_batch(settings, name), ROOM if as_html else 0)
    content = (html_of(report, name) if as_html else markdown_of(report)).encode()
    if output is None:
        stdout().buffer.write(content)
        return
    with replacing(output) as file:
        file.write(content)
    if output.is_file():  # and not a pipe, which may be stdout itself
        print_lines(f"Wrote {output} ({size(len(content))}).")


async def _read(opened: OpenedRun | OpenedBatch, room: int) -> RunReport | BatchReport:
    from retinue.journal.reports.batches import read_batch
    from retinue.journal.reports.runs import read_run
    from retinue.runtime.client.lookup import OpenedRun

    if isinstance(opened, OpenedRun):
        return await read_run(opened.view, opened.journal, opened.blobs, room)

    async def journal_of(run_id: str) -> list[Entry]:
        return (await opened.run(run_id)).journal

    return await read_batch(opened.view, journal_of, opened.blobs, room)
