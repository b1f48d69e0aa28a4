"""Random flows, run in random orders."""

import random

import pytest

from retinue.core.graph.errors import InvalidGraph
from retinue.core.graph.rules import parse_graph
from retinue.workflows.flow import briefs
from retinue.workflows.flow.outputs import FlowOutput
from tests.core.graph.flow_samples import choice, flow, mapping, route, subgraph
from tests.core.graph.samples import node
from tests.workflows.flow.simulation import DOWN, INVALID, Simulation


def random_edges(chance, names):
    edges, free = [], list(names)
    if len(names) > 3 and chance.random() < 0.6:
        members = chance.sample(names[:-1], 2)
        edges.append(route(members, chance.choice(names), maxTraversals=2))
        free = [name for name in names if name not in members]
    for name in free:
        for number in reversed(range(chance.choice([0, 1, 2, 2, 3]))):
            target = chance.choice([*names, chance.sample(names, 2), chance.sample(names, 2)])
            edge = route(name, target, evidence=chance.sample(names, chance.choice([0, 0, 1])))
            if chance.random() < 0.9:
                edge["maxTraversals"] = chance.randint(1, 2)
            if chance.random() < 0.3:
                edge["continuity"] = "resume"
            reads = chance.choice([name, *edge["evidence"]])
            edge["when"] = {"node": reads, "pointer": "/n", "in": chance.sample(range(3), 2)}
            edges.append(edge)
            if number == 0:
                edges.append(route(name, chance.choice([{"finish": "f"}] * 9 + [{"stop": "s"}])))
    for name in names:
        for ending in ("invalid", "down"):
            if chance.random() < 0.7:
                edges.append(route(name, chance.choice(names), on=ending, maxTraversals=2))
    return edges


def random_flow(chance):
    names = list("abcde"[: chance.randint(2, 5)])
    nodes = [node(name) | {"readOnly": chance.random() < 0.3} for name in names]
    edges, keys = random_edges(chance, names), {}
    if chance.random() < 0.3:
        item = subgraph("xy", *random_edges(chance, ["x", "y"]), entry=["x", "y"])
        policy = chance.choice(["all-or-refuse", "settled-subset"])
        edges += [mapping(chance.choice(names), item, "j", onItemFailure=policy), route("j", "g")]
        edges += [choice("g", "yes", {"finish": "f"}), choice("g", "no", "a", maxTraversals=1)]
        nodes.append(node("j"))
        keys["gates"] = [{"id": "g", "question": "Go?", "choices": ["yes", "no"]}]
    return flow(nodes, *edges, entry=chance.choices(names, k=chance.randint(1, 3)), **keys)


def valid_flow(seed):
    chance = random.Random(seed)
    while True:
        try:
            return parse_graph(random_flow(chance))
        except InvalidGraph:
            continue


def run(graph, seed, order):
    """Each reply depends on all that its node is given, so any difference there spreads."""
    simulation, timing = Simulation(graph), random.Random(order)
    while visits := simulation.flow.visits:
        visit = timing.choice(visits)
        message = briefs.message_for(simulation.flow.state, visit, "")
        chance = random.Random(f"{seed} {visit.id} {visit.heads} {visit.resume} {message}")
        reply = {"n": chance.randrange(3), "items": [1] * chance.randrange(4), "id": visit.id}
        reply = chance.choice([reply] * 20 + [reply | {"unchanged": True}] * 4 + [DOWN, INVALID])
        simulation.end_visit(visit, chance.choice(["yes", "no"]) if visit.kind == "gate" else reply)
        assert len(simulation.ended) < 2000
        if order == 1 and len(simulation.ended) % 3 == 0:
            simulation.reload()
    return simulation


def summary(simulation):
    output = simulation.flow.output()
    assert output is not None
    if not isinstance(output, FlowOutput):
        return "no winner"  # which failure is named depends on which one came first
    # A failed item's other nodes are cancelled, at a point that does depend on timing.
    rows = [row for row in simulation.rows if not row.map and not row.edge.startswith("gate:")]
    return output.results, output.heads, output.warnings, rows


@pytest.mark.parametrize("block", range(3))
def test_every_valid_flow_ends_the_same_way_in_any_order(block):
    finished = reordered = 0
    for seed in range(block * 40, block * 40 + 40):
        graph = valid_flow(seed)
        first, *others = (run(graph, seed, order) for order in range(4))
        for other in others:
            assert summary(other) == summary(first), f"seed {seed}"
        if summary(first) != "no winner":
            finished += 1
            reordered += [v.id for v in first.ended] != [v.id for v in others[0].ended]
    assert finished > 10
    assert reordered > 3
