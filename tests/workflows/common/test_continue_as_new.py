"""With a limit of one event, every workflow continues as new whenever it can."""

import asyncio
import itertools
import json

import pytest
from temporalio.client import WorkflowExecutionStatus

from retinue import Host, tool
from retinue.cli.ls import ls
from retinue.core.budget.account import Hold
from retinue.core.payloads.agent import TokenClaims
from retinue.core.payloads.deployment import HistoryLimits
from retinue.host.config.settings import load_settings
from retinue.host.sweep import sweep
from retinue.host.workflow_client import WorkflowSession
from retinue.journal.archive import export
from retinue.journal.chain import executions
from retinue.journal.view import View
from retinue.testing import Call, ScriptedModel
from tests.core.graph.flow_samples import route
from tests.flow_runs import agent, bash, flow, in_turn
from tests.needs import until
from tests.replay.outputs import replayed_outputs
from tests.runs import ANSWER, graph, is_lead, run_scripted, spawn, team
from tests.workflows.lead.test_background import about, calls, supervised

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture(autouse=True)
def always_continue(monkeypatch):
    monkeypatch.setenv("RETINUE_HISTORY_EVENTS", "1")


@tool(approval=True)
def confirm():
    return "confirmed"


async def test_workers_approvals_and_the_journal_carry_across(client, tmp_path, capsys):
    asked = asyncio.Event()

    async def script(request):
        if is_lead(request):
            if request.turn == 0:
                return calls(spawn("First.", background=True), spawn("Second.", background=True))
            if request.turn == 1:
                await asked.wait()
                return calls(about("observe_agent", "s1"))
            return "Waiting."
        if request.task == "Second.":
            return "Nothing."
        turns = [bash(f"{ANSWER} > kept"), calls(Call("confirm")), bash("cat kept")]
        return turns[request.turn] if request.turn < 3 else request.results[0]

    data = supervised(tools=["confirm"], budget={"maxParallel": 1, "maxTokens": 1_000_000})
    async with (
        ScriptedModel(script) as model,
        Host(tools=[confirm], providers={"openai": model.endpoint}) as host,
    ):
        run, context = await host.start(data), host._launcher.context

        async def follow():
            return [entry async for entry in run.follow()]

        following = asyncio.create_task(follow())
        (approval,) = await until(run.approvals)
        asked.set()
        await until(lambda: sum(map(is_lead, model.requests)) == 3)

        status = await run.status()
        assert (status.approvals, len(status.running)) == ((approval,), 1)
        providers = context.registry.providers.values()
        assert await sweep(context.client, providers, context.slots, context.labels) == []
        await run.approve(approval.call_id)
        outcome = await run.outcome()
        assert (await (await host.start(data, run_id=run.id)).outcome()) == outcome
        with (tmp_path / "run.zip").open("wb") as file:
            manifest = await export(context.client, context.blobs, run.id, file)
        await ls(load_settings(), f"WorkflowId = '{run.id}'", 100, as_json=True)

    assert outcome.result.kind == "winner", outcome
    assert [row.status for row in outcome.ledger] == ["done", "done"]
    assert outcome.result.spent_total.tokens == model.billed
    chains = {name: await executions(client, name) for name in (run.id, approval.worker_id)}
    assert min(map(len, chains.values())) >= 4
    assert len(json.loads(capsys.readouterr().out)) == 1
    journal = await run.journal()
    lasting = [entry for entry in await following if entry.kind != "progress"]
    assert sorted(map(repr, lasting)) == sorted(map(repr, journal))
    assert [entry.kind for entry in journal].count("started") == 1
    assert [
        e.number for e in journal if e.kind == "turn" and e.worker_id == approval.worker_id
    ] == [1, 2, 3, 4]
    unfinished = View(run.id, journal[:-1])
    assert (unfinished.ledger, unfinished.spent) == (outcome.ledger, outcome.result.spent_total)
    assert (len(manifest.histories), manifest.missing) == (sum(map(len, chains.values())) + 1, ())
    for name, run_ids in chains.items():
        for run_id in run_ids:
            await replayed_outputs(
                await client.get_workflow_handle(name, run_id=run_id).fetch_history()
            )


