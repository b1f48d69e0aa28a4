"""`retinue approve`, `deny`, `steer` and `cancel`."""

import sys

import typer

from retinue.cli.lookup import find, find_batch, is_open, read
from retinue.cli.render import output
from retinue.cli.show import in_full, print_approval
from retinue.core.errors import BadInput
from retinue.core.graph.errors import nearest, quoted
from retinue.core.payloads.status import Approval
from retinue.host.config.settings import Settings
from retinue.journal.view import View


async def decide_call(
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
    approval = await in_full(_meant(view, call_id), opened)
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


async def steer_run(
    settings: Settings, run_id: str, text: str, worker: str | None, interrupt: bool, as_json: bool
) -> None:
    run, _ = await find(settings, run_id)
    await run.steer(text, worker=worker, interrupt=interrupt)
    if as_json:
        output.print_json({"runId": run.id, "steered": True})
    elif worker:
        output.print_lines("The worker will read it before it finishes.")
    else:
        output.print_lines("The lead will read it at its next turn.")


async def cancel_run(settings: Settings, run_id: str, as_json: bool) -> None:
    batch = await find_batch(settings, run_id)
    run, temporal = (batch, batch.temporal) if batch else await find(settings, run_id)
    if running := await is_open(run.id, temporal):
        await run.cancel()
    if as_json:
        output.print_json({"runId": run.id, "requested": running})
    elif running:
        output.print_lines(
            f"Asked {run.id} to stop. Its host ends the workers and deletes their sandboxes.",
            "If it has no host, that waits for `retinue resume` or `retinue worker`.",
        )
    else:
        output.print_lines(f"{run.id} has already ended.")
