import json
import pickle
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from retinue.core.graph.errors import InvalidGraph
from retinue.core.graph.models.budget import Budget
from retinue.core.graph.models.check import SchemaCheck
from retinue.core.graph.models.graph import Graph, Node
from retinue.core.graph.rules import Known, parse_graph
from retinue.core.graph.schema import graph_schema
from tests.core.graph.samples import GONE, edge, faults, full_graph, graph, node


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("budget", GONE, "is missing"),
        ("budget", None, "is empty"),
        ("budget.maxTokens", True, "is true but must be a whole number"),
        ("budget.maxTokens", 1.5, "is 1.5 but must be a whole number"),
        ("budget.maxTokens", "400", "no quotes"),
        ("budget.maxTokens", 0, "above 0"),
        ("budget.maxTokens", 2**63, "at most"),
        ("budget.maxTokens", 10**5000, "too large"),
        ("budget.maxUsd", -1, "above 0"),
        ("budget.maxUsd", True, "must be a number"),
        ("budget.maxUsd", float("nan"), "NaN"),
        ("budget.maxUsd", float("inf"), "too large"),
        ("budget.deadlineMs", 1e15, "at most 315,360,000,000"),
        ("budget.maxTokns", 1, 'Did you mean "maxTokens"?'),
        ("budget.max_tokens", 1, 'duplicate of "maxTokens"'),
        ("budget.zzz", 1, 'The keys here are "deadlineMs"'),
        ("deliverable.stopOnPass", "yes", "true or false"),
        ("deliverable.check.contains", 42, "quote it"),
        ("deliverable.describe", "a\0", "NUL"),
        ("deliverable.describe", "\ud800", "surrogate"),
        ("deliverable.describe", print, "is a Python"),
        ("deliverable.checkRef", "x", "check: {ref: NAME}"),
        ("sandbox.env.DEBUG", True, "quote it"),
        ("sandbox.env.A-B", "x", "name of a variable"),
        ("sandbox.egressPolicy.mode", "none", '"blocked", "strict" or "open"'),
        ("workspace.repo", "--upload-pack=x", "option"),
        ("prompts.mine", "Text.", "not a prompt handle"),
        ("name", "a\nb", "one line"),
        ("name", "a" * 129, "128 characters"),
        ("triggerBindings", [], "not supported"),
        ("nodes.1.profile.permissions", {}, "not supported"),
        ("nodes.1.profile.model.max_reasoning_tokens", "low", "not supported"),
        ("nodes.1.profile.model.default", " ", "blank"),
        ("edges.0.continuity", "rewind", '"fresh" or "resume"'),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isidentifier() else "",
)
def test_a_value_of_the_wrong_shape_is_one_fault_at_its_path(key, value, words):
    path = key.replace(".0", "[0]").replace(".1", "[1]")
    found = faults(graph({key: value}))
    assert list(found) == [path]
    assert words in found[path]


def snake_cased(data):
    text = json.dumps(data)
    for camel, snake in {
        "inputPerMTok": "input_per_m_tok",
        "outputPerMTok": "output_per_mtok",
        "memoryMB": "memory_mb",
        "perWorker": "per_worker",
        "maxTokens": "max_tokens",
        "systemPrompt": "system_prompt",
        "egressPolicy": "egress_policy",
    }.items():
        text = text.replace(f'"{camel}"', f'"{snake}"')
    return json.loads(text)


def test_both_spellings_give_one_graph_and_the_users_own_names_stay():
    parsed = parse_graph(snake_cased(full_graph()))
    assert parsed == parse_graph(full_graph())
    assert parsed.sandbox.env == {"max_tokens": "1"}
    assert parsed.node("coder").profile.host_tools == ("max_tokens",)
    assert "max_usd" in parsed.node("coder").profile.mcp
    schema = {"required": ["max_tokens"], "properties": {"max_tokens": {}}}
    checked = parse_graph(graph({"deliverable.check": {"json_schema": schema}}))
    assert checked.deliverable.check == SchemaCheck(json_schema=schema)


def test_other_forms_of_a_value_are_normalised():
    parsed = parse_graph(full_graph() | {"budget": {"maxTokens": 4e5}, "$schema": "graph.json"})
    assert repr(parsed.budget.max_tokens) == "400000"
    assert parsed.edges[0].directive == "team/per_worker/v2"
    assert parsed.workspace.setup == ("make",)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("data", [full_graph(), graph({"deliverable.check": {"jsonSchema": {}}})])