@pytest.mark.parametrize("how", ["cancel", "terminate", "terminate the worker"])
async def test_a_worker_of_an_earlier_execution_is_cleaned_up(how, client):
    working = asyncio.Event()

    async def script(request):
        if not is_lead(request):
            working.set()
            await asyncio.Future()
        return calls(spawn("Wait.", background=True)) if request.turn == 0 else "Waiting."

    async with ScriptedModel(script) as model, Host(providers={"openai": model.endpoint}) as host:
        run = await host.start(supervised())
        await working.wait()
        await until(lambda: sum(map(is_lead, model.requests)) == 2)
        worker = client.get_workflow_handle(f"{run.id}:s0")
        assert len(await executions(client, run.id)) == 2
        if how == "cancel":
            await run.cancel()
        else:
            await (client.get_workflow_handle(run.id) if how == "terminate" else worker).terminate()
        outcome = await host._launcher.wait_for_outcome(run)
        status = (await worker.describe()).status
        assert not await host._launcher.context.registry.backend.list({})

    if how == "terminate the worker":
        assert outcome.result.reason == "all-children-down"
        assert "ended without a result" in outcome.ledger[0].reason
    else:
        assert (outcome.result.reason, status) == ("cancelled", WorkflowExecutionStatus.COMPLETED)


async def test_agent_clis_keep_running_and_no_model_call_is_made_twice(client):
    async def script(request):
        await asyncio.sleep(0.4)  # so that continue-as-new falls in the middle of the call
        if not request.tools:
            return "A title"
        if is_lead(request):
            turns = [bash("true"), calls(spawn("Count.")), bash("echo again")]
            return turns[request.turn] if request.turn < 3 else "Done."
        if request.turn < 3:
            return bash(f"echo {request.turn} >> launches")
        return bash(f"{ANSWER}; cat launches") if request.turn == 3 else request.results[0]

    outcome, model = await run_scripted(script, supervised("codex", "codex"))

    assert outcome.result.out.content.split() == ["ANSWER=42", "0", "1", "2"]
    turns = [(is_lead(request), request.turn) for request in model.requests if request.tools]
    assert len(turns) == len(set(turns)) == 9
    spent = outcome.result.spent_total
    assert (spent.tokens, spent.estimated) == (model.billed, False)
    for name in (outcome.run_id, outcome.result.worker_id):
        assert len(await executions(client, name)) > 3


async def test_a_flow_continues_while_a_node_runs(client):
    data = flow(
        [agent("split"), agent("quick"), agent("slow"), agent("join")],
        route("split", ["quick", "slow"]),
        route(["quick", "slow"], "join"),
        check={"command": "test -f quick -a -f slow"},
    )
    script = in_turn(
        split=["Go."],
        quick=[bash("touch quick"), "Done."],
        slow=[bash("sleep 2; touch slow"), "Done."],
        join=["Joined."],
    )

    outcome, _ = await run_scripted(script, data)

    assert outcome.result.kind == "winner", outcome
    assert len(await executions(client, outcome.run_id)) > 2


async def test_a_history_that_cannot_continue_still_stops_short_of_temporals_limit(monkeypatch):
    monkeypatch.setattr("retinue.workflows.common.continuation._MAX_INPUT_BYTES", 0)
    monkeypatch.setattr(
        "retinue.workflows.common.activity_runner.HistoryLimits", lambda: HistoryLimits(events=60)
    )

    def tireless(request):
        return bash(f"echo {request.turn}")

    outcome, model = await run_scripted(team(*"abcdefghi", worker=tireless), graph())

    assert outcome.result.reason == "history-limit"
    assert "history reached its limit" in outcome.ledger[0].reason
    assert outcome.result.spent_total.tokens == model.billed


async def test_updates_are_answered_while_an_execution_is_starting(client):
    """Their handlers run before the workflow's own method does."""
    go, working = asyncio.Event(), asyncio.Event()

    async def script(request):
        if not is_lead(request):
            working.set()
            await asyncio.Future()
        if request.turn == 0:
            return calls(spawn("Wait.", background=True))
        await go.wait()
        return calls(Call(f"unknown{request.turn}")) if request.turn < 8 else "Waiting."

    ticks, data = itertools.count(1), supervised()
    data["nodes"][0]["profile"]["tools"]["tick"] = True
    async with (
        ScriptedModel(script) as model,
        Host(
            tools=[tool(lambda: next(ticks), name="tick")], providers={"openai": model.endpoint}
        ) as host,
    ):
        run, context = await host.start(data), host._launcher.context
        await working.wait()
        first = (await executions(client, run.id))[0]
        bearer = TokenClaims(workflow_id=run.id, workflow_run_id=first, nonce="n")
        session = WorkflowSession(context.client, context.blobs, bearer)

        assert (await session.call("once", "tick", "{}")).text == "1"

        async def keep(asking):
            while sum(map(is_lead, model.requests)) < 9:
                await asking()

        go.set()
        try:
            await asyncio.gather(
                keep(lambda: run.steer("Hello.", worker="s0")),
                keep(lambda: session.hold(Hold(id="held", input_tokens=1))),
            )
            # The relay repeats a call whose answer it missed, in whichever execution.
            assert (await session.call("once", "tick", "{}")).text == "1"
        finally:
            await run.cancel()
            await run.outcome()

    assert len(await executions(client, run.id)) > 5
