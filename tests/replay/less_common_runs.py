"""Runs to record that need special settings, a special backend or a change of host.

Each function takes a run id and a Temporal client, and returns when that run has ended.
"""

import asyncio
import os
import tempfile
from contextlib import asynccontextmanager, suppress
from unittest import mock

from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import Worker

from retinue import Host
from retinue.host.config.home import Home
from retinue.host.config.settings import load_settings
from retinue.host.context import WrongHost
from retinue.runtime.client.converter import data_converter
from retinue.runtime.pollers import WORKFLOWS
from retinue.runtime.registered import ACTIVITIES
from retinue.runtime.wiring import provider_of
from retinue.sandboxes import ProviderWrapper
from retinue.testing import Call, Reply, ScriptedModel
from tests.needs import until
from tests.runs import (
    ANSWER,
    graph,
    history_of,
    is_lead,
    pending_work,
    scheduled,
    shell_worker,
    team,
)
from tests.sandboxes.clouds.fake_tangle import FakeTangle


class Declining(ProviderWrapper):
    """Declines the first few calls, as a host that lacks the backend would."""

    creates = deletes = 0

    async def create(self, spec):
        if self.creates:
            self.creates -= 1
            raise WrongHost("this host lacks the backend")
        return await super().create(spec)

    async def delete(self, key):
        if self.deletes:
            self.deletes -= 1
            raise WrongHost("this host lacks the backend")
        await super().delete(key)


def settings(**values):
    variables = {f"RETINUE_{name.upper()}": str(value) for name, value in values.items()}
    return mock.patch.dict(os.environ, variables)


def host_for(model, **options):
    return Host(providers={"openai": model.endpoint}, **options)


@asynccontextmanager
async def local_backend():
    """The current home's local backend. Sandboxes that the run leaves there are deleted."""
    provider = provider_of("local", Home(load_settings()))
    try:
        yield provider
    finally:
        for info in await provider.list({}):
            await provider.delete(info.key)


async def has_scheduled(client, workflow_id, activity):
    with suppress(RPCError):  # the workflow has not started yet
        return bool(scheduled(await history_of(client, workflow_id), activity))
    return False


def tireless(request):
    return Reply(calls=[Call("bash", {"command": "true"})])


async def wrong_host(run_id, client):
    async with ScriptedModel(team(ANSWER)) as model, local_backend() as local:
        backend = Declining(local)
        backend.creates, backend.deletes = 2, 1
        async with host_for(model, backend=backend) as host:
            await host.run(graph(), run_id=run_id)


async def wrong_host_stopping(run_id, client):
    async with ScriptedModel(team("sleep 600")) as model, local_backend() as local:
        backend = Declining(local)
        backend.deletes = 1
        async with host_for(model, backend=backend, task_queue=run_id) as host:
            run = await host.start(graph(), run_id=run_id)
            await until(lambda: has_scheduled(client, f"{run_id}:s0", "sandbox_tool"))
            await run.cancel()
            await run.outcome()


async def machine_lost(run_id, client):
    """The host that has the sandbox leaves, and a host with another home ends the run."""
    address = client.service_client.config.target_host
    with (
        tempfile.TemporaryDirectory() as store,
        tempfile.TemporaryDirectory() as lost_home,  # its sandbox's slot stays taken
        tempfile.TemporaryDirectory() as other_home,
        mock.patch.dict(os.environ, TEMPORAL_ADDRESS=address),
        settings(
            home=lost_home,
            secret="one-secret-for-both-of-the-hosts",
            blobs=store,
            machine_timeout_seconds=4,
            drain_seconds=0.1,
        ),
    ):
        async with ScriptedModel(team("sleep 600")) as model, local_backend():
            async with host_for(model, task_queue=run_id) as host:
                await host.start(graph(), run_id=run_id)
                await until(lambda: has_scheduled(client, f"{run_id}:s0", "sandbox_tool"))
            with settings(home=other_home):
                async with host_for(model, task_queue=run_id):
                    await client.get_workflow_handle(run_id).result()


async def await_seat(run_id, client):
    async def one_waits():
        return any([await has_scheduled(client, f"{run_id}:s{n}", "await_seat") for n in (0, 1)])

    async def script(request):
        if is_lead(request):
            return team(["true", ANSWER])(request)
        await until(one_waits)
        return shell_worker(request)

    with settings(max_sandboxes=1):
        async with ScriptedModel(script) as model, host_for(model) as host:
            await host.run(graph(budget={"maxParallel": 2, "maxTokens": 100_000}), run_id=run_id)


async def save_agent_log(run_id, client):
    """The run is cancelled while no host follows its agent."""
    data, worker_id = graph("opencode"), f"{run_id}:s0"

    async def waits_for_a_host():
        states = [each.state for each in await pending_work(client, worker_id)]
        return states == [PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED]

    with settings(drain_seconds=0.1):
        async with ScriptedModel(team("sleep 600")) as model, local_backend():
            async with host_for(model, task_queue=run_id) as host:
                await host.start(data, run_id=run_id)
                await until(lambda: any(r.tools and not is_lead(r) for r in model.requests))
            await until(waits_for_a_host)
            await client.get_workflow_handle(run_id).cancel()
            # Workflows only, since a whole host could attach to the agent before the cancel.
            typed = Client(client.service_client, data_converter=data_converter())
            async with Worker(
                typed,
                task_queue=run_id,
                workflows=WORKFLOWS,
                activities=ACTIVITIES,
                no_remote_activities=True,
            ):
                await until(lambda: has_scheduled(client, worker_id, "save_agent_log"))
            async with host_for(model, task_queue=run_id) as host:
                await host.run(data, run_id=run_id)


async def report(run_id, client):
    """Tangle runs the agents. The first reports more than it may spend, and the second wins."""

    def used(tokens):
        return {"usage": {"inputTokens": tokens, "outputTokens": 0}}

    async def agent(_):
        yield "llm_call", used(600)
        if len(tangle.runs) == 1:
            yield "llm_call", used(600)
            await asyncio.Event().wait()
        yield "result", {"finalText": "ANSWER=42"} | used(600)
        yield "done", {"status": "completed"} | used(600)

    data = graph("opencode", perWorker={"maxTokens": 1000})
    for node in data["nodes"]:
        node["profile"]["model"]["provider"] = "tangle-router"
    async with ScriptedModel(team("x", "y")) as model, FakeTangle(router=model.url) as tangle:
        tangle.agent = agent
        providers = {"tangle-router": model.endpoint}
        async with Host(backend=tangle.provider(), providers=providers) as host:
            await host.run(data, run_id=run_id)


LESS_COMMON_RUNS = {
    "wrong-host": wrong_host,
    "wrong-host-stopping": wrong_host_stopping,
    "machine-lost": machine_lost,
    "await-seat": await_seat,
    "save-agent-log": save_agent_log,
    "report": report,
}
