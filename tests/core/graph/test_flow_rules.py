import copy
import random
from contextlib import suppress

import pytest
from jsonschema import Draft202012Validator

from retinue.cli.render.mermaid import flowchart
from retinue.core.graph.errors import InvalidGraph
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.overrides import apply_overrides, placeholders
from retinue.core.graph.rules import Known, parse_graph
from retinue.core.graph.schema import graph_schema
from tests.core.graph.flow_samples import APPROVED, choice, flow, mapping, route, subgraph
from tests.core.graph.samples import GONE, edge, faults, graph, node

GATE = {"id": "g", "question": "Ship it?", "choices": ["yes", "no"]}
YES, NO = choice("g", "yes", {"finish": "ok"}), choice("g", "no", {"stop": "refused"})
FORK = route("a", ["b", "c"])
SAY = {"id": "a", "command": "echo"}


def gated(*edges, **gate):
    return flow("a", route("a", "g"), *edges, gates=[GATE | gate])


def full_flow():
    reviewer = node("review") | {"readOnly": True, "output": {"required": ["max_tokens"]}}
    nested = subgraph("xy", route("x", "y"), entry=[{"node": "x", "task": {"item": True}}])
    conditions = [APPROVED, {"node": "plan", "pointer": "/a~1b", "in": [1, None]}]
    return flow(
        ["plan", node("code") | {"check": {"command": "make"}}, reviewer, SAY, "b", "c"],
        mapping("plan", nested, "code", itemBudget={"maxTokens": 9}),
        route("code", "code", on="invalid", maxTraversals=2, continuity="resume"),
        route("code", "review"),
        route("review", "g", when={"all": conditions}, evidence=["plan"]),
        route("review", {"stop": "no"}, when={"pointer": "", "equals": None}),
        route("review", ["a", "b"]),
        route(["a", "b"], "c"),
        route("b", "c", on="down"),
        YES,
        NO,
        gates=[GATE],
    )


