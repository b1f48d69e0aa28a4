"""Store real histories of each kind of run: `python -m tests.replay.record`.

Each goes to a new folder under histories/, named after the commit that made it.
"""

import asyncio
import gzip
import os
import re
import socket
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

from temporalio.client import Client

from retinue import Host, tool
from retinue.runtime.home import Home
from retinue.runtime.server import EmbeddedServer
from retinue.runtime.settings import load_settings
from retinue.testing import Call, Reply, ScriptedModel
from tests.needs import until
from tests.runs import ANSWER, SPAWN, graph, is_lead, node, processes_with, spawn, team

HISTORIES = Path(__file__).with_name("histories")
SLEEP = "sleep 611"


@tool
def look_up(key: str) -> str:
    return "ANSWER=42"


@tool(approval=True)
def publish(text: str) -> str:
    return "published"


def tool_user(request):
    calls = [Call("look_up", {"key": str(n)}) for n in range(6)]
    calls += [Call("publish", {"text": text}) for text in ("yes", "no")]
    return request.results[0] if request.turn else Reply(calls=calls)


def tireless(request):
    return Reply(calls=[Call("bash", {"command": "true"})])


def mending(request):
    if not is_lead(request):
        return team()(request)
    second = spawn("Run `echo 2 >> count`", startFrom="workspace:s0")
    return [Reply(calls=[spawn("Run `echo 1 > count`")]), Reply(calls=[second]), "Done."][
        request.turn
    ]


async def rule(run, client):
    for _ in range(2):
        approval, *_ = await until(run.approvals)
        await (run.approve if "yes" in approval.arguments else run.deny)(approval.call_id, by="ci")
        await until(lambda: gone(run, approval))  # noqa: B023


async def gone(run, approval):
    return approval not in await run.approvals()


def once_asleep(act):
    async def meddle(run, client):
        await until(lambda: processes_with(SLEEP))
        await act(run, client)

    return meddle


async def steer_and_cancel(run, client):
    await run.steer("Hurry.")
    await run.cancel()


def kinds():
    """By name: the graph, the script, what is done to the run meanwhile, and the host's options."""
    tools = ["look_up", "publish"]
    race = graph(budget={"maxParallel": 2, "maxTokens": 100_000})
    race["deliverable"]["stopOnPass"] = True
    cli_lead = graph(driverBackend="local")
    cli_lead["nodes"][0] = node("lead", "opencode", [SPAWN])
    counted = graph(check={"command": "test $(wc -l < count) = 2"}, workspace={"setup": ["true"]})
    return {
        "winner": (graph(), team("echo no", ANSWER), None),
        "edge-cap": (graph(edge={"maxTraversals": 2}), team(["true"] * 3), None),
        "loop-tools": (graph(tools=tools), team("x", worker=tool_user), rule),
        "cli-tools": (graph("opencode", tools=tools), team("x", worker=tool_user), rule),
        "cli-budget": (
            graph("opencode", perWorker={"maxTokens": 20_000}),
            team("x", worker=tireless),
            None,
        ),
        "cli-lead": (cli_lead, team([ANSWER, "true"]), None),
        "workspace": (counted, mending, None),
        "race": (race, team([SLEEP, ANSWER, "true"]), None),
        "deadline": (graph("opencode", budget={"deadlineMs": 8000}), team(SLEEP), None),
        "worker-deadline": (graph(perWorker={"deadlineMs": 1500}), team(SLEEP), None),
        "lead-failed": (graph(), lambda request: Reply("no", status=401), None),
        "cancelled": (graph(), team(SLEEP), once_asleep(steer_and_cancel)),
        "terminated": (graph(), team(SLEEP), once_asleep(terminate("terminated"))),
        "child-terminated": (
            graph(),
            team(SLEEP, ANSWER),
            once_asleep(terminate("child-terminated:s0")),
        ),
        "shared-queue": (graph(check={"matches": "42"}), team(ANSWER), None),
    }


def terminate(workflow_id):
    return lambda run, client: client.get_workflow_handle(workflow_id).terminate()


async def record(name, data, script, meddle, client, folder):
    queue = "retinue" if name == "shared-queue" else None
    async with ScriptedModel(script) as model:
        host = Host(
            tools=[look_up, publish], providers={"openai": model.endpoint}, task_queue=queue
        )
        async with host:
            run = await host.start(data, run_id=name)
            if meddle:
                await meddle(run, client)
            outcome = await host.run(data, run_id=name)
    print(name, getattr(outcome.result, "reason", "winner"))
    waiting = [name]
    for workflow_id in waiting:
        history = await client.get_workflow_handle(workflow_id).fetch_history()
        started = (e.child_workflow_execution_started_event_attributes for e in history.events)
        waiting += filter(None, (child.workflow_execution.workflow_id for child in started))
        # Stack traces name the folders of whoever recorded them, and replay does not read them.
        text = re.sub(r'"stackTrace": "(\\.|[^"\\])*"', '"stackTrace": ""', history.to_json())
        packed = gzip.compress(text.encode(), mtime=0)
        (folder / f"{workflow_id.replace(':', '+')}.json.gz").write_bytes(packed)


async def main():
    commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], text=True).strip()
    folder = HISTORIES / commit
    folder.mkdir(parents=True)
    server = EmbeddedServer(Home(load_settings()))
    try:
        client = await Client.connect((await server.start()).address)
        for name, (data, script, meddle) in kinds().items():
            await record(name, data, script, meddle, client, folder)
    finally:
        await server.stop()


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.object(socket, "gethostname", return_value="host"),
    ):
        os.environ.update(
            RETINUE_HOME=home, RETINUE_LOG_LEVEL="error", TEMPORAL_CONFIG_FILE=os.devnull
        )
        os.environ.pop("TEMPORAL_ADDRESS", None)
        asyncio.run(main())
