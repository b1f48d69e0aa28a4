"""Which nodes may have one `sharedSandbox`."""

import pytest

from retinue.core.graph.errors import InvalidGraph
from retinue.core.graph.rules import parse_graph
from tests.core.graph.flow_samples import mapping, route, subgraph
from tests.flow_runs import agent, command, flow
from tests.runs import graph

DEV = {"sharedSandbox": "dev"}


def problems(data):
    with pytest.raises(InvalidGraph) as refusal:
        parse_graph(data)
    return [str(problem) for problem in refusal.value.problems]


def test_authors_share_with_authors_and_readers_with_readers_also_in_a_map():
    readers = {"shared_sandbox": "review", "readOnly": True}
    nodes = [agent("a", **DEV), agent("b", "codex", **readers), command("c", "true", **readers)]
    data = flow(nodes, mapping("a", subgraph([command("d", "true", **DEV)]), "b"), route("b", "c"))

    assert {name: list(paths) for name, paths in parse_graph(data).shared_sandboxes.items()} == {
        "dev": ["nodes[0]", "edges[0].graph.nodes[0]"],
        "review": ["nodes[1]", "nodes[2]"],
    }


@pytest.mark.parametrize(("keys", "kind"), [({}, "is readOnly"), ({"reviews": "a"}, "reviews")])
def test_a_reader_may_not_share_with_the_author(keys, kind):
    data = flow([agent("a", **DEV), agent("b", readOnly=True, **DEV, **keys)], route("a", "b"))

    (problem,) = problems(data)

    assert problem.startswith('nodes[1].sharedSandbox is "dev", as is that of nodes[0], but')
    assert f"a node that {kind} may not share" in problem


def test_a_lead_with_no_sandbox_cannot_share_one():
    data = graph()
    data["nodes"] = [node | DEV for node in data["nodes"]]

    (problem,) = problems(data)

    assert problem.startswith("nodes[0].sharedSandbox is set, but a cli-base lead has no sandbox")


@pytest.mark.parametrize("name", ["", True, "two\nlines"])
def test_the_name_is_one_line_of_text(name):
    (problem,) = problems(flow([agent("a", sharedSandbox=name)]))

    assert problem.startswith("nodes[0].sharedSandbox ")
