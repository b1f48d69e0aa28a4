"""The bridge's client, against a workflow that continues as new at the worst moment."""

import asyncio
import threading
from contextlib import suppress

from temporalio import workflow
from temporalio.api.workflowservice.v1 import PollWorkflowExecutionUpdateRequest
from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.service import RPCError
from temporalio.worker import Worker

from retinue.core.payloads.agent import TokenClaims
from retinue.core.payloads.tools import ToolCall, ToolResult
from retinue.host.workflow_client import WorkflowSession
from tests.needs import until
from tests.runs import unique

in_its_task, update_sent = threading.Event(), threading.Event()


@workflow.defn(sandboxed=False)
class Continues:
    @workflow.run
    async def run(self, first: bool) -> None:
        if first:
            in_its_task.set()
            update_sent.wait()
            workflow.continue_as_new(False)
        await workflow.wait_condition(lambda: False)

    @workflow.update
    def call_tool(self, call: ToolCall) -> ToolResult:
        return ToolResult(text="answered")


async def test_an_update_that_continue_as_new_cuts_off_reaches_the_next_execution(shared_server):
    client = await Client.connect(shared_server.address, data_converter=pydantic_data_converter)
    name = unique()

    async def is_admitted():
        ref = {"workflow_execution": {"workflow_id": name}, "update_id": "call-1"}
        request = PollWorkflowExecutionUpdateRequest(namespace=client.namespace, update_ref=ref)
        with suppress(RPCError):
            return bool(await client.workflow_service.poll_workflow_execution_update(request))

    async with Worker(client, task_queue=name, workflows=[Continues]):
        run = await client.start_workflow(Continues.run, True, id=name, task_queue=name)
        claims = TokenClaims(workflow_id=name, workflow_run_id=run.result_run_id, nonce="n")
        try:
            await until(in_its_task.is_set)
            call = asyncio.create_task(
                WorkflowSession(client, None, claims).call("1", "tick", "{}")
            )
            await until(is_admitted)
        finally:
            update_sent.set()

        assert (await asyncio.wait_for(call, 30)).text == "answered"
        await run.terminate()
