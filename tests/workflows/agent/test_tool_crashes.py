"""Real OpenCode calls host tools, and its host is killed before, during and after the calls."""

import signal
from collections import Counter
from contextlib import contextmanager, suppress

import psutil
import pytest

from retinue import open_run
from retinue.testing import Call, Reply, ScriptedModel
from tests.needs import until
from tests.runs import graph, history_of, processes_with, reaching, team, unique

APP = """
import os, time
from retinue import ToolContext, tool

def record(name, context, *, until="."):
    with open("calls", "a") as calls:
        print(name, context.call_id, file=calls)
    while not os.path.exists(until):
        time.sleep(0.05)
    return f"{name} is done"

@tool
def early(context: ToolContext):
    return record("early", context)

@tool
def pay(context: ToolContext):
    return record("pay", context, until="second-host")

@tool(idempotent=True)
def look_up(context: ToolContext):
    return record("look_up", context, until="second-host")

@tool
def report(context: ToolContext):
    # Too long for a socket's buffer, so a relay that stands still cannot have had it.
    return record("report", context, until="report-may-end") + "." * 2_000_000

@tool(approval=True)
def refund(context: ToolContext, order: int):
    return record("refund", context)
"""
TOOLS = ["early", "pay", "look_up", "report", "refund"]


@contextmanager
def frozen(home, program):
    """Make a program in this home's one sandbox stand still."""
    found = set()
    for outer in processes_with(f"{home}/sandboxes/"):
        for process in outer.children(recursive=True):
            with suppress(psutil.Error):
                if program in " ".join(process.cmdline()):
                    process.suspend()
                    found.add(process)
    assert found
    try:
        yield
    finally:
        for process in found:
            with suppress(psutil.Error):
                process.resume()


@pytest.mark.timeout(300)
async def test_every_call_gets_its_answer_and_none_runs_twice_by_accident(home, cli, client):
    run_id, may_answer = unique(), []
    worker_id, calls = f"{run_id}:s0", cli.write("calls", "")

    async def worker(request):
        if request.turn == 0:
            await until(lambda: may_answer)
            return Reply(calls=[Call("early")])
        if request.turn == 1:
            refunds = [Call("refund", {"order": order}) for order in (1, 2)]
            return Reply(calls=[Call("pay"), Call("look_up"), Call("report"), *refunds])
        return "ANSWER=42"

    def ran():
        return Counter(line.split()[0] for line in calls.read_text().splitlines())

    async def recorded(text):
        return text in str(await history_of(client, worker_id))

    async def kill(host):
        host.signal(signal.SIGKILL)
        await host.done()

    async with ScriptedModel(team("x", worker=worker)) as model:
        data = graph("opencode", tools=TOOLS)
        data["budget"]["deadlineMs"] = 280_000
        command = ("run", cli.write("graph.json", data), "--id", run_id, "--json")
        command += ("--app", cli.write("app.py", APP))

        # Before: OpenCode reads the model's reply, and makes its call, only when the host is dead.
        host = await cli.start(*command, env=reaching(model))
        await until(lambda: len(model.requests) == 2, 120)
        with frozen(home, "--format=json"):
            may_answer.append(True)
            await until(lambda: recorded('signal_name: "charge"'))  # the reply has gone out
            await kill(host)
        assert not ran()

        # During `pay` and `look_up`, after `report`, and while both refunds are parked.
        host = await cli.start(*command, env=reaching(model))
        run = await open_run(run_id)
        await until(lambda: len(ran()) == 4)

        async def both_parked():
            return len(parked := await run.approvals()) == 2 and parked

        first, second = sorted(await until(both_parked), key=lambda each: each.arguments)
        await until(lambda: first.call_id in host.err)
        with frozen(home, "relay.py"):
            cli.write("report-may-end", "")
            await until(lambda: recorded("report is done"))
            await kill(host)

        cli.write("second-host", "")
        host = await cli.start(*command, env=reaching(model))
        await until(lambda: ran()["look_up"] == 2)
        assert "refund" not in ran()
        for decision in (
            ("approve", run_id, first.call_id),
            ("deny", run_id, second.call_id, "--reason", "Too old."),
        ):
            decided = await cli(*decision)
            assert decided.status == 0, decided.err
        assert (await host.done()).json["result"]["kind"] == "winner"

    turns = model.requests[1:-1]
    assert [request.turn for request in turns] == [0, 1, 2]
    assert turns[1].results == ["early is done"]
    pay, look_up, report, approved, denied = turns[2].results
    assert "The outcome of this call is unknown" in pay
    assert (look_up, approved) == ("look_up is done", "refund is done")
    assert "The tool call succeeded but the output was truncated" in report  # by OpenCode
    assert denied == "The call was denied, and did not run. Too old."
    assert ran() == {"early": 1, "pay": 1, "look_up": 2, "report": 1, "refund": 1}
    assert len(set(calls.read_text().splitlines())) == 5  # the retry had the same call id
