import pytest

from retinue.core.graph.prompts import directive_text, system_prompt
from retinue.core.graph.rules import parse_graph
from tests.core.graph.samples import BRIEF, faults, full_graph, graph


def test_a_worker_gets_its_own_text_and_then_its_directive():
    prompt = {"systemPrompt": "A", "appendSystemPrompt": "B", "instructions": ["C", "D"]}
    team = parse_graph(graph({"nodes.1.profile.prompt": prompt}))
    assert system_prompt(team, team.node("coder")) == "A\n\nB\n\nC\nD\n\n" + directive_text(
        team, BRIEF
    )


def test_a_graph_may_bring_its_own_directive():
    team = parse_graph(full_graph())
    assert system_prompt(team, team.node("coder")) == "A\n\nB\n\nBe brief."


def test_a_blank_directive_is_refused():
    assert "blank" in faults(graph({"prompts": {"a/v1": " "}}))['prompts["a/v1"]']


def test_the_lead_is_told_its_workers_and_their_caps():
    team = parse_graph(full_graph())
    assert '- "coder" (spawn limit 3): Writes code.\n' in system_prompt(team, team.lead)


@pytest.mark.parametrize(
    ("changes", "offered"),
    [({}, False), ({"workspace": {}}, True), ({"deliverable.check": {"command": "make"}}, True)],
)
def test_start_from_is_offered_only_when_there_are_files(changes, offered):
    team = parse_graph(graph(changes))
    assert ("startFrom" in system_prompt(team, team.lead)) == offered
