"""`retinue decide`."""

from retinue.cli.lookup import find, read
from retinue.cli.render import output
from retinue.core.errors import BadInput
from retinue.core.graph.errors import quoted
from retinue.core.payloads.gates import find_gate
from retinue.host.config.settings import Settings


async def decide_gate(
    settings: Settings,
    run_id: str,
    gate: str,
    choice: str,
    comment: str,
    by: str | None,
    as_json: bool,
) -> None:
    """A mistake is found from the journal, so reporting it needs no host."""
    run, temporal = await find(settings, run_id)
    view = (await read(settings, run, temporal)).view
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