@pytest.mark.parametrize(
    ("data", "path", "words"),
    [
        (flow("a", entry=[]), "entry", "is empty"),
        (flow("ab", route("a", "b")) | {"entry": None}, "entry", "must be a list"),
        (flow("a", entry=["A"]), "entry[0]", 'Did you mean "a"?'),
        (flow("a", entry=[{"node": "a", "task": {"item": True}}]), "entry[0].task", "map's graph"),
        (flow("ab"), "nodes[1]", "cannot be reached"),
        (
            flow("abc", route(["a", "c"], "b"), route("b", "c", maxTraversals=1)),
            "nodes[1]",
            "reach",
        ),
        (flow("ab", edge("a", "b")), "edges[0].kind", "no lead"),
        (flow("ab", {"kind": "analyzes"}), "edges[0].kind", "not supported"),
        (flow("ab", route("a", "b") | {"kind": "route"}), "edges[0].kind", '"routes"'),
        (flow("a", route("a", "z")), "edges[0].to", "no node's id"),
        (flow("a", route("a", {"end": "x"})), "edges[0].to", "{finish: REASON}"),
        (flow("ab", route("a", ["b"])), "edges[0].to", "fewer than two"),
        (flow("ab", route("a", ["b", "b"])), "edges[0].to[1]", "repeats"),
        (flow("abc", route("a", "b"), route("a", "c")), "edges[1]", "second default"),
        (flow("abc", route("a", "b"), route("a", "c", when=APPROVED)), "edges[0]", "not the last"),
        (flow("abcd", FORK, route(["b", "c"], "d", when=APPROVED)), "edges[1].when", "join"),
        (flow("abcd", FORK, route(["b", "c"], "d", on="down")), "edges[1].on", "join"),
        (flow("abcd", FORK, route(["b", "c"], "d"), route("b", "d")), "edges[2]", "member"),
        (flow("a", route("a", "a", on="invalid")), "edges[0]", "set maxTraversals"),
        (
            flow(
                "abc",
                route("a", "b", maxTraversals=2),
                route("b", "c", when=APPROVED),
                route("b", "a"),
                route("c", "b"),
            ),
            "edges[3]",
            "loop with no limit",
        ),
        (flow("a", route("a", "a", maxTraversals=0)), "edges[0].maxTraversals", "above 0"),
        (
            flow("a", route("a", {"stop": "x"}, continuity="fresh")),
            "edges[0].continuity",
            "no node",
        ),
        (flow("ab", route("a", "b", evidence=["b"])), "edges[0].evidence[0]", "never ends before"),
        (
            flow("ab", route("a", "b", when=APPROVED | {"node": "b"})),
            "edges[0].when.node",
            "add it",
        ),
        (flow("ab", route("a", "b", when={"pointer": "/x"})), "edges[0].when", "one of equals"),
        (flow("ab", route("a", "b", when=APPROVED | {"in": [1]})), "edges[0].when.in", "second"),
        (flow("ab", route("a", "b", when={"all": []})), "edges[0].when.all", "is empty"),
        (
            flow("ab", route("a", "b", when={"pointer": "x", "exists": True})),
            "edges[0].when.pointer",
            "JSON Pointer",
        ),
        (
            flow("ab", route("a", "b", when={"all": [{"pointer": "", "equals": [1]}]})),
            "edges[0].when.all[0].equals",
            "must be text, a number",
        ),
        (gated(YES), "gates[0].choices[1]", "has no edge"),
        (gated(YES, NO, choice("g", "noo", {"stop": "x"})), "edges[3].when.equals", '"no"?'),
        (gated(YES, choices=["yes", "yes"]), "gates[0].choices[1]", "repeats"),
        (gated(YES, NO | {"on": "down"}), "edges[2].on", "cannot fail"),
        (flow("ag", route("a", "g"), YES, NO, gates=[GATE]), "gates[0].id", "nodes[1]"),
        (flow("abc", mapping("a", "b", "c"), route("b", "c")), "edges[1].from", "map's item"),
        (flow("abc", mapping("a", "b", "c"), entry=["a", "c"]), "edges[0].join", "starts too"),
        (flow("abc", mapping("a", "b", "c", graph=subgraph("x"))), "edges[0]", "exactly one"),
        (flow("abc", mapping("a", "b", "c", maxItems=1001)), "edges[0].maxItems", "at most 1,000"),
        (
            flow("abc", mapping("a", "b", "c"), budget={"maxParallel": 1}),
            "edges[0].concurrency",
            "maxParallel",
        ),
        (flow("ac", mapping("a", subgraph("a"), "c")), "edges[0].graph.nodes[0].id", "nodes[0]"),
        (flow("ac", mapping("a", subgraph("xy"), "c")), "edges[0].graph.nodes[1]", "reached"),
        (
            flow("ac", mapping("a", subgraph("x") | {"gates": [GATE]}, "c")),
            "edges[0].graph.gates",
            "after the join",
        ),
        (flow([node("a") | SAY]), "nodes[0].command", "keep one"),
        (flow([node("a") | {"output": {"type": "objct"}}]), "nodes[0].output.type", "not valid"),
        (flow([SAY | {"check": {"matches": "("}}]), "nodes[0].check.matches", "regular"),
        (
            flow([node("a", tools={"spawn_worker": True})]),
            "nodes[0].profile.tools.agent_runtime_coordination_spawn_worker",
            "only the lead delegates",
        ),
        (flow("a", driverBackend="local"), "driverBackend", "no lead"),
        (graph({"edges.1": route("coder", {"finish": "x"})}), "edges[1].kind", "needs a flow"),
        (graph({"gates": [GATE]}), "gates", "needs a flow"),
        (graph({"nodes.1.check": {"contains": "x"}}), "nodes[1].check", "needs a flow"),
        (graph({"nodes.0.readOnly": True}), "nodes[0].readOnly", "is the lead"),
        (graph({"deliverable.from": ["codr"]}), "deliverable.from[0]", '"coder"?'),
        (graph({"deliverable.from": ["lead"]}), "deliverable.from[0]", "grant submit_result"),
        (
            graph(
                {
                    "deliverable.from": ["coder"],
                    "nodes.0.profile.tools": {"spawn_worker": True, "submit_result": True},
                }
            ),
            "deliverable.from",
            "leaves out the lead",
        ),
    ],
)
def test_a_broken_flow_rule_is_reported_at_its_path(data, path, words):
    assert words in faults(data)[path]


