"""The rules of a map: which list it runs over, how an item ended, and whether its join runs."""

from typing import get_args

from retinue.core.graph.errors import quoted
from retinue.core.graph.models.graph import MapEdge
from retinue.core.payloads.flow import FlowFailure, FlowScope, ItemResult, MapState, Report
from retinue.core.records.failure import AgentEnding
from retinue.core.records.text import cut
from retinue.workflows.flow.outputs import FlowOutput
from retinue.workflows.flow.results import MISSING, result_of, select, to_json
from retinue.workflows.flow.routing import describe

_ALL_RESULTS = 400_000  # bytes that the join is given, shared equally among the items


def items_in(edge: MapEdge, source: Report) -> list[str] | FlowFailure:
    """Each element of the list, as JSON."""
    value = select(result_of(source.reply), edge.pointer)
    if isinstance(value, list) and len(value) <= edge.max_items:
        return [to_json(item) for item in value]
    if isinstance(value, list):
        problem = f"has {len(value)} items, over its maxItems of {edge.max_items}"
    else:
        problem = f"finds {'nothing' if value is MISSING else 'no list'} at {quoted(edge.pointer)}"
    return FlowFailure(reason="unrouted", detail=f"{edge.id} {problem}, after {describe(source)}")


def item_result(
    edge: MapEdge, state: MapState, scope: FlowScope, output: FlowOutput | FlowFailure
) -> ItemResult:
    assert scope.index is not None
    room = _ALL_RESULTS // len(state.items)
    result = {"index": scope.index, "item": state.items[scope.index]}
    if isinstance(output, FlowFailure):
        outcomes = {"budget-exhausted": "refused", "all-children-down": "down"}
        outcomes |= {ending: ending for ending in get_args(AgentEnding)}
        result |= {
            "outcome": outcomes.get(output.reason, "invalid"),
            "reason": cut(output.detail, room),
        }
    elif edge.to and not output.reports[-1].reply.strip():
        result |= {"outcome": "empty", "reason": "its reply is empty"}
    else:
        reply = output.reports[-1].reply if edge.to else to_json({"deliverable": output.results})
        result |= {"outcome": "delivered", "reply": cut(reply, room), "heads": output.heads}
        result["after_writer"] = any(report.after_writer for report in output.reports)
    return ItemResult.model_validate(result)


def refusal_of(edge: MapEdge, state: MapState) -> FlowFailure | None:
    """Under all-or-refuse, the first item that failed stops the map."""
    failed = [result for result in state.results if result.outcome != "delivered"]
    if not failed or edge.on_item_failure == "settled-subset":
        return None
    first = min(failed, key=lambda result: result.index)
    if first.outcome == "needs-input" or first.outcome == "gave-up":
        return FlowFailure(reason=first.outcome, detail=first.reason or "")
    return FlowFailure(
        reason="budget-exhausted" if first.outcome == "refused" else "all-children-down",
        detail=f"item {first.index} of {edge.id} failed, so its join did not run: {first.reason}",
    )
