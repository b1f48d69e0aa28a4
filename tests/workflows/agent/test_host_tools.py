"""Host tools in whole runs: who gets which, what history shows, and how a delegation ends."""

import asyncio
import json

import pytest

from retinue import BadInput, ToolContext, tool
from retinue.testing import Call, Reply
from tests.host.bridge.paused_run import paused_run
from tests.needs import until
from tests.runs import graph, history_of, is_lead, run_scripted, scheduled, spawn

pytestmark = pytest.mark.usefixtures("home")


async def test_the_lead_and_a_cli_base_worker_each_call_their_own_tools(client):
    contexts = []

    def plan(context: ToolContext):
        contexts.append(context)
        return "the plan"

    def measure(text: str, context: ToolContext):
        contexts.append(context)
        return len(text)

    @tool
    async def give_up():
        raise asyncio.CancelledError

    def script(request):
        calls = [Call("plan"), *[Call("measure", {"text": "x" * 200_000})] * 2, Call("give_up")]
        if request.turn == 0:
            return Reply(calls=calls)
        if is_lead(request) and request.turn == 1:
            return Reply(calls=[spawn("Measure.")])
        return "ANSWER=42"

    data = graph(tools=["measure", "give_up"], lead_tools=["plan"])
    outcome, model = await run_scripted(script, data, tools=[plan, measure, measure, give_up])

    lead, worker = (request for request in model.requests if request.turn == 1)
    assert lead.tools == ("spawn_worker", "plan")
    assert {"measure", "give_up"} <= set(worker.tools)
    assert "plan" not in worker.tools
    assert lead.results[0] == "the plan"
    assert all("There is no tool called" in said for said in [*lead.results[1:], worker.results[0]])
    assert worker.results[1:3] == ["200000"] * 2
    assert worker.results[3] == "give_up failed: RuntimeError: it raised CancelledError"
    run_id = outcome.run_id
    assert [(each.run_id, each.worker_id) for each in contexts] == [
        (run_id, f"{run_id}:{who}") for who in ("lead", "s0", "s0")
    ]
    assert len({each.call_id for each in contexts}) == 3
    for workflow_id, names in ((run_id, ["plan"]), (f"{run_id}:s0", ["measure"] * 2 + ["give_up"])):
        events = scheduled(await history_of(client, workflow_id), "host_tool")
        labels = [json.loads(event.user_metadata.summary.data) for event in events]
        assert labels == [f"tool {name}" for name in names]


async def test_a_run_does_not_start_without_a_tool_that_it_grants():
    def refund(): ...

    with pytest.raises(BadInput, match=r'refnd.*Did you mean "refund"'):
        await run_scripted(lambda request: "", graph(tools=["refnd"]), tools=[refund])


async def test_a_delegation_lets_a_running_call_finish_before_it_closes(monkeypatch, client):
    began, finish = asyncio.Event(), asyncio.Event()

    @tool
    async def slow():
        began.set()
        await finish.wait()
        return "done"

    async with paused_run(monkeypatch, [slow]) as paused:
        worker = paused.worker
        calling = asyncio.create_task(worker.call("slow"))
        await began.wait()
        paused.release.set()

        async def agent_has_left():
            return (await worker.post(b"{")).status_code == 401 and not paused.context.slots.taken()

        await until(agent_has_left)
        assert (await client.get_workflow_handle(worker.id).describe()).close_time is None
        finish.set()

        assert await calling == "done"
        assert (await paused.run.outcome()).result.kind == "winner"
