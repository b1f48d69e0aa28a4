"""Calls that wait for a person. `test_tool_crashes` has them wait across a host's death."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.client import WorkflowUpdateFailedError

from retinue import BadInput, Host, tool
from retinue.core.budget.account import Hold
from retinue.host import workflow_client
from retinue.testing import Call, Reply, ScriptedModel
from tests.host.bridge.paused_run import paused_run
from tests.needs import until
from tests.runs import graph, history_of, is_lead, spawn

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def refunded():
    return []


@pytest.fixture
def refund(refunded):
    @tool(approval=True)
    def refund(order: int):
        refunded.append(order)
        return f"refunded {order}"

    return refund


@asynccontextmanager
async def asking(refund, *, lead=(), worker=(), **keys):
    """A run whose lead, and then whose worker, asks to refund these orders."""

    def script(request):
        refunds = [Call("refund", {"order": n}) for n in (lead if is_lead(request) else worker)]
        turns = [refunds, [spawn("Refund.")] if is_lead(request) else []]
        turns = [Reply(calls=calls) for calls in turns if calls]
        return [*turns, "ANSWER=42"][request.turn]

    async with (
        ScriptedModel(script) as model,
        Host(tools=[refund], providers={"openai": model.endpoint}) as host,
    ):
        yield await host.start(graph(tools=["refund"], lead_tools=["refund"], **keys)), model


async def parked(run, count):
    async def all_there():
        found = await run.approvals()
        return len(found) == count and sorted(found, key=lambda each: each.arguments)

    return await until(all_there)


async def shown_in_ui(handle):
    asked = await handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
    return asked.current_details


async def test_python_and_plain_updates_decide_and_history_says_who(refund, refunded, client):
    async with asking(refund, lead=[1, 2], worker=[3, 4]) as (run, model):
        handle = client.get_workflow_handle(run.id)
        first, second = await parked(run, 2)
        assert (first.worker_id, first.tool) == (f"{run.id}:lead", "refund")
        assert json.loads(first.arguments) == {"order": 1}
        assert first.call_id in await shown_in_ui(handle)
        assert not refunded

        await run.approve(first.call_id, by="finance")
        with pytest.raises(BadInput, match="waits for approval"):
            await run.deny(first.call_id)
        await handle.execute_update("deny", {"callId": second.call_id, "reason": "Too old."})
        with pytest.raises(WorkflowUpdateFailedError):
            await handle.execute_update("approve", {"callId": second.call_id})

        third, fourth = await parked(run, 2)
        assert third.worker_id == f"{run.id}:s0"
        shown = await shown_in_ui(handle)
        assert (third.call_id in shown, first.call_id in shown) == (True, False)
        await run.deny(third.call_id, "Ask again tomorrow.", by="support")
        await handle.execute_update("approve", {"callId": fourth.call_id, "by": "a robot"})
        await run.outcome()

    assert refunded == [1, 4]
    assert [request.results for request in model.requests if request.turn == 1] == [
        ["refunded 1", "The call was denied, and did not run. Too old."],
        ["The call was denied, and did not run. Ask again tomorrow.", "refunded 4"],
    ]
    events = await history_of(client, run.id)
    updates = [e.workflow_execution_update_accepted_event_attributes for e in events]
    decided = [
        (
            asked.input.name,
            json.loads(asked.input.args.payloads[0].data).get("by") or asked.meta.identity,
        )
        for asked in (update.accepted_request for update in updates)
        if asked.input.name
    ]
    assert decided == [
        ("approve", "finance"),
        ("deny", client.identity),
        ("deny", "support"),
        ("approve", "a robot"),
    ]


@pytest.mark.parametrize("who", ["lead", "worker"])
async def test_a_cancel_ends_a_parked_call_which_then_never_runs(who, refund, refunded):
    async with asking(refund, **{who: [1]}) as (run, _):
        (waiting,) = await parked(run, 1)
        await run.cancel()

        assert (await run.outcome()).result.reason == "cancelled"
        assert not await run.approvals()
        with pytest.raises(BadInput):
            await run.approve(waiting.call_id)
    assert not refunded


async def test_a_deadline_ends_a_parked_call_and_the_run_goes_on(refund, refunded, client):
    async with asking(refund, worker=[1], perWorker={"deadlineMs": 4000}) as (run, _):
        (row,) = (await run.outcome()).ledger

    assert (row.status, refunded) == ("down", [])
    assert "time is up" in row.reason
    assert 'signal_name: "approval_wanted"' in str(await history_of(client, run.id))


@pytest.mark.parametrize("hosts", [1, 10])
async def test_many_parked_calls_and_their_repeats_starve_nothing(
    hosts, monkeypatch, refund, refunded
):
    # Hosts do not know of each other's updates, so several act as one that allows itself more.
    monkeypatch.setattr(workflow_client, "_UPDATES", workflow_client._UPDATES * hosts)
    async with paused_run(monkeypatch, [refund, tool(lambda: "pong", name="ping")]) as paused:
        worker, host = paused.worker, paused.context
        line = workflow_client.WorkflowSession(host.client, host.blobs, worker.bearer)
        calls = asyncio.gather(
            *(
                line.call(f"call-{order}", "refund", json.dumps({"order": order}))
                for order in range(15)
                for _ in range(3)
            )
        )
        waiting = await parked(paused.run, 15)

        assert await worker.call("ping") == "pong"
        assert (await line.hold(Hold(id="a-model-call", input_tokens=1))).refusal is None

        for each in waiting:
            await paused.run.approve(each.call_id)
        said = [result.text for result in await calls]
        assert said == [f"refunded {order}" for order in range(15) for _ in range(3)]
    assert sorted(refunded) == list(range(15))
