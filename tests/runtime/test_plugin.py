"""`RetinuePlugin` in a Worker that has workflows, activities and a codec of its own."""

import dataclasses
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.converter import DataConverter
from temporalio.worker import Worker

from retinue import BadInput, RetinuePlugin
from retinue.testing import Call, Reply, ScriptedModel
from tests.runs import graph, team, unique
from tests.runtime.client.codec import Sealing


def get_answer() -> str:
    """Look the answer up."""
    return "ANSWER=42"


@activity.defn
async def publish(text: str) -> str:
    return f"published {text}"


@workflow.defn(sandboxed=False)
class HandleTicket:
    @workflow.run
    async def run(self, data: dict, queue: str) -> str:
        outcome = await workflow.execute_child_workflow("GraphRun", data, task_queue=queue)
        answer = outcome["result"]["out"]["content"]
        timeout = timedelta(seconds=30)
        return await workflow.execute_activity(publish, answer, start_to_close_timeout=timeout)


def uses_the_tool(request):
    return request.results[0] if request.turn else Reply(calls=[Call("get_answer")])


async def test_a_workers_own_workflow_runs_a_graph_as_its_child(own_home, shared_server):
    """TEMPORAL_ADDRESS is not set, so the host can only know the server from the Worker."""
    converter = dataclasses.replace(DataConverter.default, payload_codec=Sealing())
    client, queue = await Client.connect(shared_server.address, data_converter=converter), unique()
    async with ScriptedModel(team("-", worker=uses_the_tool)) as model:
        providers = {"openai": model.endpoint}
        plugin = RetinuePlugin(tools=[get_answer], providers=providers, task_queue=unique())
        async with Worker(
            client,
            task_queue=queue,
            workflows=[HandleTicket],
            activities=[publish],
            plugins=[plugin],
        ):
            arguments = [graph(tools=["get_answer"]), plugin.task_queue]
            result = await client.execute_workflow(
                HandleTicket.run, args=arguments, id=unique(), task_queue=queue
            )

    assert result == "published ANSWER=42"


async def test_a_host_that_cannot_start_fails_the_worker(own_home, client):
    plugin = RetinuePlugin(backend="dokcer")
    worker = Worker(client, task_queue=unique(), activities=[publish], plugins=[plugin])
    with pytest.raises(BadInput, match="dokcer"):
        await worker.run()


async def test_the_workers_own_task_queue_is_refused(client):
    with pytest.raises(BadInput, match="both poll"):
        Worker(client, task_queue="retinue", activities=[publish], plugins=[RetinuePlugin()])
