"""The steps of a flow: start it, tell it how a visit ended, and ask it what to run now."""

from collections.abc import Iterator

from retinue.core.graph.models.check import CommandCheck
from retinue.core.graph.models.graph import CommandNode, Graph, MapEdge, Node
from retinue.core.graph.models.routing import ITEM_TASK, Ending
from retinue.core.payloads.delegation import DelegationResult
from retinue.core.payloads.flow import (
    FlowFailure,
    FlowScope,
    FlowState,
    MapState,
    NodeInput,
    Passed,
    Report,
    Visit,
)
from retinue.core.payloads.gates import WaitingGate
from retinue.core.payloads.patches import PatchSummary
from retinue.core.payloads.review import CheckFindings
from retinue.core.records.concerns import unwaived
from retinue.core.records.outcome import GateResult, MapPhase
from retinue.core.records.text import MAX_REASON_BYTES, cut
from retinue.workflows.flow import maps, revisions
from retinue.workflows.flow.outputs import FlowOutput, output_of
from retinue.workflows.flow.results import to_json
from retinue.workflows.flow.routing import ScopeRouter, add_row, new_row
from retinue.workflows.flow.topology import Topology, item_graphs

_MOST_WARNINGS = 20
_GATE_EVIDENCE_BYTES = 16_000
_NOT_REVIEWED_AGAIN = "the change is the same as at the last review, so that review stands"


