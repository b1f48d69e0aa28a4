"""Time a host tool call from inside a sandbox, through the relay, the bridge and Temporal.

Real OpenCode runs a small client, which calls the MCP address in OpenCode's own configuration. So
the path is an agent's, and the figure holds neither a model turn nor OpenCode's own work.
"""

import os
import shlex
import statistics
import time
from unittest.mock import patch

from benchmarks.figure import Figure
from benchmarks.testbed import Testbed
from retinue import run_graph
from retinue.testing import Call, Reply, Request, ScriptedModel

CALLS = 200
WARM_UP = 10

CLIENT = """
import http.client, json, os, sys, time, urllib.parse

link = json.load(open(os.environ["OPENCODE_CONFIG"]))["mcp"]["retinue"]
url = urllib.parse.urlsplit(link["url"])
headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
for number in range(int(sys.argv[1])):
    params = {"name": "echo", "arguments": {"number": number}}
    body = json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params})
    start = time.perf_counter()
    connection = http.client.HTTPConnection(url.netloc)
    connection.request("POST", url.path, body, {**headers, **link["headers"]})
    answer = json.load(connection.getresponse())
    print(time.perf_counter() - start)
    assert answer["result"]["content"][0]["text"] == str(number), answer
"""


async def tool_call(testbed: Testbed) -> list[Figure]:
    """What a host tool call takes beyond the tool's own time, for calls made one by one."""
    own_seconds: list[float] = []

    def echo(number: int) -> int:
        start = time.perf_counter()
        time.sleep(0.005)
        own_seconds.append(time.perf_counter() - start)
        return number

    with patch.dict(os.environ, testbed.environment, clear=True):
        async with ScriptedModel(script) as model:
            outcome = await run_graph(graph(), tools=[echo], providers={"openai": model.endpoint})
    assert outcome.result.kind == "winner", outcome
    trips = zip(outcome.result.out.content.split(), own_seconds, strict=True)
    overheads = [1000 * (float(trip) - own) for trip, own in trips][WARM_UP:]
    percentiles = statistics.quantiles(overheads, n=100)
    return [Figure("Median round trip", percentiles[49], "ms", note=f"p95: {percentiles[94]:.1f}")]


def script(request: Request) -> Reply | str:
    if request.turn:
        return request.results[0]
    if "spawn_worker" in request.tools:
        return Reply(calls=[Call("spawn_worker", {"worker": "caller", "task": "Call."})])
    command = shlex.join(["python3", "-c", CLIENT, str(WARM_UP + CALLS)])
    return Reply(calls=[Call("bash", {"command": command, "timeout": 600_000})])


def graph() -> dict[str, object]:
    def node(name: str, harness: str, tool: str) -> dict[str, object]:
        model = {"provider": "openai", "default": "scripted"}
        profile = {"name": name, "harness": harness, "model": model, "tools": {tool: True}}
        return {"id": name, "profile": profile}

    edge = {"from": "lead", "to": "caller", "directive": "delegates/worker-brief/v1"}
    return {
        "nodes": [
            node("lead", "cli-base", "agent_runtime_coordination_spawn_worker"),
            node("caller", "opencode", "echo"),
        ],
        "edges": [{"kind": "delegates", **edge}],
        "deliverable": {"describe": "Time the calls.", "check": {"matches": r"\A[0-9.\s]+\Z"}},
        "budget": {"maxIterations": 1, "deadlineMs": 600_000},
    }
