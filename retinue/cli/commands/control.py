"""The arguments of `retinue approve`, `deny`, `decide`, `steer` and `cancel`."""

from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import Json, RunId, run_command

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings

app = typer.Typer()
Call = Annotated[
    str | None, typer.Argument(metavar="[CALL]", help="Not needed when only one call waits.")
]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who decides. [default: user@host]")]


@app.command()
def approve(run: RunId, call: Call = None, by: By = None, as_json: Json = False) -> None:
    """Let a waiting tool call run.

    `retinue show RUN` prints the whole of its arguments.
    """

    async def work(settings: "Settings") -> int:
        from retinue.cli.control import decide_call

        return await decide_call(settings, run, call, by, None, as_json)

    run_command(work)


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
        from retinue.cli.control import decide_call

        return await decide_call(settings, run, call, by, reason, as_json)

    run_command(work)


@app.command()
def decide(
    run: RunId,
    gate: Annotated[str, typer.Argument(metavar="GATE", help="The gate's id.")],
    choice: Annotated[str, typer.Argument(metavar="CHOICE", help="One of its choices.")],
    comment: Annotated[str, typer.Option(metavar="TEXT", help="The next node reads this.")] = "",
    by: By = None,
    as_json: Json = False,
) -> None:
    """Answer a flow's waiting gate.

    `retinue show RUN` prints its question and the changes that it is about.
    """

    async def work(settings: "Settings") -> None:
        from retinue.cli.decide import decide_gate

        await decide_gate(settings, run, gate, choice, comment, by, as_json)

    run_command(work)


@app.command()
def steer(
    run: RunId,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What to say.")],
    worker: Annotated[
        str | None,
        typer.Option(
            "--worker", metavar="WORKER", help="Tell this worker, such as s0, and not the lead."
        ),
    ] = None,
    interrupt: Annotated[
        bool,
        typer.Option(
            "--interrupt", help="Stop the worker's agent CLI, and resume it with the message."
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Send a message to the lead, or to one worker."""

    async def work(settings: "Settings") -> None:
        from retinue.cli.control import steer_run

        await steer_run(settings, run, text, worker, interrupt, as_json)

    run_command(work)


@app.command()
def cancel(run: RunId, as_json: Json = False) -> None:
    """Stop a run and delete its sandboxes."""

    async def work(settings: "Settings") -> None:
        from retinue.cli.control import cancel_run

        await cancel_run(settings, run, as_json)

    run_command(work)