class Flow:
    """Changes a `FlowState` as the graph's edges say. It keeps no state of its own.

    After each step, the caller starts the `ready` visits and cancels the `abandoned` ones.
    """

    def __init__(self, graph: Graph, state: FlowState) -> None:
        self.graph, self.state = graph, state
        nested = item_graphs(graph)
        self.map_edges = {name: edge for name, (edge, _) in nested.items()}
        self._topologies: dict[str | None, Topology] = {None: Topology(graph)}
        self._topologies |= {name: Topology(each) for name, (_, each) in nested.items()}
        self._gates = {gate.id: gate for gate in graph.gates}

    def start(self) -> None:
        self._enter(self.state.scopes.setdefault("", FlowScope()), None)

    def start_after(self, node: str, worker_id: str, result: DelegationResult) -> None:
        """Start with the maps that leave `node`, a lead's worker that has ended."""
        scope = self.state.scopes[""] = FlowScope()
        heads = revisions.record(self.state, (), result.patch, node, worker_id)
        report = Report(
            node=node,
            ending="valid",
            reply=result.reply,
            worker_id=worker_id,
            order=(0,),
            heads=heads,
        )
        self._router(scope).route(report)
        self._advance(scope)

    @property
    def visits(self) -> list[Visit]:
        """The visits of nodes and gates that have not ended, in the order of the flow."""
        scopes = self.state.scopes
        visits = (visit for scope in scopes.values() for visit in scope.visits.values())
        unended = (visit for visit in visits if visit.kind != "map" and not visit.report)
        return sorted(unended, key=lambda visit: scopes[visit.scope].prefix + visit.order)

    @property
    def ready(self) -> list[Visit]:
        return [visit for visit in self.visits if not visit.started]

    @property
    def abandoned(self) -> Iterator[tuple[Visit, FlowFailure]]:
        """The visits that are still running in a scope that has failed."""
        scopes = self.state.scopes
        return ((v, failure) for v in self.visits if (failure := scopes[v.scope].failure))

    def output(self) -> FlowOutput | FlowFailure | None:
        """None while the flow is still running."""
        scope = self.state.scopes[""]
        return None if scope.visits else output_of(self.state, scope)

    def worker_ended(self, visit: Visit, worker_id: str, result: DelegationResult) -> None:
        state, scope = self.state, self.state.scopes[visit.scope]
        node = self.graph.any_node(visit.name)
        ending: Ending = (
            "down" if result.status != "done" else "valid" if result.valid else "invalid"
        )
        if ending == "invalid" and not (self.graph.is_flow or visit.scope):
            ending = "valid"  # under a lead, the check says whether a join wins, and nothing more
        # A worker that failed before its patch was collected keeps the one that it started from.
        if result.patch or ending != "down":
            visit.heads = revisions.record(state, visit.heads, result.patch, node.id, worker_id)
        if ending == "valid" and node.check:
            state.passed = Passed(
                node=node.id, patch=result.patch, concerns=result.concerns, waivers=result.waivers
            )
        if ending != "down" and node.check:
            state.concerns, state.waivers = result.concerns, result.waivers
        if review := result.review:
            state.review = review
            if review.approved and review.patch and review.waivers:
                state.waived[review.patch.digest] = review.waivers
        visit.conversation = result.conversation
        shown = {"status", "valid", "reason", "spent", "patch", "warnings"}
        row = {name: value for name, value in result if name in shown} | {"worker_id": worker_id}
        row["failure"] = result.row_failure
        row["continuity"] = "resume" if visit.resume else "fresh"
        if visit.row.map and scope.map_edge and self.map_edges[scope.map_edge].to:
            row["outcome"] = "delivered" if ending == "valid" and result.reply.strip() else "failed"
        add_row(state, scope, visit.order, visit.row, **row)
        reason = result.reason and cut(result.reason, 4 * MAX_REASON_BYTES)
        report = Report(
            node=node.id,
            ending=ending,
            reply=result.reply,
            reason=reason,
            failure=result.failure,
            findings=self._findings(node, visit, result),
        )
        self._end(visit, report.model_copy(update={"worker_id": worker_id}), node.read_only)

    def _findings(
        self, node: Node | CommandNode, visit: Visit, result: DelegationResult
    ) -> CheckFindings | None:
        """For the node's reviewer. A reviewer passes on its own, in case it is started again."""
        if isinstance(node, Node) and node.reviews:
            return visit.brief.sources[0].findings
        if not self.graph.is_reviewed(node):
            return None
        evidence, commands = result.evidence, tuple[str, ...]()
        if isinstance(node.check, CommandCheck) and evidence:
            commands = node.check.commands(without=evidence.left_out_linters)
        concerns = unwaived(result.concerns, result.waivers)
        return CheckFindings(commands=commands, evidence=evidence, concerns=concerns)

    def repeat_refusal(self, visit: Visit) -> bool:
        """End a reviewer's visit with its last refusal, if it would be shown the same again."""
        scope = self.state.scopes[visit.scope]
        last = scope.refusals.get(visit.name)
        if not (last and last.failure) or revisions.is_outdated(self.state, last, visit.heads):
            return False
        before, now = last.findings, visit.brief.sources[0].findings
        if not (last.is_review and before and now and before.concerns == now.concerns):
            return False
        row = {"outcome": "unpropagated", "reason": _NOT_REVIEWED_AGAIN}
        add_row(self.state, scope, visit.order, visit.row, **row)
        visit.started, reason = True, f"{_NOT_REVIEWED_AGAIN}: {last.failure.reason}"
        self._end(
            visit, last.model_copy(update={"reason": cut(reason, 4 * MAX_REASON_BYTES)}), True
        )
        return True

    def refused(self, visit: Visit, failure: FlowFailure) -> None:
        """The visit cannot start, which ends its scope."""
        scope = self.state.scopes[visit.scope]
        row = {"outcome": "unpropagated", "reason": failure.detail}
        add_row(self.state, scope, visit.order, visit.row, **row)
        del scope.visits[visit.id]
        scope.failure = scope.failure or failure
        self._advance(scope)

    def open_gate(self, visit: Visit, changes: PatchSummary) -> WaitingGate:
        """`changes` summarizes the visit's patch, which must need no merge."""
        scope, gate, name = (
            self.state.scopes[visit.scope],
            self._gates[visit.name],
            f"gate:{visit.name}",
        )
        scope.traversals[name] = scope.traversals.get(name, 0) + 1
        reports = (*visit.brief.evidence, *visit.brief.sources)
        room = _GATE_EVIDENCE_BYTES // len(reports)
        visit.started = True
        visit.question = WaitingGate(
            gate=gate.id,
            visit=scope.traversals[name],
            question=gate.question,
            choices=gate.choices,
            evidence={each.node: cut(each.reason or each.reply, room) for each in reports},
            patch=revisions.patch_of(self.state, visit.heads),
            worker_id=self.state.authors[visit.heads[0]] if visit.heads else None,
            changes=changes,
        )
        return visit.question

    def gate_decided(self, visit: Visit, decision: GateResult) -> None:
        scope, patch = self.state.scopes[visit.scope], revisions.patch_of(self.state, visit.heads)
        question, visit.question = visit.question, None
        assert question is not None
        add_row(self.state, scope, visit.order, visit.row)
        row = new_row(scope, f"gate:{visit.name}", visit.row.from_, visit.name, question.visit)
        add_row(self.state, scope, (*visit.order, 0), row, decision=decision, patch=patch)
        reply = decision.model_dump_json(exclude_defaults=True)
        conflicts = question.changes.unresolved_reason()
        self._end(
            visit, Report(node=visit.name, ending="valid", reply=reply, reason=conflicts), True
        )

    def fail(self, failure: FlowFailure) -> None:
        """End the flow from outside, such as at its deadline."""
        scope = self.state.scopes[""]
        scope.failure = scope.failure or failure
        self._advance(scope)

    def _end(self, visit: Visit, report: Report, read_only: bool) -> None:
        visit.report = report.model_copy(
            update={
                "order": visit.order,
                "heads": visit.heads,
                "after_writer": visit.after_writer or not read_only,
                "is_review": visit.after_writer and read_only and report.ending != "down",
            }
        )
        self._advance(self.state.scopes[visit.scope])

    def _router(self, scope: FlowScope) -> ScopeRouter:
        return ScopeRouter(self.state, scope, self._topologies[scope.map_edge], self._gates)

    def _enter(self, scope: FlowScope, map_visit: Visit | None) -> None:
        edge = self.map_edges[map_visit.name] if map_visit else None
        item = self.state.maps[map_visit.id].items[scope.index or 0] if map_visit else None
        for position, entry in enumerate(self._topologies[scope.map_edge].entry):
            name = f"routes:entry->{entry.node}"
            count = scope.traversals[name] = scope.traversals.get(name, 0) + 1
            row = new_row(scope, name, "entry", entry.node, count)
            if edge and edge.to:
                row = new_row(scope, edge.id, edge.from_, edge.to, (scope.index or 0) + 1)
            task = None if entry.task in (None, ITEM_TASK) else to_json(entry.task)
            brief = NodeInput(task=task, item=item)
            visit = self._router(scope).add_visit(entry.node, (0, 0, position, 0), row, brief)
            if map_visit and edge:
                visit.heads, visit.after_writer = map_visit.heads, map_visit.after_writer
                visit.directive = edge.directive

    def _advance(self, scope: FlowScope) -> None:
        """Route what can be routed. If that ends an item, its map's scope goes on in turn."""
        self._advance_within(scope)
        while scope.map_visit and not scope.visits:
            parent = self.state.scopes[self.state.maps[scope.map_visit].scope]
            self._close_item(scope)
            self._advance_within(scope := parent)

    def _advance_within(self, scope: FlowScope) -> None:
        before = None
        while before != (before := (list(scope.visits), scope.failure)):
            self._router(scope).route_ended_visits()
            for visit in sorted(scope.visits.values(), key=lambda visit: visit.order):
                if visit.kind == "map":
                    self._advance_map(scope, visit)
                elif scope.failure and (visit.report or not visit.started):
                    del scope.visits[visit.id]

    def _advance_map(self, scope: FlowScope, visit: Visit) -> None:
        edge = self.map_edges[visit.name]
        if not visit.started and not self._expand(scope, visit, edge):
            del scope.visits[visit.id]
            return
        state = self.state.maps[visit.id]
        if scope.failure:
            items = (each for each in self.state.scopes.values() if each.map_visit == visit.id)
            for item in [each for each in items if not each.failure]:
                item.failure = scope.failure
                self._advance_within(item)
                if not item.visits:
                    self._close_item(item)
        failure = scope.failure or maps.refusal_of(edge, state)
        limit = min(len(state.items), len(state.results) + edge.concurrency)
        while not failure and state.started < limit:
            self._start_item(scope, visit, state)
        if len(state.results) == state.started:
            del scope.visits[visit.id], self.state.maps[visit.id]
            self._join(scope, visit, state, failure)

    def _expand(self, scope: FlowScope, visit: Visit, edge: MapEdge) -> bool:
        if scope.failure:
            return False
        items, phase = maps.items_in(edge, visit.brief.sources[0]), MapPhase(phase="expand")
        if isinstance(items, FlowFailure):
            row = {"outcome": "failed", "reason": items.detail, "map": phase}
            add_row(self.state, scope, visit.order, visit.row, **row)
            scope.failure = items
            return False
        add_row(self.state, scope, visit.order, visit.row, map=phase)
        self.state.maps[visit.id], visit.started = MapState(scope=scope.id, items=items), True
        return True

    def _start_item(self, scope: FlowScope, visit: Visit, state: MapState) -> None:
        item = FlowScope(
            id=f"{visit.id}/{state.started}",
            map_edge=visit.name,
            map_visit=visit.id,
            index=state.started,
            prefix=(*scope.prefix, *visit.order, state.started),
        )
        self.state.scopes[item.id] = item
        state.started += 1
        self._enter(item, visit)

    def _close_item(self, item: FlowScope) -> None:
        assert item.map_visit is not None
        assert item.map_edge is not None
        state, output = self.state.maps[item.map_visit], output_of(self.state, item)
        state.results.append(maps.item_result(self.map_edges[item.map_edge], state, item, output))
        del self.state.scopes[item.id]
        if isinstance(output, FlowOutput):
            self._warn(*(f"item {item.index} of {item.map_edge}: {w}" for w in output.warnings))

    def _join(
        self, scope: FlowScope, visit: Visit, state: MapState, failure: FlowFailure | None
    ) -> None:
        edge, order = self.map_edges[visit.name], (visit.order[0] + 1, *visit.order[1:])
        row = visit.row.model_copy(update={"to": edge.join, "map": MapPhase(phase="join")})
        if failure:
            add_row(self.state, scope, order, row, outcome="unpropagated", reason=failure.detail)
            scope.failure = failure
            return
        results = tuple(sorted(state.results, key=lambda result: result.index))
        brief = NodeInput(sources=visit.brief.sources, items=results)
        join = self._router(scope).add_visit(edge.join, order, row, brief)
        heads = (*visit.heads, *(head for result in results for head in result.heads))
        join.heads = revisions.combine(self.state, heads)
        join.after_writer |= any(result.after_writer for result in results)
        if failed := [str(result.index) for result in results if result.outcome != "delivered"]:
            names = cut(", ".join(failed), 200)
            self._warn(f"{edge.id} left out the failed items, with their changes: {names}")

    def _warn(self, *warnings: str) -> None:
        self.state.warnings = sorted({*self.state.warnings, *warnings})[:_MOST_WARNINGS]
