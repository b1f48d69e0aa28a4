"""Choosing the edge that follows each ending of a node or a gate.

The result never depends on which of two parallel nodes ends first. Each visit has an `order` that
comes from the graph alone, and the router acts as if the visits had ended in that order: an ending
is routed at once, unless an earlier visit that is still open could change the choice of its edge.
"""

from bisect import insort
from collections.abc import Container

from retinue.core.graph.errors import quoted
from retinue.core.graph.models.routing import Finish, Route, Stop
from retinue.core.payloads.flow import (
    FlowFailure,
    FlowScope,
    FlowState,
    NodeInput,
    Order,
    Report,
    Visit,
)
from retinue.core.records.failure import Failure, stored_failure
from retinue.core.records.outcome import LedgerRow, MapPhase, Reason, StopEdge
from retinue.core.records.text import MAX_REASON_BYTES, cut, json_size
from retinue.workflows.flow import revisions
from retinue.workflows.flow.results import matches
from retinue.workflows.flow.topology import NumberedRoute, Topology

_ROW_BYTES = 400  # beside its texts


def new_row(scope: FlowScope, edge: str, source: str, target: str, traversal: int) -> LedgerRow:
    phase = None if scope.index is None else MapPhase(phase="item", index=scope.index)
    row = {"edge": edge, "from": source, "to": target, "traversal": traversal, "map": phase}
    return LedgerRow.model_validate(row | {"outcome": "delivered"})


def add_row(
    state: FlowState, scope: FlowScope, order: Order, row: LedgerRow, **changes: object
) -> None:
    if isinstance(reason := changes.get("reason"), str):
        changes["reason"] = cut(reason, MAX_REASON_BYTES)
    row = row.model_copy(update=changes)
    insort(state.rows, (scope.prefix + order, row), key=lambda each: each[0])
    if row.worker_id is None:
        state.unnoted.append(row)
    comment = row.decision and row.decision.comment
    state.ledger_bytes += _ROW_BYTES + json_size((row.edge, row.reason, row.warnings, comment))


