"""What a flow, or the nested flow of a map's item, delivers once nothing is left to run."""

from dataclasses import dataclass
from typing import Any

from retinue.core.graph.errors import quoted
from retinue.core.payloads.flow import FlowFailure, FlowScope, FlowState, Report
from retinue.core.records.text import one_line
from retinue.workflows.flow import revisions
from retinue.workflows.flow.results import result_of
from retinue.workflows.flow.routing import describe


@dataclass(frozen=True)
class FlowOutput:
    """The combined results of a flow's nodes."""

    reports: tuple[Report, ...]  # in the order of the flow
    results: dict[str, Any]  # by node id
    heads: tuple[str, ...]
    warnings: tuple[str, ...]


def output_of(state: FlowState, scope: FlowScope) -> FlowOutput | FlowFailure:
    if scope.failure:
        return scope.failure
    reports, left_out = _in_order(scope.outputs), _in_order(scope.left_out)
    waiting = _in_order([report for queue in scope.arrivals.values() for report in queue])
    if not reports:
        if left_out:
            last = left_out[-1]
            return FlowFailure(
                reason="no-result-selected", detail=describe(last), failure=last.failure
            )
        detail = _still_waiting(waiting[0]) if waiting else "no node gave an output"
        return FlowFailure(reason="unrouted", detail=detail)
    heads = revisions.combine(state, (head for report in reports for head in report.heads))
    outdated = {
        report.node
        for report in ({**scope.latest} | {each.node: each for each in reports}).values()
        if revisions.is_outdated(state, report, heads)
    }
    warnings = [
        *(f"left out of the output, with its changes: {describe(each)}" for each in left_out),
        *(f"left out of the output, with its changes: {_still_waiting(each)}" for each in waiting),
        *(
            f"{quoted(name)} saw a different patch from the final one, so its result is not in "
            "the output. To have the final patch reviewed, put the review last, after any join"
            for name in sorted(outdated)
        ),
    ]
    results = {each.node: result_of(each.reply) for each in reports if each.node not in outdated}
    return FlowOutput(reports, results, heads, tuple(one_line(each, 400) for each in warnings))


def _in_order(reports: list[Report]) -> tuple[Report, ...]:
    return tuple(sorted(reports, key=lambda report: report.order))


def _still_waiting(report: Report) -> str:
    return f"{quoted(report.node)} reached its join, but another member of the join never did"
