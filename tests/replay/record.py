"""Store real histories: `python -m tests.replay.record [KIND ...]`, by default of every kind.

They go to a folder under histories/, named after the commit that made them. A history does not
hold the inputs of local activities, so those are taken from a replay and go to local_inputs/.
A kind is kept only if it replays, and names no folder, package index or secret of this machine.
"""

import argparse
import asyncio
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path
from unittest import mock

from temporalio.client import Client

from retinue import Host, tool
from retinue.core.redaction import holds_host_secret
from retinue.host.config.home import Home
from retinue.host.config.settings import load_settings
from retinue.journal.chain import executions
from retinue.repo.install.indexes import read_host_indexes
from retinue.runtime.client.embedded_server import EmbeddedServer
from retinue.testing import Call, Reply, ScriptedModel
from tests.needs import until
from tests.replay.comparison import differences_in
from tests.replay.less_common_runs import LESS_COMMON_RUNS, tireless
from tests.replay.outputs import local_inputs, replayed_outputs
from tests.replay.stored import (
    HISTORIES,
    decoded_text,
    delete_history,
    history_files,
    read_history,
    write_history,
    write_local_inputs,
)
from tests.replay.version_2_runs import VERSION_2_RUNS
from tests.runs import ANSWER, ROOT, SPAWN, graph, is_lead, node, processes_with, spawn, team
from tests.workflows.bot.scenario import bot_with_three_issues

SLEEP = "sleep 611"
OTHER_RUNS = LESS_COMMON_RUNS | VERSION_2_RUNS | {"bot": bot_with_three_issues}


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
    return [*common_runs(), *OTHER_RUNS]


def common_runs():
    """By name: the graph, the script, and what is done to the run meanwhile."""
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


async def run_common(name, client):
    data, script, meddle = common_runs()[name]
    queue = "retinue" if name == "shared-queue" else None
    async with ScriptedModel(script) as model:
        host = Host(
            tools=[look_up, publish], providers={"openai": model.endpoint}, task_queue=queue
        )
        async with host:
            run = await host.start(data, run_id=name)
            if meddle:
                await meddle(run, client)
            await host.run(data, run_id=name)


async def histories_of(name, client):
    """Each execution of a workflow and of its descendants, with its number in its chain."""
    waiting = [name]
    for workflow_id in waiting:
        for number, run_id in enumerate(await executions(client, workflow_id), 1):
            history = await client.get_workflow_handle(workflow_id, run_id=run_id).fetch_history()
            started = (e.child_workflow_execution_started_event_attributes for e in history.events)
            waiting += filter(None, (child.workflow_execution.workflow_id for child in started))
            yield history, number


def private_names():
    """A pattern for this machine's folders and package indexes. Loopback is in every history."""
    hosts = set(read_host_indexes().host_names()) - {"", "127.0.0.1", "localhost"}
    folders = (f"{folder}/" for folder in (ROOT, Path.home(), sys.prefix))
    return re.compile("|".join(map(re.escape, [*hosts, *folders])))


async def record(name, client, folder, private):
    async with asyncio.timeout(300):
        await OTHER_RUNS.get(name, run_common)(name, client)
    files = []
    try:
        async for history, number in histories_of(name, client):
            files.append(file := write_history(folder, history, number))
            write_local_inputs(file, local_inputs(await replayed_outputs(read_history(file))))
            found, text = await differences_in(file), decoded_text(file)
            assert not found, "\n".join([f"{file.name} does not replay:", *found])
            assert not (match := private.search(text)), f"{file.name} holds {match[0]}"
            assert not holds_host_secret(text), f"{file.name} holds a secret of this machine"
    except BaseException:
        for file in files:
            delete_history(file)
        raise
    return files


def chosen_kinds(folder):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(kinds()))
    parser.add_argument("--missing", action="store_true", help="only kinds with no stored history")
    options = parser.parse_args()
    names = list(dict.fromkeys(options.kinds or kinds()))
    if options.missing:
        stored = {file.name.removesuffix(".json.gz") for file in history_files()}
        names = [name for name in names if name not in stored]
    for name in names:
        if name not in kinds():
            parser.error(f"unknown kind {name}; choose from {', '.join(kinds())}")
        if (folder / f"{name}.json.gz").exists():
            parser.error(f"{name} is already recorded for commit {folder.name}")
    return names


async def main():
    commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], text=True).strip()
    folder = HISTORIES / commit
    names, private, failed = chosen_kinds(folder), private_names(), []
    server = EmbeddedServer(Home(load_settings()))
    try:
        client = await Client.connect((await server.start()).address)
        for name in names:
            began = time.monotonic()
            try:
                files = await record(name, client, folder, private)
            except Exception:
                traceback.print_exc()
                failed.append(name)
            else:
                seconds = time.monotonic() - began
                print(f"{commit}/{name}: {len(files)} histories in {seconds:.0f} s", flush=True)
    finally:
        await server.stop()
    return f"not recorded: {' '.join(failed)}" if failed else None


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.object(socket, "gethostname", return_value="host"),
    ):
        os.environ.update(
            RETINUE_HOME=home, RETINUE_LOG_LEVEL="error", TEMPORAL_CONFIG_FILE=os.devnull
        )
        os.environ.pop("TEMPORAL_ADDRESS", None)
        sys.exit(asyncio.run(main()))
