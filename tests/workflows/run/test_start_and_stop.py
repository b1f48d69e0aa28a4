"""What a run records at its start, and what it still does once it is told to stop."""

import asyncio
import json
import uuid

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from retinue import Host, open_run, tool
from retinue.host.context import WrongHost
from retinue.host.sweep import sweep
from retinue.sandboxes import ProviderWrapper
from retinue.sandboxes.process import ProcessProvider
from retinue.testing import Call, Reply, ScriptedModel
from tests.needs import until
from tests.replay.outputs import replayed_outputs
from tests.runs import ANSWER, graph, history_of, is_lead, run_scripted, team, unique

pytestmark = pytest.mark.usefixtures("home")


@pytest.mark.parametrize("reason", ["cancelled", "deadline"])
async def test_a_run_stops_while_it_is_being_prepared(reason, client, tmp_path):
    checking = asyncio.Event()

    class NeverReady(ProviderWrapper):
        async def check(self, spec):
            checking.set()
            await asyncio.Future()

    data = graph(budget={"deadlineMs": 500 if reason == "deadline" else 600_000})
    queue, backend = unique("queue"), NeverReady(ProcessProvider(tmp_path))
    async with (
        ScriptedModel(team()) as model,
        Host(task_queue=queue, backend=backend, providers={"openai": model.endpoint}),
    ):
        started = await client.start_workflow("GraphRun", data, id=unique(), task_queue=queue)
        run = await open_run(started.id)
        await checking.wait()
        if reason == "cancelled":
            await run.cancel()
        outcome = await asyncio.wait_for(run.outcome(), 30)

    assert outcome.result.reason == reason


async def test_history_has_the_graph_with_its_defaults_and_a_replay_runs_no_rule(
    client, monkeypatch
):
    outcome, _ = await run_scripted(team(), graph())
    history = await client.get_workflow_handle(outcome.run_id).fetch_history()
    markers = (event.marker_recorded_event_attributes.details for event in history.events)
    resolved = next(m for m in markers if "result" in m)["result"].payloads[0]
    recorded = json.loads(resolved.data)["graph"]

    def stricter(*arguments):
        raise AssertionError("a rule ran")

    monkeypatch.setattr("retinue.core.graph.rules._rule_problems", stricter)
    replayed = await replayed_outputs(history)

    assert (recorded["budget"]["maxTurns"], recorded["edges"][0]["maxTraversals"]) == (200, 32)
    assert replayed["result"]["value"]["result"]["reason"] == "no-children-spawned"


async def test_a_cancelled_worker_deletes_its_sandbox_although_hosts_decline(tmp_path):
    at_work, deletes = asyncio.Event(), []

    class Declining(ProviderWrapper):
        async def delete(self, key):
            deletes.append(key)
            if len(deletes) < 3:
                raise WrongHost("not this host")
            await super().delete(key)

    async def stand_still(request):
        at_work.set()
        await asyncio.Future()

    backend = Declining(ProcessProvider(tmp_path))
    async with (
        ScriptedModel(team("x", worker=stand_still)) as model,
        Host(backend=backend, providers={"openai": model.endpoint}) as host,
    ):
        run = await host.start(graph())
        await at_work.wait()
        await run.cancel()
        (row,) = (await run.outcome()).ledger
        left = await backend.list({})

    assert (row.status, row.warnings, len(deletes), list(left)) == ("cancelled", (), 3, [])


async def test_a_reset_worker_keeps_its_sandbox_and_its_approval_and_then_deletes_it(client):
    @tool(approval=True)
    def confirm():
        return "confirmed"

    def worker(request):
        calls = [
            Call("bash", {"command": f"{ANSWER} > kept"}),
            Call("confirm", {}),
            Call("bash", {"command": "cat kept"}),
        ]
        return Reply(calls=[calls[request.turn]]) if request.turn < 3 else request.results[-1]

    async with (
        ScriptedModel(team("x", worker=worker)) as model,
        Host(tools=[confirm], providers={"openai": model.endpoint}) as host,
    ):
        run = await host.start(graph(tools=["confirm"]))
        (approval,) = await until(run.approvals)

        async def after_asking():
            events = await history_of(client, approval.worker_id)
            asked = [e.event_id for e in events if "external_workflow_execution_signaled" in str(e)]
            tasks = (e for e in events if e.HasField("workflow_task_completed_event_attributes"))
            return asked and next((e.event_id for e in tasks if e.event_id > asked[0]), None)

        await client.workflow_service.reset_workflow_execution(
            ResetWorkflowExecutionRequest(
                namespace=client.namespace,
                workflow_execution=WorkflowExecution(workflow_id=approval.worker_id),
                workflow_task_finish_event_id=await until(after_asking),
                request_id=str(uuid.uuid4()),
            )
        )
        context = host._launcher.context
        providers = context.registry.providers.values()
        assert await sweep(context.client, providers, context.slots, context.labels) == []
        await run.approve(approval.call_id)
        outcome = await run.outcome()
        assert not await context.registry.backend.list({})

    assert outcome.result.kind == "winner"


async def test_a_message_that_the_lead_never_reads_is_a_warning():
    thinking = asyncio.Event()

    async def script(request):
        assert is_lead(request)
        thinking.set()
        await asyncio.Future()

    async with ScriptedModel(script) as model, Host(providers={"openai": model.endpoint}) as host:
        run = await host.start(graph())
        await thinking.wait()
        await run.steer("use the staging database")
        await run.cancel()
        outcome = await run.outcome()

    assert outcome.warnings == ('the lead ended before it read: "use the staging database"',)
