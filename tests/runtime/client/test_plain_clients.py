"""Temporal clients that know nothing of Retinue."""

import asyncio
import json
import shutil
import signal
import sys

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowFailureError, WorkflowUpdateFailedError
from temporalio.common import RawValue

from retinue import Host, tool
from retinue.runtime.client.embedded_server import VERSION
from retinue.storage.programs import npm_package
from retinue.testing import Call, Reply, ScriptedModel
from tests.needs import until
from tests.runs import ROOT, graph, is_lead, node, team, unique
from tests.runtime.hosts import ANSWER, execute, program, worker

pytestmark = [
    pytest.mark.usefixtures("home"),
    # The SDK leaves that behind when a workflow's constructor refuses its input.
    pytest.mark.filterwarnings("ignore:coroutine .*run_workflow. was never awaited"),
]

WORKER_PY = (str(ROOT / "worker.py"),)
EXAMPLES = ROOT / "examples" / "clients"


def raw(encoding, data):
    return RawValue(Payload(metadata={"encoding": encoding}, data=data))


async def test_worker_py_serves_the_temporal_cli_and_remote_runs_until_sigterm(cli, tmp_path):
    temporal, queue = await program("temporalio-cli", VERSION, "temporal"), unique("queue")
    start = (temporal, "workflow", "execute", "--type", "GraphRun", "--task-queue", queue)
    advised = ("--task-timeout", "3s", "--id-reuse-policy", "RejectDuplicate", "-o", "json")
    file, run_id = cli.write("graph.json", graph()), unique()
    async with ScriptedModel(team(ANSWER)) as model:
        host = await worker(cli, model, queue, program=WORKER_PY)
        command = (*start, *advised, "--workflow-id", run_id, "--input-file", file)
        status, said = await execute(*command)
        _, again = await execute(*command)
        failed, faults = await execute(*start, "--input", '{"nodes": 7}')
        remote = await cli("run", file, "--remote", "--json", env={"RETINUE_TASK_QUEUE": queue})
    host.signal(signal.SIGTERM)
    ended = await host.done()

    assert status == 0, said
    outcome = json.loads(said)["result"]
    assert (outcome["runId"], outcome["result"]["out"]["content"].strip()) == (run_id, "ANSWER=42")
    assert outcome["ledger"][0]["from"] == "lead"
    assert json.loads(again)["runId"] == json.loads(said)["runId"]  # Temporal's own id
    assert (bool(failed), "nodes is 7" in faults) == (True, True), faults
    assert (remote.status, remote.json["result"]["kind"]) == (0, "winner")
    assert (ended.status, ended.out) == (0, "")


async def test_every_kind_of_bad_input_fails_the_workflow_for_good(client, tmp_path, monkeypatch):
    monkeypatch.setenv("RETINUE_ALLOWED_REPOS", str(tmp_path / "allowed"))
    keyless = graph()
    keyless["nodes"][1] = node("coder", model={"provider": "anthropic", "default": "scripted"})
    cases = [
        ([], "takes one argument, the graph as JSON, but got 0"),
        ([graph(), graph()], "but got 2"),
        ([raw(b"json/plain", b"{nodes: [")], "not JSON"),
        ([raw(b"json/plain", b'"\xff\xfe"')], "not JSON"),
        ([raw(b"json/plain", b"[" * 100_000)], "not JSON"),
        ([raw(b"binary/encrypted", b"\x00\x01")], "binary/encrypted"),
        ([raw(b"json/protobuf", b"{}")], "not JSON"),
        ([RawValue(Payload(data=b"{}"))], "not JSON"),
        ([b"bytes"], "the graph"),
        ([None], "the graph"),
        ([json.dumps(graph())], "the graph"),
        ([graph(budgte={}, edges=[{"kind": "delegates"}])], 'Did you mean "budget"?'),
        ([graph(tools=["refund"])], "refund"),
        ([graph(check={"ref": "tidy"})], "tidy"),
        ([keyless], "set ANTHROPIC_API_KEY"),
        ([graph(workspace={"repo": str(tmp_path)})], "RETINUE_ALLOWED_REPOS"),
        ([graph(driverBackend="process")], "driverBackend"),
    ]
    queue = unique("queue")

    async def failure(arguments):
        with pytest.raises(WorkflowFailureError) as failed:
            await client.execute_workflow("GraphRun", args=arguments, id=unique(), task_queue=queue)
        return failed.value.cause

    async with (
        ScriptedModel(team()) as model,
        Host(task_queue=queue, providers={"openai": model.endpoint}),
    ):
        failures = await asyncio.gather(*(failure(arguments) for arguments, _ in cases))

    for (_, named), found in zip(cases, failures, strict=True):
        assert (found.type, found.non_retryable) == ("InvalidGraph", True)
        assert named in found.message
    assert model.requests == []


