"""Short ways to write flows in tests."""

from tests.core.graph.samples import node

APPROVED = {"pointer": "/approve", "equals": True}


def route(source, target, **fields):
    return {"kind": "routes", "from": source, "to": target, **fields}


def mapping(source, item, join, **fields):
    """`item` is a node's id or a nested graph."""
    target = {"to" if isinstance(item, str) else "graph": item}
    limits = {"maxItems": 5, "concurrency": 2, "onItemFailure": "all-or-refuse"}
    edge = {"kind": "maps", "from": source, "pointer": "/items", "join": join}
    return edge | target | limits | fields


def choice(gate, answer, target, **fields):
    return route(gate, target, when={"pointer": "/choice", "equals": answer}, **fields)


def subgraph(nodes, *edges, entry=None):
    """`nodes` is a list of nodes or ids, or a text of one-letter ids. The first is the entry."""
    nodes = [node(each) if isinstance(each, str) else each for each in nodes]
    return {
        "nodes": nodes,
        "edges": [*edges],
        "entry": [nodes[0]["id"]] if entry is None else entry,
    }


def flow(nodes, *edges, entry=None, **keys):
    deliverable = {"describe": "Fix the bug.", "check": {"matches": "."}}
    rest = {"deliverable": deliverable, "budget": {"maxTokens": 1_000_000}}
    return subgraph(nodes, *edges, entry=entry) | rest | keys
