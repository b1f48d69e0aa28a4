"""`retinue approve`, `deny`, `decide`, `steer` and `cancel`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import Json, RunId, command

if TYPE_CHECKING:
    from retinue.core.payloads.status import Approval
    from retinue.host.config.settings import Settings
    from retinue.journal.view import View


app = typer.Typer()
Call = Annotated[
    str | None, typer.Argument(metavar="[CALL]", help="Not needed when only one call waits.")
]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who decides. [default: user@host]")]


@command(app)
async def approve(
    settings: Settings, run_id: RunId, call: Call = None, by: By = None, as_json: Json = False
) -> int:
    """Let a waiting tool call run.

    `retinue show RUN` prints the whole of its arguments.
    """
    return await decide_call(settings, run_id, call, by, None, as_json)


@command(app)
async def deny(
    settings: Settings,
    run_id: RunId,
    call: Call = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="The agent is told this.")] = "",
    by: By = None,
    as_json: Json = False,
) -> int:
    """Refuse a waiting tool call."""
    return await decide_call(settings, run_id, call, by, reason, as_json)


@command(app)
async def decide(
    settings: Settings,
    run_id: RunId,
    gate: Annotated[str, typer.Argument(metavar="GATE", help="The gate's id.")],
    choice: Annotated[str, typer.Argument(metavar="CHOICE", help="One of its choices.")],
    comment: Annotated[str, typer.Option(metavar="TEXT", help="The next node reads this.")] = "",
    by: By = None,
    as_json: Json = False,
) -> None:
    """Answer a flow's waiting gate.

    `retinue show RUN` prints its question and the changes that it is about.
    """
    from retinue.cli.render import output
    from retinue.core.errors import BadInput
    from retinue.core.graph.errors import quoted
    from retinue.core.payloads.gates import find_gate
    from retinue.runtime.client.lookup import find, opened_run

    run = await find(settings, run_id)
    # A mistake is found from the journal, so reporting it needs no host.
    view = (await opened_run(run)).view
    try:
        waiting = find_gate(view.gates, gate, choice)
    except BadInput as error:
        earlier = [row.decision for row in view.ledger if row.decision and row.to == gate]
        if earlier and all(each.gate != gate for each in view.gates):
            last = f"{earlier[-1].by} chose {quoted(earlier[-1].choice)}"
            raise BadInput(f"the gate {quoted(gate)} was already decided: {last}") from None
        raise BadInput(f'the run "{run.id}" has ended') if view.ended else error from None
    await run.decide(gate, choice, comment=comment, by=by, visit=waiting.visit)
    if as_json:
        decided = {"gate": gate, "visit": waiting.visit, "choice": choice, "patch": waiting.patch}
        output.print_json({"runId": run.id, **decided})
    else:
        output.print_lines(f"Chose {choice} at the gate {gate} ({waiting.changes.headline()}).")


@command(app)
async def steer(
    settings: Settings,
    run_id: RunId,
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
    from retinue.cli.render import output
    from retinue.runtime.client.lookup import find

    run = await find(settings, run_id)
    await run.steer(text, worker=worker, interrupt=interrupt)
    if as_json:
        output.print_json({"runId": run.id, "steered": True})
    elif worker:
        output.print_lines("The worker will read it before it finishes.")
    else:
        output.print_lines("The lead will read it at its next turn.")


@command(app)
async def cancel(settings: Settings, run_id: RunId, as_json: Json = False) -> None:
    """Stop a run, a batch, a bot or one of its issues. Its sandboxes are deleted."""
    from retinue.cli.render import output
    from retinue.runtime.client.bots import open_bot
    from retinue.runtime.client.lookup import find_run_or_batch

    bot = await open_bot(settings, run_id)
    run = bot or await find_run_or_batch(settings, run_id)
    if running := await run.is_open():
        await run.cancel()
    if as_json:
        output.print_json({"runId": run.id, "requested": running})
    elif running:
        output.print_lines(
            f"Asked {run.id} to stop. Its host ends the workers and deletes their sandboxes.",
            "If it has no host, that waits for `retinue resume` or "
            f"`retinue {'bot' if bot else 'worker'}`.",
        )
    else:
        output.print_lines(f"{run.id} has already ended.")


async def decide_call(
    settings: Settings,
    run_id: str,
    call_id: str | None,
    by: str | None,
    denial: str | None,
    as_json: bool,
) -> int:
    """Approve a call or, given the reason for a `denial`, deny it."""
    from retinue.cli.render import output
    from retinue.cli.render.run import print_approval
    from retinue.journal.reports.runs import in_full
    from retinue.runtime.client.lookup import find, opened_run

    run = await find(settings, run_id)
    opened = await opened_run(run)
    view = opened.view
    approval = await in_full(_meant(view, call_id), opened.blobs)
    if not as_json:
        print_approval(approval, view)
    if denial is not None:
        await run.deny(approval.call_id, denial, by=by)
    elif call_id or as_json or _confirmed():
        await run.approve(approval.call_id, by=by)
    else:
        output.print_lines("Not decided. The call still waits.")
        return 1
    if as_json:
        output.print_json({"runId": run.id, **approval.model_dump(), "approved": denial is None})
    else:
        output.print_lines(f"{'Approved' if denial is None else 'Denied'} {approval.call_id}.")
    return 0


def _confirmed() -> bool:
    """The call that is pending now may not be the one that the user saw earlier."""
    try:
        return not sys.stdin.isatty() or typer.confirm("Approve?", err=True)
    except typer.Abort:
        return False


def _meant(view: View, call_id: str | None) -> Approval:
    from retinue.core.errors import BadInput
    from retinue.core.graph.errors import nearest, quoted

    waiting = {approval.call_id: approval for approval in view.approvals}
    if call_id in waiting or (call_id is None and len(waiting) == 1):
        return waiting[call_id or next(iter(waiting))]
    for approval_result in view.approval_results:
        if approval_result.call_id == call_id:
            how = "approved" if approval_result.approved else "denied"
            raise BadInput(
                f"the call {call_id} was already {how} by {approval_result.by or 'someone'}"
            )
    calls = "".join(
        f"\n  {each.call_id}  {view.short(each.worker_id)}  {each.tool}"
        for each in waiting.values()
    )
    if call_id is None and waiting:
        raise BadInput(f"{len(waiting)} calls wait for approval; name one:{calls}")
    named = "" if call_id is None else f" {quoted(call_id)}"
    raise BadInput(
        f"no call{named} waits for approval in the run {quoted(view.run_id)}"
        + (", which has ended." if view.ended else f".{nearest(call_id or '', waiting)}")
        + (calls and f" These do:{calls}")
    )
