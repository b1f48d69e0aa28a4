"""Flows and scripts for tests of whole runs."""

import json

from retinue.testing import Call, Reply
from tests.core.graph.flow_samples import flow as any_flow
from tests.runs import node

BUDGET = {"maxTokens": 2_000_000, "deadlineMs": 150_000}
VERDICT = {
    "type": "object",
    "required": ["approve"],
    "properties": {"approve": {"type": "boolean"}},
}


def agent(name, harness="cli-base", **keys):
    return node(name, harness, prompt={"systemPrompt": f"<node {name}>"}) | keys


def command(name, text, **keys):
    return {"id": name, "command": text} | keys


def flow(nodes, *edges, check=None, **keys):
    deliverable = {"describe": "Fix the bug.", "check": check or {"matches": "."}}
    return any_flow(nodes, *edges, **{"deliverable": deliverable, "budget": BUDGET} | keys)


def node_of(request):
    return request.system.partition("<node ")[2].partition(">")[0]


def bash(text):
    return Reply(calls=[Call("bash", {"command": text})])


def in_turn(**replies):
    """A script in which each node gives its replies one after another, across all its visits."""
    left = {name: iter(each) for name, each in replies.items()}

    def script(request):
        reply = next(left[node_of(request)])
        return json.dumps(reply) if isinstance(reply, dict) else reply

    return script


def requests_of(model, name):
    return [request for request in model.requests if node_of(request) == name]


def edges_of(outcome):
    return [row.edge for row in outcome.ledger]
