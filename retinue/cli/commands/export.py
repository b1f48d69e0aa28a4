"""The arguments of `retinue patch` and `export`."""

from typing import TYPE_CHECKING

import typer

from retinue.cli.options import Json, Output, RunId, RunOrFile, Worker, run_command

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings

app = typer.Typer()


@app.command()
def patch(
    run: RunOrFile, worker: Worker = None, output: Output = None, as_json: Json = False
) -> None:
    """Print the winner's patch, or another worker's."""

    async def work(settings: "Settings") -> None:
        from retinue.cli.export import export_patch
        from retinue.cli.lookup import open_run_or_batch

        await export_patch(await open_run_or_batch(settings, run), worker, output, as_json)

    run_command(work)


@app.command()
def export(run: RunId, output: Output = None, as_json: Json = False) -> None:
    """Save a run as one file that needs no server."""

    async def work(settings: "Settings") -> None:
        from retinue.cli.export import export_run

        await export_run(settings, run, output, as_json)

    run_command(work)
