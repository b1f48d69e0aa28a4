"""Large things pass through a run without passing through its history."""

import asyncio
import json

import psutil
import pytest

from retinue import open_run, tool
from retinue.harnesses.opencode import OpenCode
from retinue.harnesses.protocol import Launch
from retinue.testing import Call, Reply
from tests.runs import graph, history_of, run_scripted, team, told_to_lead

pytestmark = pytest.mark.usefixtures("home")

MB = 1_000_000


async def largest_event(client, *workflow_ids):
    histories = [await history_of(client, each) for each in workflow_ids]
    return max(event.ByteSize() for events in histories for event in events)


@pytest.mark.parametrize("harness", ["cli-base", "opencode"])
async def test_a_10_mb_reply_is_checked_whole_and_kept_whole(harness, client):
    reply = "x" * 5 * MB + " ANSWER=42 " + "y" * 5 * MB
    data = graph(harness, budget={"maxIterations": 1})
    # As a raw stream, since the scripted model would heed the output limit that OpenCode sends.
    chunk = {"choices": [{"index": 0, "delta": {"content": reply}, "finish_reason": "stop"}]}
    stream = Reply(body=f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")

    outcome, model = await run_scripted(team("x", worker=lambda request: stream), data)

    assert outcome.result.kind == "winner", outcome.result
    out = outcome.result.out
    assert "characters cut" in out.content
    assert (await (await open_run(outcome.run_id)).blob(out.whole_content)).decode() == reply
    assert "characters cut" in json.loads(told_to_lead(model)[0])["reply"]
    assert await largest_event(client, outcome.run_id, outcome.result.worker_id) < 80_000


async def test_10_mb_tool_results_and_arguments_are_cut_for_the_model_and_history(client):
    @tool
    def dump() -> str:
        return "start " + "é" * 5 * MB + " end"

    def worker(request):
        calls = [
            Call("dump", {}),
            Call("write_file", {"path": "big", "content": "z" * 10 * MB}),
            Call("bash", {"command": "cat big; wc -c < big"}),
        ]
        return "ANSWER=42" if request.turn else Reply(calls=calls)

    data = graph(tools=["dump"], budget={"maxIterations": 1})
    outcome, model = await run_scripted(team("x", worker=worker), data, tools=[dump])

    dumped, _, printed = model.requests[-2].results
    assert (dumped[:7], dumped[-5:]) == ("start é", "é end")
    assert "characters cut" in dumped
    assert printed.endswith("zz10000000\n")
    assert await largest_event(client, outcome.run_id, outcome.result.worker_id) < 80_000


async def test_a_turn_with_more_calls_and_results_than_fit_in_a_payload_completes(client):
    @tool
    def page() -> str:
        return "\x01" * 30_000

    def script(request):
        return "Done." if request.turn else Reply(calls=[Call("page", {})] * 210)

    outcome, model = await run_scripted(script, graph(lead_tools=["page"]), tools=[page])

    assert outcome.result.reason == "no-children-spawned"
    assert "10 more were dropped" in json.dumps(model.requests[1].body["messages"][-1])
    assert await largest_event(client, outcome.run_id) < 1_200_000


PRINTER = """
import asyncio
import json
for n in range(60_000):
    print(json.dumps({"type": "step_start", "part": {}}))
    print(json.dumps({"type": "text", "part": {"text": f"{n} " + "x" * 1000}}))
print(json.dumps({"type": "step_start", "part": {}}))
print(json.dumps({"type": "text", "part": {"text": "ANSWER=42"}}))
print(json.dumps({"type": "step_finish", "part": {"reason": "stop"}}))
"""


async def test_an_agent_that_prints_60_000_events_costs_little_history_and_memory(
    client, monkeypatch
):
    launch = Launch(argv=["python3", "-"], env={}, files={}, stdin=PRINTER.encode())
    monkeypatch.setattr(OpenCode, "launch", lambda *_: launch)
    await run_scripted(team(), graph("opencode"))  # so that imports do not count as growth
    process, sizes = psutil.Process(), []

    async def measure():
        while True:
            sizes.append(process.memory_info().rss)
            await asyncio.sleep(0.05)

    measuring = asyncio.create_task(measure())
    outcome, _ = await run_scripted(team("x"), graph("opencode"))
    measuring.cancel()

    assert outcome.result.out.content == "ANSWER=42"
    assert max(sizes) - sizes[0] < 40 * MB  # the agent printed over 60 MB
    events = await history_of(client, outcome.result.worker_id)
    assert sum(event.ByteSize() for event in events) < 30_000
