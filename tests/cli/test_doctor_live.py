"""`retinue doctor --live`, and how a run reports the same problems."""

import json

import pytest

from retinue import run_graph
from retinue.cli.doctor_checks import examine
from retinue.testing import Call, Reply, ScriptedModel
from tests.runs import SPAWN, graph, is_lead, node, reaching, spawn

KEY = "sk-dummy-key-for-tests"


def pings(request):
    if request.model == "no-tools":
        return "Hello!"
    return "done" if request.turn else Reply(calls=[Call("ping", {"text": "hi"})])


@pytest.fixture
async def server(own_home):
    async with ScriptedModel(pings, strict=True, api_key=KEY) as server:
        yield server


def model(provider, name):
    return {"provider": provider, "default": name}


async def test_without_a_graph_the_default_of_each_provider_with_a_key_is_called(server, cli):
    claude = {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": KEY}
    done = await cli("doctor", "--live", "--json", env=reaching(server) | claude)

    gpt, sonnet = [each for each in done.json["findings"] if each["name"] == "model"]
    assert (done.status, gpt["state"], sonnet["state"]) == (0, "ok", "ok")
    assert "responses API" in gpt["detail"]
    assert "messages API" in sonnet["detail"]
    assert all("second request was cached" in each["detail"] for each in (gpt, sonnet))
    assert all("$0.00" in each["detail"] for each in (gpt, sonnet))
    assert len(server.requests) == 4


async def test_each_model_of_a_graph_gets_its_own_finding(server, tmp_path, monkeypatch, capsys):
    wrong_key = {"OPENROUTER_BASE_URL": server.url, "OPENROUTER_API_KEY": "sk-another-dummy-key"}
    for name, value in (reaching(server) | wrong_key).items():
        monkeypatch.setenv(name, value)
    workers = {
        "same": (model("openai", "gpt-6.1-terra"), "ok", "(lead, same) called a tool"),
        "retired": (model("openai", "gpt-5-mini"), "fault", "deprecated"),
        "mute": (model("openai", "no-tools"), "fault", "did not call the tool"),
        "uncached": (model("openai", "claude-sonnet-5-5"), "warning", "nothing was cached"),
        "locked": (model("openrouter", "any"), "fault", "401"),
        "keyless": (model("anthropic", "claude-sonnet-5-5"), "fault", "ANTHROPIC_API_KEY"),
    }
    data = graph(
        nodes=[
            node("lead", tools=[SPAWN], model=workers["same"][0]),
            *(node(name, model=each[0]) for name, each in workers.items()),
        ],
        edges=[graph()["edges"][0] | {"to": name} for name in workers],
    )
    (file := tmp_path / "graph.json").write_text(json.dumps(data))
    monkeypatch.setattr("retinue.cli.doctor_checks.configure_logs", lambda *_, **__: None)

    assert await examine(None, True, live=True, graph=file) == 2

    printed = capsys.readouterr().out
    findings = [each for each in json.loads(printed)["findings"] if each["name"] == "model"]
    for finding, (_, state, says) in zip(findings, workers.values(), strict=True):
        assert (finding["state"], says in finding["detail"]) == (state, True), finding


def spawns_until_refused(request):
    assert is_lead(request)
    return "I give up." if request.turn == 2 else Reply(calls=[spawn("Work.")])


@pytest.mark.parametrize(
    ("lead", "coder", "harness", "says"),
    [
        (model("locked", "any"), model("open", "any"), "cli-base", "401"),
        (model("open", "any"), model("open", "gpt-5-mini"), "cli-base", "gpt-5-mini"),
        (model("open", "any"), model("locked", "gpt-6.1-terra"), "codex", "401"),
    ],
)
async def test_a_rejected_key_or_an_unknown_model_is_the_first_line_of_a_result(
    home, cli, lead, coder, harness, says
):
    nodes = [node("lead", tools=[SPAWN], model=lead), node("coder", harness, model=coder)]
    async with ScriptedModel(spawns_until_refused, strict=True, api_key=KEY) as server:
        locked = server.endpoint.model_copy(update={"api_key": None})
        providers = {"open": server.endpoint, "locked": locked}
        outcome = await run_graph(
            graph(nodes=nodes, edge={"maxTraversals": 1}), providers=providers
        )
    shown = await cli("show", outcome.run_id)

    assert says in shown.out.splitlines()[0], shown.out
    assert says in outcome.result.detail.splitlines()[0]
