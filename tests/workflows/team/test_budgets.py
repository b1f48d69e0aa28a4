"""Budgets hold while the agents run."""

import asyncio

import pytest

from retinue import BadInput
from retinue.sandboxes import LocalProvider, ProviderWrapper
from retinue.testing import Call, Reply
from tests.needs import until
from tests.runs import ANSWER, graph, history_of, is_lead, run_scripted, team, told_to_lead, unique

pytestmark = pytest.mark.usefixtures("home")


def tireless(request):
    return Reply(calls=[Call("bash", {"command": "echo again"})])


def priced(data, **price):
    for node in data["nodes"]:
        node["profile"]["model"]["price"] = {"inputPerMTok": 10, "outputPerMTok": 30} | price
    return data


@pytest.mark.parametrize(("harness", "dollars"), [("cli-base", 0.05), ("codex", 0.3)])
async def test_a_dollar_cap_stops_a_worker_and_the_lead_goes_on(harness, dollars):
    data = priced(graph(harness, budget={"maxUsd": 5}, perWorker={"maxUsd": dollars}))

    outcome, model = await run_scripted(team("x", worker=tireless), data)

    (row,) = outcome.ledger
    assert row.status == "down"
    assert "perWorker.maxUsd" in row.reason
    assert dollars / 2 < row.spent.usd <= dollars
    assert "perWorker.maxUsd" in told_to_lead(model)[0]
    bill = (model.billed.input * 10 + model.billed.output * 30) / 1e6
    assert outcome.result.spent_total.usd == pytest.approx(bill)


async def test_the_subagents_of_an_agent_cli_spend_from_its_ceiling():
    def worker(request):
        if "subagent" in request.task:
            return tireless(request)
        errand = {"description": "d", "prompt": "You are a subagent.", "subagent_type": "general"}
        return Reply(calls=[Call("task", errand), Call("task", errand)])

    data = graph("opencode", perWorker={"maxTokens": 50_000})
    outcome, model = await run_scripted(team("x", worker=worker), data)

    (row,) = outcome.ledger
    assert sum("subagent" in request.task for request in model.requests) >= 2
    assert "perWorker.maxTokens" in row.reason
    assert 25_000 < row.spent.tokens.total <= 50_000
    assert outcome.result.spent_total.tokens.total >= model.billed.total


async def test_a_lead_that_never_stops_is_stopped_by_the_pool():
    def script(request):
        return Reply(calls=[Call("spawn_worker", {"worker": "nobody", "task": "x"})])

    outcome, model = await run_scripted(script, graph(budget={"maxTokens": 5_000}))

    assert outcome.result.reason == "budget-exhausted"
    assert "budget.maxTokens" in outcome.result.detail
    assert 2_500 < model.billed.total == outcome.result.spent_total.tokens.total <= 5_000


async def test_a_reply_is_clamped_to_what_is_left():
    outcome, model = await run_scripted(
        lambda request: "word " * 50_000, graph(budget={"maxTokens": 3_000})
    )

    assert outcome.result.reason == "budget-exhausted"
    assert model.billed.total == pytest.approx(3_000, abs=50)  # the input was only estimated


async def test_turns_are_bounded_for_the_lead_and_for_a_worker():
    data = graph(budget={"maxTurns": 2}, perWorker={"maxTurns": 3})

    outcome, model = await run_scripted(team("x", "x", "x", worker=tireless), data)

    assert "budget.maxTurns" in outcome.result.detail
    assert ["perWorker.maxTurns" in row.reason for row in outcome.ledger] == [True, True]
    assert len(model.requests) == 2 + 2 * 3


async def test_a_spawn_beyond_the_iterations_is_refused_and_an_earlier_pass_still_wins():
    outcome, _ = await run_scripted(team([ANSWER, ANSWER]), graph(budget={"maxIterations": 1}))

    assert outcome.result.kind == "winner"
    assert outcome.result.spent_total.iterations == 1
    assert "budget.maxIterations" in outcome.ledger[1].reason


async def test_a_spawn_waits_for_the_share_that_a_running_worker_will_return():
    data = graph(budget={"maxTokens": 100_000}, perWorker={"maxTokens": 80_000})

    outcome, model = await run_scripted(team(["echo first", ANSWER]), data)

    assert [row.status for row in outcome.ledger] == ["done", "done"]
    tasks = ["first" in request.task for request in model.requests if not is_lead(request)]
    assert tasks == [True, True, False, False]


