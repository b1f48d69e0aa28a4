import json

import pytest
import regex
from jsonschema import Draft202012Validator

from retinue.core.graph.errors import InvalidGraph
from retinue.core.graph.loading import load_graph
from retinue.core.graph.overrides import apply_overrides, placeholders
from retinue.core.graph.rules import parse_graph
from retinue.core.graph.schema import graph_schema
from tests.core.graph.samples import faults, graph

PARAMS = {"ticket": {"type": "string"}, "rounds": {"default": 2}}
USES = {
    "params": PARAMS,
    "deliverable.describe": "Fix ${params.ticket} in ${params.rounds} rounds.",
    "edges.0.maxTraversals": "${params.rounds}",
    "nodes.1.profile.description": "${params.rounds}",
}


def given(changes=None, **params):
    return apply_overrides(graph(USES | (changes or {})), params={"ticket": "T-1"} | params)


def test_a_value_is_a_number_where_one_is_wanted_and_text_elsewhere():
    parsed = parse_graph(given(rounds="3"))

    assert parsed.deliverable.describe == "Fix T-1 in 3 rounds."
    assert parsed.edges[0].max_traversals == 3
    assert parsed.node("coder").profile.description == "3"
    assert parsed.sandbox.env == {"PARAM_TICKET": "T-1", "PARAM_ROUNDS": "3"}
    Draft202012Validator(graph_schema()).validate(graph(USES))


@pytest.mark.parametrize("text", ["${params.rounds}", "$${params.x}", "a(b\n\\1 .*", "007", ""])
def test_a_value_stays_text_however_often_the_graph_is_read(text):
    check = {"deliverable.check": {"matches": "^x${params.ticket}$"}}
    parsed = parse_graph(parse_graph(given(check, ticket=text)).model_dump(mode="json"))

    assert parsed.deliverable.describe == f"Fix {text} in 2 rounds."
    assert regex.search(parsed.deliverable.check.matches, f"x{text}")
    assert parse_graph(apply_overrides(given(), task=text)).deliverable.describe == text


def test_a_graph_with_no_params_is_not_interpolated():
    text = "Explain ${params.x} and $${params.y}"
    assert parse_graph(graph({"deliverable.describe": text})).deliverable.describe == text


@pytest.mark.parametrize(
    ("data", "path", "words"),
    [
        (graph(USES), "params.ticket", "--param ticket=VALUE"),
        (given(rounds="many"), "params.rounds", "a whole number"),
        (given(rounds=True), "params.rounds", "a whole number"),
        (given(rounds="0"), "edges[0].maxTraversals", "above 0"),
        (given(ticket="x" * 100_001), "params.ticket", "100,000 bytes"),
        (given({"name": "${params.tiket}"}), "name", 'Did you mean "ticket"?'),
        (given({"sandbox.env.PARAM_TICKET": "x"}), "params.ticket", "already set"),
        (given({"workspace.setup": ["echo ${params.ticket}"]}), "workspace.setup[0]", "$PARAM_"),
        (given({"workspace.install": "echo ${params.ticket}"}), "workspace.install", "$PARAM_"),
        (
            given({"deliverable.check": {"command": "test ${params.ticket}"}}),
            "deliverable.check.command",
            '"$PARAM_TICKET"',
        ),
        (graph({"params": {"a b": {}}}), 'params["a b"]', "bad name"),
        (graph({"params": {"a": {"type": "int"}}}), "params.a.type", '"integer"'),
        (graph({"params": {"a": "text"}}), "params.a", "a mapping"),
        (graph({"params": ["a"]}), "params", "a mapping"),
    ],
)
def test_a_bad_parameter_is_reported_at_its_path(data, path, words):
    found = faults(data)
    assert list(found) == [path]
    assert words in found[path]


def test_a_value_for_an_unknown_parameter_is_refused():
    with pytest.raises(InvalidGraph, match=r'no "round"\. Did you mean "rounds"'):
        given(round=1)


def test_a_repository_from_a_parameter_is_relative_to_the_file(tmp_path):
    data = graph(USES | {"workspace.repo": "${params.ticket}"})
    (file := tmp_path / "graph.json").write_text(json.dumps(data))

    assert load_graph(file, params=placeholders(data)).workspace.repo == str(tmp_path / "ticket")
