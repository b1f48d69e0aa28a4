"""The arguments of `retinue show`, `watch` and `logs`."""

from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import Json, JsonLines, RunId, RunOrFile, Worker, run_command

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings

app = typer.Typer()


@app.command()
def show(run: RunOrFile, as_json: Json = False) -> None:
    """Print a run's outcome and ledger, or its state."""

    async def work(settings: "Settings") -> None:
        from retinue.cli.batch_view import show_batch
        from retinue.cli.lookup import OpenedBatch, open_run_or_batch
        from retinue.cli.show import show_run

        if isinstance(opened := await open_run_or_batch(settings, run), OpenedBatch):
            return show_batch(opened.view, opened.link, as_json)
        return await show_run(opened, as_json)

    run_command(work)


@app.command()
def watch(run: RunId, as_json: JsonLines = False) -> None:
    """Follow a run to its end.

    Ctrl-C ends only the watching. The exit status is the run's.
    """

    async def work(settings: "Settings") -> int:
        from retinue.cli.batch_view import watch_batch
        from retinue.cli.lookup import find_batch
        from retinue.cli.show import watch_run

        if batch := await find_batch(settings, run):
            return await watch_batch(batch, as_json)
        return await watch_run(settings, run, as_json)

    run_command(work)


@app.command()
def logs(
    run: RunOrFile,
    worker: Worker = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Follow until it ends.")] = False,
    as_json: JsonLines = False,
) -> None:
    """Print an agent's transcript, or every agent's."""

    async def work(settings: "Settings") -> None:
        from retinue.cli.lookup import open_named
        from retinue.cli.show import print_logs

        await print_logs(await open_named(settings, run), worker, follow, as_json)

    run_command(work)
