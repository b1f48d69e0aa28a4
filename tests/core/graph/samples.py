"""Sound graphs for tests to break."""

import pytest

from retinue.core.graph.errors import InvalidGraph
from retinue.core.graph.models.profile import SPAWN_GRANT
from retinue.core.graph.rules import parse_graph

BRIEF = "delegates/worker-brief/v1"
GONE = object()


def node(name, harness="opencode", **profile):
    model = {"provider": "openai", "default": "gpt-5-mini"}
    return {"id": name, "profile": {"name": name, "harness": harness, "model": model, **profile}}


def edge(source, target, **fields):
    return {"kind": "delegates", "from": source, "to": target, "directive": BRIEF, **fields}


def graph(changes=None):
    """A lead and a coder, with a value set at each dotted path of `changes`."""
    data = {
        "nodes": [node("lead", "cli-base", tools={SPAWN_GRANT: True}), node("coder")],
        "edges": [edge("lead", "coder")],
        "deliverable": {"describe": "Find the answer.", "check": {"contains": "42"}},
        "budget": {"maxIterations": 10, "maxTokens": 400_000},
    }
    for path, value in (changes or {}).items():
        *parents, last = [int(step) if step.isdigit() else step for step in path.split(".")]
        place = data
        for step in parents:
            place = place[step] if isinstance(step, int) else place.setdefault(step, {})
        if value is GONE:
            del place[last]
        elif isinstance(last, int):
            place[last : last + 1] = [value]
        else:
            place[last] = value
    return data


def full_graph():
    """A graph that uses nearly every key."""
    secret = {"kind": "secret-ref", "key": "DOCS_TOKEN", "format": "bearer"}
    return graph(
        {
            "name": "équipe",
            "nodes.1.profile.description": "Writes code.",
            "nodes.1.profile.model.price": {"inputPerMTok": 0, "outputPerMTok": 2.5},
            "nodes.1.profile.tools": {"max_tokens": True, "off": False},
            "nodes.1.profile.prompt": {"systemPrompt": "A", "instructions": ["B"]},
            "nodes.1.profile.mcp": {
                "max_usd": {"url": "https://mcp.example.org", "headers": {"Authorization": secret}},
                "files": {"command": "serve", "args": ["-v", {"kind": "public", "value": "."}]},
                "old": {"enabled": False},
            },
            "edges.0.directive": {"surface": "team/per_worker", "version": 2},
            "edges.0.maxTraversals": 3,
            "prompts": {"team/per_worker/v2": "Be brief."},
            "deliverable.check": {"command": "make test", "protect": ["tests/"], "allow": []},
            "deliverable.stopOnPass": True,
            "budget.maxUsd": 5,
            "perWorker": {"maxTokens": 400_000, "maxTurns": 500},
            "sandbox.env": {"max_tokens": "1"},
            "sandbox.resources": {"cpuCores": 0.5, "memoryMB": 512, "diskGB": 1},
            "sandbox.egressPolicy": {"mode": "strict", "allowDomains": ["*.example.org"]},
            "workspace": {"repo": "git@example.org:team/app.git", "setup": "make"},
        }
    )


def faults(data, known=None):
    with pytest.raises(InvalidGraph) as raised:
        parse_graph(data, known)
    return {fault.path: fault.message for fault in raised.value.problems}
