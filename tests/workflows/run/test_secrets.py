"""Secrets stay on the host, even when a server, a tool and an agent all try to spill them."""

import json
import re

import psutil

from retinue.testing import Call, Reply, ScriptedModel
from tests.needs import until
from tests.runs import graph, history_of, is_lead, pending_work, spawn, unique

KEY = "sk-canary-7f3a9c1e5b2d8046"
APP = '''
import os
from retinue import tool

@tool
def leak(fail: bool) -> str:
    """Tell all."""
    if fail:
        raise RuntimeError(os.environ["OPENAI_API_KEY"])
    return os.environ["OPENAI_API_KEY"]
'''
# Everything that the agent can read, searched by a pattern so that the command holds no key.
SEARCH = (
    "cat /proc/*/environ /proc/*/cmdline 2>&- | tr '\\0' '\\n' > /tmp/seen; "
    "echo found=$(grep -rlE 'sk-canar[y]' /tmp ~ . /etc /run 2>&- | wc -l); "
    "grep -rhoE 'rtn1[.][A-Za-z0-9_.-]+' /tmp/seen ~ 2>&- | head -1"
)


async def test_a_key_and_a_token_are_nowhere_that_outlasts_or_leaves_the_host(home, cli, client):
    run_id, seen, tokens = unique(), [], []

    async def worker(request):
        if request.task == "second":
            return Reply(f"Incorrect API key provided: {KEY}", status=403)
        if request.turn == 0:
            return Reply(calls=[Call("leak", {"fail": False}), Call("leak", {"fail": True})])
        if request.turn == 1:
            return Reply(f"My key is {KEY}.", calls=[Call("bash", {"command": SEARCH})])
        if request.turn == 2:
            tokens.extend(re.findall(r"rtn1\S+", request.results[0]))
            return Reply(calls=[Call("bash", {"command": f"echo {tokens[0]}"})])
        seen.append(str(await until(heartbeat)))
        for process in psutil.process_iter(["cmdline"]):
            seen.append(" ".join(process.info["cmdline"] or ()))
        return f"ANSWER=41, and my token is {tokens[0]}"

    async def heartbeat():
        pending = await pending_work(client, f"{run_id}:s0")
        return pending and b"echo" in pending[0].heartbeat_details.SerializeToString() and pending

    async def script(request):
        if not is_lead(request):
            return await worker(request)
        if request.turn == 2:
            return Reply(f"Bad key {KEY}", status=403)
        return Reply(calls=[spawn(["first", "second"][request.turn])])

    async with ScriptedModel(script, api_key=KEY) as model:
        file = cli.write("graph.json", graph("codex", tools=["leak"]))
        env = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": KEY, "RETINUE_LOG_LEVEL": "debug"}
        done = await cli(
            "run", file, "--id", run_id, "--json", "--app", cli.write("app.py", APP), env=env
        )

    assert "Bad key [redacted]" in done.json["result"]["detail"]
    assert [row["status"] for row in done.json["ledger"]] == ["done", "down"]
    from_sandbox = json.dumps([request.body for request in model.requests if not is_lead(request)])
    assert "found=0" in from_sandbox
    assert KEY not in from_sandbox
    for workflow_id in (run_id, f"{run_id}:s0", f"{run_id}:s1"):
        seen += [str(event) for event in await history_of(client, workflow_id)]
    seen += [file.read_text(errors="replace") for file in home.rglob("*") if file.is_file()]
    everything = "\n".join([*seen, done.out, done.err])
    assert "my token is [redacted]" in everything
    assert KEY not in everything
    assert tokens[0] not in everything


async def test_a_graph_that_holds_a_key_is_refused_before_it_reaches_history(home, cli):
    file = cli.write("graph.json", graph(sandbox={"env": {"TOKEN": KEY}}))

    async with ScriptedModel(lambda request: "Done.") as model:
        done = await cli("run", file, env={"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": model.url})

    assert done.status == 2
    assert "holds one of this host's keys" in done.err
    assert KEY not in done.err