@pytest.fixture
async def asking(monkeypatch):
    """A queue whose lead asks to look up and to wipe, and then has the job done."""
    ran, queue = [], unique("queue")

    @tool(approval=True)
    def look_up() -> str:
        """Look something up."""
        ran.append("look_up")
        return "found"

    @tool(approval=True)
    def wipe() -> str:
        """Wipe everything."""
        ran.append("wipe")
        return "wiped"

    def script(request):
        if is_lead(request) and request.turn == 0:
            return Reply(calls=[Call("look_up", {}), Call("wipe", {})])
        return team((), ANSWER)(request)

    monkeypatch.setenv("RETINUE_TASK_QUEUE", queue)
    async with (
        ScriptedModel(script) as model,
        Host(task_queue=queue, tools=[look_up, wipe], providers={"openai": model.endpoint}),
    ):
        yield queue, model, ran


async def test_a_plain_client_reads_a_run_and_its_bad_updates_are_refused(asking, client):
    queue, model, ran = asking
    data = graph(lead_tools=["look_up", "wipe"])
    run = await client.start_workflow("GraphRun", data, id=unique(), task_queue=queue)

    async def both():
        return len(calls := await run.query("approvals")) == 2 and calls

    calls = {call["tool"]: call for call in await until(both)}
    for name, arguments in [
        ("approve", [{"callId": "nobody"}]),
        ("approve", []),
        ("deny", ["text"]),
        ("steer", [7]),
        ("steer", [" "]),
        ("steer", ["one", "two"]),
        ("steer", [raw(b"json/plain", b"{")]),
    ]:
        with pytest.raises(WorkflowUpdateFailedError):
            await run.execute_update(name, args=arguments)
    status = await run.query("status")
    await run.execute_update("deny", {"callId": calls["wipe"]["callId"], "reason": "Not today."})
    await run.execute_update("approve", {"callId": calls["look_up"]["callId"]})

    assert (await run.result())["result"]["kind"] == "winner"
    assert ran == ["look_up"]
    assert "Not today." in model.requests[1].results[1]
    page = (ROOT / "docs" / "guides" / "clients.md").read_text()
    assert [key for key in (*status, *calls["wipe"]) if f"`{key}`" not in page] == []


@pytest.mark.parametrize("name", ["run.py", "run.mts"])
async def test_the_documented_snippet_steers_approves_and_denies(name, asking, tmp_path):
    _, model, ran = asking
    interpreter = (sys.executable,)
    if name == "run.mts":
        interpreter = (await program("nodejs", "22", "node"), "--no-warnings")
        modules = await npm_package("@temporalio/client", "1.28.0") / "node_modules"
        (tmp_path / "node_modules").symlink_to(modules)
    shutil.copy(EXAMPLES / name, tmp_path)
    (tmp_path / "graph.json").write_text(json.dumps(graph(lead_tools=["look_up", "wipe"])))

    status, said = await execute(*interpreter, name, "graph.json", unique(), cwd=tmp_path)

    assert status == 0, said
    assert json.loads(said)["result"]["out"]["content"].strip() == "ANSWER=42"
    assert ran == ["look_up"]
    assert "Keep it short." in json.dumps(model.requests[-1].body)
