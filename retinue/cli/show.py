"""`retinue show`, `watch` and `logs`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import Json, JsonLines, RunId, RunOrFile, Worker, command

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings


app = typer.Typer()


@command(app)
async def show(settings: Settings, run: RunOrFile, as_json: Json = False) -> None:
    """Print a result or a state, and what to do next.

    RUN may also be a batch, BATCH.ITEM, a bot or one of its issues.
    """
    from retinue.cli.render.as_json import json_of
    from retinue.cli.render.bot import print_bot
    from retinue.cli.render.output import print_json
    from retinue.cli.render.result import print_report
    from retinue.host.config.home import Home
    from retinue.runtime.client.bots import open_bot
    from retinue.runtime.client.reports import open_report

    if bot := await open_bot(settings, run):
        await print_bot(bot, Home(settings), as_json)
        return
    report, link = await open_report(settings, run, None)
    if as_json:
        print_json(json_of(report, run, link))
    else:
        print_report(report, link)


@command(app)
async def watch(settings: Settings, run: RunId, as_json: JsonLines = False) -> int:
    """Follow a run to its end.

    Ctrl-C ends only the watching. The exit status is the run's.
    """
    from retinue.cli.render.batch import watch_batch
    from retinue.cli.render.run import watch_run
    from retinue.runtime.client.batch_handle import Batch
    from retinue.runtime.client.lookup import find_run_or_batch

    if isinstance(found := await find_run_or_batch(settings, run), Batch):
        return await watch_batch(settings, found, as_json)
    return await watch_run(settings, found, as_json)


@command(app)
async def logs(
    settings: Settings,
    run: RunOrFile,
    worker: Worker = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Follow until it ends.")] = False,
    as_json: JsonLines = False,
) -> None:
    """Print an agent's transcript, or every agent's."""
    from retinue.cli.render.run import print_logs
    from retinue.runtime.client.lookup import open_named

    await print_logs(await open_named(settings, run), worker, follow, as_json)