async def test_the_deadline_cancels_the_workers_and_keeps_their_spend():
    outcome, model = await run_scripted(team("sleep 600"), graph(budget={"deadlineMs": 6_000}))

    assert (outcome.result.reason, outcome.result.detail) == (
        "deadline",
        "the deadline of 6 s passed",
    )
    assert [(row.status, row.reason) for row in outcome.ledger] == [
        ("cancelled", outcome.result.detail)
    ]
    assert outcome.result.spent_total.tokens == model.billed


async def test_a_worker_out_of_time_settles_down_and_the_lead_delegates_again():
    data = graph(perWorker={"deadlineMs": 5_000})

    outcome, _ = await run_scripted(team("sleep 600", ANSWER), data)

    assert "perWorker.deadlineMs" in outcome.ledger[0].reason
    assert [row.status for row in outcome.ledger] == ["down", "done"]


async def test_a_workers_time_bounds_its_setup_too():
    data = graph(workspace={"setup": ["sleep 600"]})

    outcome, _ = await run_scripted(team(ANSWER), data, per_worker={"deadline_ms": 1_500})

    assert outcome.result.reason == "all-children-down"
    assert "perWorker.deadlineMs" in outcome.ledger[0].reason


@pytest.mark.parametrize(
    ("budget", "lifetime", "backstop"), [({}, 86_400, 0), ({"deadlineMs": 100_000}, 700, 86_500)]
)
async def test_the_deadline_sets_the_sandboxs_lifetime_and_the_workflows_timeout(
    budget, lifetime, backstop, client, home
):
    lifetimes = []

    class Watched(ProviderWrapper):
        async def create(self, spec):
            lifetimes.append(spec.lifetime_seconds)
            return await super().create(spec)

    backend = Watched(LocalProvider(home / "sandboxes" / "local"))
    outcome, _ = await run_scripted(team(ANSWER), graph(budget=budget), backend=backend)

    assert lifetime - 100 < lifetimes[0] <= lifetime
    started = (await history_of(client, outcome.run_id))[
        0
    ].workflow_execution_started_event_attributes
    assert started.workflow_execution_timeout.ToSeconds() == backstop


async def test_a_pass_wins_although_the_deadline_ends_the_run_after_it():
    async def script(request):
        if is_lead(request) and request.turn:
            await asyncio.Event().wait()
        return team(ANSWER)(request)

    outcome, _ = await run_scripted(script, graph(budget={"deadlineMs": 6_000}))

    assert outcome.result.kind == "winner"
    assert outcome.result.spent_total.estimated  # the turn that was cut off is not free


@pytest.mark.parametrize("harness", ["cli-base", "codex"])
async def test_a_call_with_no_usage_is_estimated_and_flagged(harness):
    def worker(request):
        return Reply("ANSWER=42", usage=False)

    outcome, _ = await run_scripted(team("x", worker=worker), priced(graph(harness)))

    spent = outcome.ledger[0].spent
    assert spent.estimated
    assert spent.tokens.input > 100
    assert spent.usd > 0


@pytest.mark.parametrize(("stated", "usd"), [(False, 0.25), (True, 0)])
async def test_a_stated_price_beats_the_cost_that_the_provider_reports(stated, usd):
    data = priced(graph(), inputPerMTok=0, outputPerMTok=0) if stated else graph()

    outcome, _ = await run_scripted(lambda request: Reply("Done.", cost=0.25), data)

    assert outcome.result.spent_total.usd == usd


async def test_a_dollar_cap_on_a_model_with_no_price_is_refused_before_the_run():
    with pytest.raises(
        BadInput, match=r'nodes\[0\].profile.model has no known price for "scripted"'
    ):
        await run_scripted(lambda request: pytest.fail("called"), graph(budget={"maxUsd": 1}))


async def test_a_lead_on_an_agent_cli_that_cannot_pay_waits_for_its_workers_share(client):
    run_id = unique()
    lead = client.get_workflow_handle(run_id)

    async def hold_is_waiting():
        accepted = [
            e.workflow_execution_update_accepted_event_attributes
            for e in await history_of(client, run_id)
        ]
        return any(each.accepted_request.meta.update_id == "large" for each in accepted)

    async def worker(request):
        # As a subagent of the lead would ask, for more than the tenth that is left to it.
        large = {"id": "large", "inputTokens": 100_000}
        holds.append(asyncio.create_task(lead.execute_update("hold", large, id="large")))
        await until(hold_is_waiting)
        assert not holds[0].done()
        return "ANSWER=42"

    holds = []
    data = graph(
        budget={"maxTokens": 400_000}, perWorker={"maxTokens": 400_000}, driverBackend="local"
    )
    data["nodes"][0]["profile"]["harness"] = "codex"
    outcome, _ = await run_scripted(team("x", worker=worker), data, run_id=run_id)

    assert outcome.result.kind == "winner"
    assert (await holds[0])["refusal"] is None
