"""Runs a flow's routing with no Temporal: a function says how each visit ends."""

import hashlib
import json

from retinue.core.graph.rules import parse_graph
from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.delegation import DelegationResult
from retinue.core.payloads.flow import FlowState
from retinue.core.payloads.patches import PatchSummary
from retinue.core.records.outcome import GateResult, Output
from retinue.core.records.record import BlobRef
from retinue.core.records.spend import Spend
from retinue.workflows.flow import revisions
from retinue.workflows.flow.steps import Flow

DOWN, INVALID = object(), object()


def blob(text):
    return BlobRef(digest="sha256:" + hashlib.sha256(text.encode()).hexdigest(), size=len(text))


class Simulation:
    """Every node that may write changes the patch, unless its reply has `"unchanged": true`."""

    def __init__(self, data):
        self.flow = Flow(parse_graph(data) if isinstance(data, dict) else data, FlowState())
        self.flow.start()
        self.ended = []

    @property
    def open(self):
        return [visit.name for visit in self.flow.visits]

    @property
    def rows(self):
        return [row for _, row in self.flow.state.rows]

    @property
    def edges(self):
        return [row.edge for row in self.rows]

    def visit(self, name):
        return next(visit for visit in self.flow.visits if visit.name == name)

    def end(self, name, reply="done"):
        self.end_visit(self.visit(name), reply)
        return self

    def end_visit(self, visit, reply):
        for each in self.flow.ready:
            each.started = True
        self.ended.append(visit)
        state = self.flow.state
        patch = revisions.patch_of(state, visit.heads)
        if revisions.needs_merge(state, visit.heads):
            patch = blob(" + ".join(state.revisions[head].patch.digest for head in visit.heads))
        if visit.kind == "gate":
            visit.heads = revisions.record(state, visit.heads, patch, visit.name, visit.id)
            self.flow.open_gate(visit, PatchSummary())
            self.flow.gate_decided(visit, GateResult(choice=reply, by="ana"))
            return
        unchanged = isinstance(reply, dict) and reply.get("unchanged")
        if not (unchanged or self.flow.graph.any_node(visit.name).read_only):
            patch = blob(f"{patch} {visit.id}")
        failed = reply is DOWN or reply is INVALID
        text = "oops" if failed else reply if isinstance(reply, str) else json.dumps(reply)
        result = DelegationResult(
            status="down" if reply is DOWN else "done",
            valid=not failed,
            reason="it broke" if failed else None,
            output=None if reply is DOWN else Output(content=text),
            patch=patch,
            spent=Spend(iterations=1),
            conversation=SavedConversation(harness=visit.id),
        )
        self.flow.worker_ended(visit, visit.id, result)

    def reload(self):
        """As continue-as-new does."""
        state = FlowState.model_validate_json(self.flow.state.model_dump_json())
        self.flow = Flow(self.flow.graph, state)
