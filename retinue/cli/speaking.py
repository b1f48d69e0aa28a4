"""`retinue approve`, `deny`, `steer` and `cancel`."""

import sys

import typer

from retinue.cli import report, telling
from retinue.cli.opening import find, is_open, read
from retinue.errors import BadInput
from retinue.graph.faults import nearest, quoted
from retinue.graph.status import Approval
from retinue.runtime.journal.view import View
from retinue.runtime.settings import Settings


async def decide(
    settings: Settings,
    run_id: str,
    call_id: str | None,
    by: str | None,
    denial: str | None,
    as_json: bool,
) -> int:
    """Approve a call or, given the reason for a `denial`, deny it."""
    run, temporal = await find(settings, run_id)
    opened = await read(settings, run, temporal)
    view = opened.view
    approval = await telling.in_full(_meant(view, call_id), opened)
    if not as_json:
        telling.print_approval(approval, view)
    if denial is not None:
        await run.deny(approval.call_id, denial, by=by)
    elif call_id or as_json or _confirmed():
        await run.approve(approval.call_id, by=by)
    else:
        report.print_lines("Not decided. The call still waits.")
        return 1
    if as_json:
        report.print_json({"runId": run.id, **approval.model_dump(), "approved": denial is None})
    else:
        report.print_lines(f"{'Approved' if denial is None else 'Denied'} {approval.call_id}.")
    return 0


def _confirmed() -> bool:
    """The one call that waits now need not be the one that the person saw earlier."""
    try:
        return not sys.stdin.isatty() or typer.confirm("Approve?", err=True)
    except typer.Abort:
        return False


def _meant(view: View, call_id: str | None) -> Approval:
    waiting = {approval.call_id: approval for approval in view.approvals}
    if call_id in waiting or (call_id is None and len(waiting) == 1):
        return waiting[call_id or next(iter(waiting))]
    for ruling in view.rulings:
        if ruling.call_id == call_id:
            how = "approved" if ruling.approved else "denied"
            raise BadInput(f"the call {call_id} was already {how} by {ruling.by or 'someone'}")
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


async def steer(settings: Settings, run_id: str, text: str, as_json: bool) -> None:
    run, _ = await find(settings, run_id)
    await run.steer(text)
    if as_json:
        report.print_json({"runId": run.id, "steered": True})
    else:
        report.print_lines("The lead will hear it at its next turn.")


async def cancel(settings: Settings, run_id: str, as_json: bool) -> None:
    run, temporal = await find(settings, run_id)
    if running := await is_open(run.id, temporal):
        await run.cancel()
    if as_json:
        report.print_json({"runId": run.id, "requested": running})
    elif running:
        report.print_lines(
            f"Asked {run.id} to stop. Its host ends the workers and deletes their sandboxes.",
            "If it has no host, that waits for `retinue resume` or `retinue worker`.",
        )
    else:
        report.print_lines(f"{run.id} has already ended.")
