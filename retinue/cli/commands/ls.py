"""The arguments of `retinue ls`."""

from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import Json, run_command

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings

app = typer.Typer()


@app.command()
def ls(
    where: Annotated[
        str | None, typer.Option(metavar="QUERY", help="Such as \"RetinueResult = 'winner'\".")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="List at most N runs.")] = 50,
    as_json: Json = False,
) -> None:
    """List runs: the open ones, then the latest."""

    async def work(settings: "Settings") -> None:
        from retinue.cli.ls import list_runs

        await list_runs(settings, where, limit, as_json)

    run_command(work)