def test_a_graph_survives_being_recorded(data):
    parsed = parse_graph(data)
    assert parse_graph(parsed) == parsed
    assert parse_graph(parsed.model_dump(mode="json", exclude_defaults=True)) == parsed
    assert parse_graph(parsed.model_dump()) == parsed
    assert Graph.model_validate_json(parsed.model_dump_json()) == parsed


def test_python_may_give_a_function_models_and_a_path():
    changes = {
        "deliverable.check": len,
        "nodes.1": Node(**node("coder")),
        "budget": Budget(max_usd=2),
        "workspace.repo": Path("/srv/app"),
    }
    parsed = parse_graph(parse_graph(graph(changes)))
    assert parsed.deliverable.check is len
    assert (parsed.budget.max_usd, parsed.workspace.repo) == (2, "/srv/app")


def test_a_model_that_skipped_validation_is_still_judged():
    broken = parse_graph(graph()).model_copy(update={"budget": Budget.model_construct(max_usd=0)})
    assert list(faults(broken)) == ["budget.maxUsd"]


def test_limits_hold_exactly_and_are_named():
    workers = [f"w{i}" for i in range(254)]
    data = graph()
    data["nodes"] += map(node, workers)
    data["edges"] += [edge("lead", worker) for worker in workers]
    assert len(parse_graph(data).nodes) == 256
    data["nodes"].append(node("last"))
    assert "limit of 256 nodes" in faults(data)["nodes"]

    room = 2**20 - len(json.dumps(graph({"deliverable.describe": ""}), separators=(",", ":")))
    assert parse_graph(graph({"deliverable.describe": "x" * room}))
    assert "1 MiB" in faults(graph({"deliverable.describe": "x" * room + "x"}))[""]

    assert "100,000 values" in faults(graph({"name": [0] * 100_000}))[""]

    data["nodes"] = [data]
    assert "64 levels" in faults(data)[""]


def test_the_report_is_bounded_and_inert_in_a_terminal():
    with pytest.raises(InvalidGraph) as raised:
        parse_graph(graph({f"\x1b[2J\u202e{i}{'x' * 999}": 1 for i in range(70)}))
    text = str(pickle.loads(pickle.dumps(raised.value)))
    assert text.startswith("The graph has 70 problems:\n")
    assert text.endswith("and 20 more")
    assert len(text) < 20_000
    assert text.replace("\n", "").isprintable()


def places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


WORDS = st.sampled_from(["kind", "[key]", "text", "matches", "jsonSchema", "$ref", "lead", ""])
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.binary() | st.text() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS | st.none(), inner),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 999), ANYTHING), min_size=1, max_size=4))
def test_any_damage_gives_a_graph_or_faults(damage):
    data = full_graph()
    for index, value in damage:
        spots = list(places(data))
        holder, key = spots[index % len(spots)]
        holder[key] = value
    try:
        parsed = parse_graph(data)
    except InvalidGraph:
        assert faults(data, Known(tools=(), checks=(), harnesses=(), providers=()))
    else:
        assert parse_graph(parsed.model_dump(mode="json", exclude_defaults=True)) == parsed


@pytest.mark.parametrize("data", [None, "graph.yaml", [], 7, b"{}"])
def test_what_is_no_mapping_is_refused_as_a_whole(data):
    assert list(faults(data)) == [""]


def test_the_schema_takes_both_spellings_and_refuses_mistakes():
    schema = graph_schema()
    Draft202012Validator.check_schema(schema)
    editor = Draft202012Validator(schema)
    editor.validate(full_graph())
    editor.validate(snake_cased(full_graph()))
    editor.validate(graph({"deliverable.check": {"json_schema": {}}, "$schema": "graph.json"}))
    for mistake in (
        {"budget.maxTokns": 1},
        {"budget.maxTokens": 0},
        {"deliverable.check": {}},
        {"edges.0.from": GONE},
        {"nodes.1.profile.model.price": {"inputPerMTok": 1}},
    ):
        assert not editor.is_valid(graph(mistake)), mistake
    assert "callable" not in json.dumps(schema).lower()