class ScopeRouter:
    """Routes the visits of one scope: the flow itself, or the nested flow of a map's item."""

    def __init__(
        self, state: FlowState, scope: FlowScope, topology: Topology, gates: Container[str]
    ) -> None:
        self._state, self._scope, self._topology, self._gates = state, scope, topology, gates

    def route_ended_visits(self) -> None:
        scope = self._scope
        while not scope.failure and (visit := self._next_to_route()):
            assert visit.report is not None
            del scope.visits[visit.id]
            if visit.conversation:
                scope.conversations[visit.name] = visit.conversation
            if visit.report.ending == "valid":
                scope.latest[visit.name] = visit.report
            elif visit.report.failure and visit.report.failure.kind == "review":
                scope.refusals[visit.name] = visit.report
            self.route(visit.report)

    def _next_to_route(self) -> Visit | None:
        visits = sorted(self._scope.visits.values(), key=lambda visit: visit.order)
        for position, visit in enumerate(visits):
            if visit.report and not any(
                self._topology.can_affect(other.name, visit.name, visit.order[0] - other.order[0])
                for other in visits[:position]
            ):
                return visit
        return None

    def route(self, report: Report) -> None:
        if report.failure and (ending := report.failure.agent_ending):  # no edge follows it
            self._fail(ending, report.failure.message, report)
            return
        leaving = self._topology.routes.get(report.node, [])
        routes = [route for route in leaving if route.edge.on == report.ending]
        maps = self._topology.maps.get(report.node, [])
        if report.ending == "valid":
            for position, edge in maps:
                traversal = self._count(edge.id)
                row = new_row(self._scope, edge.id, edge.from_, edge.to or "graph", traversal)
                order = (report.order[0] + 1, position, traversal, 0)
                self.add_visit(edge.id, order, row, NodeInput(sources=(report,))).kind = "map"
        if routes and len(routes[0].edge.sources) > 1:
            self._arrive(routes[0], report)
        elif routes:
            self._try_in_order(routes, (report,))
        elif report.ending == "valid":
            self._scope.outputs += [] if maps else [report]
        elif report.failure and report.failure.kind == "review":
            self._fail("no-result-selected", report.failure.message, report)
        elif report.ending == "invalid" and not maps and all(r.edge.on != "valid" for r in leaving):
            self._scope.left_out.append(report)
        else:
            detail = describe(report) if report.ending == "down" else _no_edge(report)
            self._fail(_reason_for(report, "all-children-down"), detail, report)

    def _arrive(self, join: NumberedRoute, report: Report) -> None:
        """A join pairs its members' first endings, then their second ones, and so on."""
        arrivals = self._scope.arrivals
        arrivals.setdefault(report.node, []).append(report)
        if all(arrivals.get(member) for member in join.edge.sources):
            self._try_in_order([join], tuple(arrivals[each].pop(0) for each in join.edge.sources))

    def _try_in_order(self, routes: list[NumberedRoute], sources: tuple[Report, ...]) -> None:
        depth, spent = max(source.order[0] for source in sources) + 1, None
        for route in routes:
            if not self._holds(route.edge, sources[0]):
                continue
            order = (depth, route.position, traversal := self._count(route.id))
            if traversal <= route.edge.cap:
                return self._fire(route, order, sources)
            spent, reason = route, f"traversal-cap-exhausted (max {route.edge.cap})"
            row = self._row(route, route.edge.target_name, traversal)
            failure = Failure(kind="edge-cap", message=reason)
            add_row(
                self._state,
                self._scope,
                order,
                row,
                outcome="unpropagated",
                reason=reason,
                failure=failure,
            )
            if route.id not in self._state.exhausted_edges:
                self._state.exhausted_edges.append(route.id)
        last = sources[0]
        if spent and last.failure:
            attempts = sum(row.to == last.node and bool(row.worker_id) for row in self._rows())
            return self._fail(_reason_for(last, "edge-cap"), _after(attempts, last), last)
        if spent:
            used_up = f"{spent.id} was used up (maxTraversals {spent.edge.cap})"
            detail = f"{used_up}, and {_no_edge(sources[0], 'other ')}"
            return self._fail(_reason_for(sources[0], "edge-cap"), detail, sources[0])
        return self._fail(_reason_for(sources[0], "unrouted"), _no_edge(sources[0]), sources[0])

    def _holds(self, edge: Route, source: Report) -> bool:
        for condition in edge.conditions:
            own = condition.node in (None, source.node)
            report = source if own else self._scope.latest.get(condition.node or "")
            if report is None or revisions.is_outdated(self._state, report, source.heads):
                return False
            if not matches(condition, report.reply):
                return False
        return True

    def _fire(self, route: NumberedRoute, order: Order, sources: tuple[Report, ...]) -> None:
        edge, scope, traversal = route.edge, self._scope, order[2]
        if isinstance(edge.to, Finish | Stop):
            add_row(self._state, scope, order, self._row(route, edge.target_name, traversal))
        if isinstance(edge.to, Finish):
            scope.outputs += sources
        elif isinstance(edge.to, Stop):
            at = sources[0]
            stop = StopEdge(edge=route.id, at=at.node, worker_id=at.worker_id, reason=edge.to.stop)
            detail = f"{edge.to.stop}, after {describe(at)}"
            scope.failure = FlowFailure(reason="stopped", detail=detail, stopped=stop)
        earlier = [name for name in edge.evidence if name not in edge.sources]
        evidence = tuple(scope.latest[name] for name in earlier if name in scope.latest)
        for position, target in enumerate(edge.targets):
            row, brief = (
                self._row(route, target, traversal),
                NodeInput(sources=sources, evidence=evidence),
            )
            visit = self.add_visit(target, (*order, position), row, brief)
            visit.directive = edge.directive
            if edge.continuity == "resume":
                visit.resume = scope.conversations.get(target)

    def add_visit(self, name: str, order: Order, row: LedgerRow, brief: NodeInput) -> Visit:
        """The visit starts from the patches of its brief's sources."""
        scope = self._scope
        visit = Visit(
            id=".".join(map(str, scope.prefix + order)),
            kind="gate" if name in self._gates else "node",
            name=name,
            scope=scope.id,
            order=order,
            row=row,
            brief=brief,
            heads=revisions.combine(self._state, (h for each in brief.sources for h in each.heads)),
            after_writer=any(source.after_writer for source in brief.sources),
        )
        scope.visits[visit.id] = visit
        return visit

    def _row(self, route: NumberedRoute, target: str, traversal: int) -> LedgerRow:
        return new_row(self._scope, route.id, "+".join(route.edge.sources), target, traversal)

    def _rows(self) -> list[LedgerRow]:
        prefix = self._scope.prefix
        return [row for order, row in self._state.rows if order[: len(prefix)] == prefix]

    def _count(self, edge_id: str) -> int:
        traversals = self._scope.traversals
        traversals[edge_id] = traversals.get(edge_id, 0) + 1
        return traversals[edge_id]

    def _fail(self, reason: Reason, detail: str, last: Report) -> None:
        self._scope.failure = FlowFailure(reason=reason, detail=detail, failure=last.failure)


def describe(report: Report) -> str:
    """A clause that names the node, how it ended, and its result."""
    who = quoted(report.node) + (f" ({report.worker_id})" if report.worker_id else "")
    reason = cut(report.reason or "no reason was given", MAX_REASON_BYTES)
    if report.ending == "down":
        return f"{who} went down: {reason}"
    result = f"{who} gave the result {cut(report.reply.strip(), 1000) or '(empty)'}"
    return result if report.ending == "valid" else f"{result}, which is invalid: {reason}"


def _after(attempts: int, last: Report) -> str:
    """Why a flow ends when the edge that would have tried again is used up."""
    times = "once" if attempts == 1 else f"{attempts} times"
    how = "failed" if last.ending == "down" else "was not accepted"
    reason = cut(last.reason or "", MAX_REASON_BYTES)
    if last.failure and last.failure.kind == "review":
        return f"after {attempts} review{'s' * (attempts != 1)}, {reason}"
    return f"{quoted(last.node)} ran {times}, and the last time {how}: {reason}"


def _no_edge(report: Report, other: str = "") -> str:
    return f"no {other}edge matches after {describe(report)}"


def _reason_for(report: Report, otherwise: Reason) -> Reason:
    kind = (report.failure or stored_failure(report.reason or "", "down")).kind
    out_of_budget = report.ending == "down" and kind == "budget"
    return "budget-exhausted" if out_of_budget else otherwise