def test_routes_with_no_entry_are_one_problem():
    data = flow("ab", route("a", "b"))
    del data["entry"]
    assert list(faults(data)) == ["entry"]


@pytest.mark.filterwarnings("error")
def test_a_flow_survives_being_recorded_and_fits_the_schema():
    parsed = parse_graph(full_flow())
    assert parse_graph(parsed) == parsed
    assert parse_graph(parsed.model_dump(mode="json", exclude_defaults=True)) == parsed
    assert parse_graph(parsed.model_dump()) == parsed
    assert Graph.model_validate_json(parsed.model_dump_json()) == parsed
    assert parsed.node("review").output == {"required": ["max_tokens"]}
    Draft202012Validator(graph_schema()).validate(full_flow())


def test_the_name_the_directive_and_the_grants_prefix_are_optional():
    grants = {"spawn_worker": True, "steer_agent": True, "lookup": True}
    short = {"nodes.0.profile.tools": grants, "nodes.0.profile.name": GONE}
    parsed = parse_graph(graph(short | {"edges.0.directive": GONE}))

    assert parsed.lead.profile.name == "lead"
    assert parsed.lead.profile.grants == ("spawn_worker", "steer_agent")
    assert parsed.lead.profile.host_tools == ("lookup",)
    assert parsed.edges == parse_graph(graph()).edges


def test_overrides_and_host_names_reach_nested_nodes_and_skip_commands():
    changed = parse_graph(apply_overrides(full_flow(), model=("other", "m")))
    assert {each.profile.model.provider for each in changed.agents.values()} == {"other"}

    known = Known(tools=(), checks=(), harnesses=["opencode"], providers=["openai"])
    assert "edges[0].graph.nodes[1].profile.model.provider" in faults(changed, known)


def test_a_flow_is_drawn_with_its_conditions_gates_joins_and_maps():
    chart = flowchart(parse_graph(full_flow()))

    assert 'n1 -->|"on invalid<br>up to 2<br>resume"| n1' in chart
    assert 'n8{"g<br>Ship it#63;"}' in chart
    assert "n2 --> n3 & n4" in chart
    assert "n5 -.-> check" in chart
    assert all(word in chart for word in ("/approve = true", '(("join"))', "subgraph", "refused"))


def test_a_bare_grant_is_a_grant_beside_the_full_name_of_spawn_worker_too():
    names = {
        "nodes.0.profile.tools.observe_agent": True,
        "nodes.0.profile.tools.submit_result": True,
    }
    known = Known(tools=["submit_result"], checks=(), harnesses=["opencode"], providers=["openai"])

    lead = parse_graph(graph(names), known).lead.profile

    assert lead.grants == ("spawn_worker", "observe_agent", "submit_result")


def places_in(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places_in(item)


def test_a_damaged_flow_gives_a_graph_or_problems_and_never_a_crash():
    chance, accepted = random.Random(1), 0
    values = [
        None,
        0,
        True,
        "",
        "a",
        "g",
        "routes",
        "${params.n}",
        [],
        ["a", "a"],
        [[]],
        {},
        {"x": []},
    ]
    for _ in range(250):
        data = copy.deepcopy(full_flow()) | {
            "params": {"n": {"type": "integer", "default": 1}, "t": {}}
        }
        for container, key in chance.sample(list(places_in(data)), chance.randint(1, 2)):
            container[key] = copy.deepcopy(chance.choice(values))
        with suppress(InvalidGraph):
            flowchart(
                parse_graph(apply_overrides(data, model=("p", "m"), params=placeholders(data)))
            )
            accepted += 1
    assert 0 < accepted < 125
