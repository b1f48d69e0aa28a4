"""A lead that is an agent CLI, in a sandbox of its own."""

import asyncio

import pytest

from retinue import BadInput, Host, run_graph
from retinue.testing import Call, Reply, ScriptedModel
from tests.end_to_end.projects import MEND, job
from tests.needs import until
from tests.runs import ANSWER, SPAWN, graph, is_lead, node, run_scripted, shell_worker, spawn, team

pytestmark = pytest.mark.usefixtures("home")


def led_by(harness, data, tools=()):
    lead = node("lead", harness, (SPAWN, *tools))
    return data | {"nodes": [lead, *data["nodes"][1:]], "driverBackend": "local"}


@pytest.mark.parametrize("harness", ["opencode", "codex", "claude-code"])
async def test_it_reads_the_repository_uses_host_tools_and_spawns_in_parallel(harness, repo):
    begun = []

    def advice() -> str:
        """Say how to go about it."""
        return "Try two ways."

    async def script(request):
        if is_lead(request):
            return [
                Reply(calls=[Call("bash", {"command": "ls src"})]),
                Reply(calls=[Call("advice")]),
                Reply(calls=[spawn("Run `true`"), spawn(f"Run `{MEND}`")]),
                "Finished.",
            ][request.turn]
        begun.append(request.task)
        await until(lambda: len(set(begun)) == 2, 30)
        return shell_worker(request)

    data = led_by(harness, job(repo), ["advice"])
    outcome, model = await run_scripted(script, data, tools=[advice])

    heard = ["\n".join(request.results) for request in model.requests if is_lead(request)]
    assert "durations.py" in heard[1]
    assert "Try two ways." in heard[2]
    assert "FAILED" in heard[3]
    assert sorted((row.status, row.valid) for row in outcome.ledger) == [
        ("done", False),
        ("done", True),
    ]
    spent = outcome.result.spent_total
    assert (spent.tokens, spent.iterations, spent.estimated) == (model.billed, 2, False)


@pytest.mark.parametrize("limit", [{"maxTokens": 60_000}, {"maxTurns": 3}], ids=str)
async def test_it_is_stopped_when_the_budget_is_spent(limit):
    def script(request):
        return Reply("Thinking. " * 1000, [Call("bash", {"command": f"echo {request.turn}"})])

    data = led_by("codex", graph(budget=limit | {"deadlineMs": 150_000}))
    outcome, model = await run_scripted(script, data)

    assert outcome.result.reason == "budget-exhausted"
    assert f"budget.{next(iter(limit))}" in outcome.result.detail
    assert outcome.result.spent_total.tokens == model.billed
    assert 0 < model.billed.total <= 60_000


async def test_a_lead_whose_model_refuses_it_ends_the_run_with_the_reason():
    def script(request):
        return Reply("Top up your account", status=402)

    outcome, _ = await run_scripted(script, led_by("claude-code", graph()))

    assert outcome.result.reason == "driver-failed"
    assert "Top up your account" in outcome.result.detail


async def test_it_hears_steering_with_its_next_result_and_a_cancel_ends_it_and_its_workers():
    steered = asyncio.Event()

    async def worker(request):
        await steered.wait()
        return shell_worker(request)

    async with (
        ScriptedModel(team("echo 41", "sleep 600", worker=worker)) as model,
        Host(providers={"openai": model.endpoint}) as host,
    ):
        run = await host.start(led_by("codex", graph()))
        await until(lambda: model.requests)
        await run.steer("Try sleeping on it.")
        steered.set()
        await until(lambda: any("sleep 600" in request.task for request in model.requests))
        await run.cancel()
        outcome = await run.outcome()

    heard = [request for request in model.requests if is_lead(request)][1].results[0]
    assert "The user says: Try sleeping on it." in heard
    assert outcome.result.reason == "cancelled"
    assert [row.status for row in outcome.ledger] == ["done", "cancelled"]


async def test_without_a_driver_backend_it_is_refused():
    data = led_by("opencode", graph())
    del data["driverBackend"]
    async with ScriptedModel(team(ANSWER)) as model:
        with pytest.raises(BadInput, match="driverBackend"):
            await run_graph(data, providers={"openai": model.endpoint})

    assert model.requests == []
