"""The commands that read a run or speak to it. None of them hosts anything."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.command import Json, carry_out

if TYPE_CHECKING:
    from retinue.runtime.settings import Settings

app = typer.Typer()

RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id.")]
RunOrFile = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or an exported file.")]
Worker = Annotated[str | None, typer.Argument(metavar="[WORKER]", help="s0, lead or a full id.")]
Call = Annotated[
    str | None, typer.Argument(metavar="[CALL]", help="Not needed when only one call waits.")
]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who decides. [default: user@host]")]
Output = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write here.")]
JsonLines = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]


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
        from retinue.cli.listing import list_runs

        await list_runs(settings, where, limit, as_json)

    carry_out(work)


@app.command()
def show(run: RunOrFile, as_json: Json = False) -> None:
    """Print a run's outcome and ledger, or its state."""

    async def work(settings: "Settings") -> None:
        from retinue.cli import opening, telling

        await telling.show(await opening.open_named(settings, run), as_json)

    carry_out(work)


@app.command()
def watch(run: RunId, as_json: JsonLines = False) -> None:
    """Follow a run to its end.

    Ctrl-C ends only the watching. The exit status is the run's.
    """

    async def work(settings: "Settings") -> int:
        from retinue.cli import telling

        return await telling.watch(settings, run, as_json)

    carry_out(work)


@app.command()
def logs(
    run: RunOrFile,
    worker: Worker = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
    as_json: JsonLines = False,
) -> None:
    """Print an agent's transcript, or every agent's."""

    async def work(settings: "Settings") -> None:
        from retinue.cli import opening, telling

        await telling.logs(await opening.open_named(settings, run), worker, follow, as_json)

    carry_out(work)


@app.command()
def patch(
    run: RunOrFile, worker: Worker = None, output: Output = None, as_json: Json = False
) -> None:
    """Print the winner's patch, or another worker's."""

    async def work(settings: "Settings") -> None:
        from retinue.cli import opening, saving

        await saving.patch(await opening.open_named(settings, run), worker, output, as_json)

    carry_out(work)


@app.command()
def export(run: RunId, output: Output = None, as_json: Json = False) -> None:
    """Save a run as one file that needs no server."""

    async def work(settings: "Settings") -> None:
        from retinue.cli import saving

        await saving.export(settings, run, output, as_json)

    carry_out(work)


@app.command()
def approve(run: RunId, call: Call = None, by: By = None, as_json: Json = False) -> None:
    """Let a waiting tool call run.

    `retinue show RUN` prints the whole of its arguments.
    """

    async def work(settings: "Settings") -> int:
        from retinue.cli import speaking

        return await speaking.decide(settings, run, call, by, None, as_json)

    carry_out(work)


@app.command()
def deny(
    run: RunId,
    call: Call = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="The agent is told this.")] = "",
    by: By = None,
    as_json: Json = False,
) -> None:
    """Refuse a waiting tool call."""

    async def work(settings: "Settings") -> int:
        from retinue.cli import speaking

        return await speaking.decide(settings, run, call, by, reason, as_json)

    carry_out(work)


@app.command()
def steer(
    run: RunId,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What to tell the lead.")],
    as_json: Json = False,
) -> None:
    """Send a message for the lead's next turn."""

    async def work(settings: "Settings") -> None:
        from retinue.cli import speaking

        await speaking.steer(settings, run, text, as_json)

    carry_out(work)


@app.command()
def cancel(run: RunId, as_json: Json = False) -> None:
    """Stop a run and delete its sandboxes."""

    async def work(settings: "Settings") -> None:
        from retinue.cli import speaking

        await speaking.cancel(settings, run, as_json)

    carry_out(work)
