"""Watching a run and speaking to it while it goes on."""

import asyncio
import json
import os
import pty
import sys
from contextlib import suppress

from retinue import open_run
from retinue.cli.render import live
from retinue.host.config.settings import Settings
from retinue.testing import Call, Reply, ScriptedModel
from tests.cli.sample_run import APP
from tests.needs import until
from tests.runs import graph, is_lead, reaching, spawn, team, told_to_lead, unique

LONG = "x" * 150_000 + " and the small print"


def asks_twice(request):
    if is_lead(request):
        calls = [Call("refund", {"note": LONG}), spawn("Refund it.")]
        return "Finished." if request.turn else Reply(calls=calls)
    if request.turn:
        return f"ANSWER=42 {request.results[0]}"
    return Reply(calls=[Call("refund", {"note": "\x1b[2J"})])


async def test_a_person_reads_decides_and_steers_a_remote_run(cli, home, monkeypatch):
    monkeypatch.setenv("RETINUE_TASK_QUEUE", unique("queue"))
    run_id, app = unique(), cli.write("app.py", APP)
    file = cli.write("g.json", graph(tools=["refund"], lead_tools=["refund"]))
    async with ScriptedModel(asks_twice) as model:
        await cli.start("worker", "--app", app, env=reaching(model))
        running = await cli.start("run", file, "--id", run_id, "--remote", "--json")
        await until(lambda: running.err.count("approval wanted") == 2)
        watching = await cli.start("watch", run_id)
        calls = {a.worker_id: a.call_id for a in await (await open_run(run_id)).approvals()}
        of_lead, of_worker = calls[f"{run_id}:lead"], calls[f"{run_id}:s0"]
        shown, vague, unknown, steered = await asyncio.gather(
            cli("show", run_id),
            cli("approve", run_id),
            cli("approve", run_id, of_lead[:-1]),
            cli("steer", run_id, "Be brief."),
        )
        denied = await cli("deny", run_id, of_worker, "--reason", "Too much.", "--by", "support")
        approved = await cli("approve", run_id, "--by", "finance", "--json")
        done, watched = await running.done(), await watching.done()

    assert f"retinue approve {run_id} {of_worker}" in done.err
    assert LONG in shown.out
    assert f"retinue approve {run_id} {of_lead}" in shown.out
    assert (vague.status, unknown.status, steered.status, denied.status) == (2, 2, 0, 0)
    assert of_lead in vague.err
    assert f'Did you mean "{of_lead}"?' in unknown.err
    assert (approved.json["callId"], approved.json["approved"]) == (of_lead, True)
    assert "denied, and did not run. Too much." in done.json["result"]["out"]["content"]
    assert told_to_lead(model)[0] == "refunded"
    assert watched.status == 0
    for words in ("by=support reason=Too much.", "by=finance", "text=Be brief.", "result=winner"):
        assert words in watched.out


async def test_an_agent_clis_log_outlasts_its_host_and_its_cancel(cli, home):
    run_id, file = unique(), cli.write("g.json", graph("codex", tools=["lookup"]))
    app = cli.write("app.py", APP)

    def worker(request):
        command = "sleep 600" if request.turn else "echo $((1000 + 234))"
        return Reply(calls=[Call("bash", {"command": command})])

    async with ScriptedModel(team("x", worker=worker)) as model:
        env = reaching(model) | {"RETINUE_LOG_FORMAT": "plain"}
        first = await cli.start("run", file, "--id", run_id, "--app", app, env=env)
        await until(lambda: f"[{run_id}:s0] worker spawned" in first.err, 120)
        following = await cli.start("logs", run_id, "s0", "--follow")
        await until(lambda: "[result shell] 1234" in following.out, 120)
        first.process.kill()
        hostless, shown, toolless, cancelled = await asyncio.gather(
            cli("logs", run_id, "s0"),
            cli("show", run_id, "--json"),
            cli("run", file, "--id", run_id, env=env),
            cli("cancel", run_id, "--json"),
        )
        resumed = await cli("resume", run_id, env=env)

    assert "[result shell] 1234" in hostless.out
    assert shown.json["workers"][0]["spent"]["tokens"]["input"] > 0
    assert toolless.status == 2
    assert "lookup is not a tool of this host" in toolless.err
    assert cancelled.json == {"runId": run_id, "requested": True}
    assert (resumed.status, resumed.out.splitlines()[0]) == (1, "No winner: cancelled")
    followed, after = await following.done(), await cli("logs", run_id, "s0")
    assert followed.out.count("[result shell] 1234") == 1
    assert "[result shell] 1234" in after.out
    assert "[cancelled]" in after.out


async def test_on_a_terminal_run_draws_a_tree_on_stderr_and_lets_other_output_through(cli, home):
    def worker(request):
        calls = [Call("lookup", {"key": "k"}), Call("refund", {"note": "[/oops]"})]
        return "ANSWER=42" if request.turn else Reply(calls=calls)

    run_id, screen = unique(), bytearray()
    file = cli.write("g.json", graph(tools=["lookup", "refund"]))
    ours, theirs = pty.openpty()

    def read():
        with suppress(OSError):
            while data := os.read(ours, 65536):
                screen.extend(data)

    async with ScriptedModel(team("x", worker=worker)) as model:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "retinue", "run", file, "--id", run_id, "--json"),
            *("--app", cli.write("app.py", APP)),
            env=os.environ | reaching(model) | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=theirs,
        )
        os.close(theirs)
        reading = asyncio.create_task(asyncio.to_thread(read))
        try:
            await until(lambda: f"retinue approve {run_id} ".encode() in screen)
            run = await open_run(run_id)
            await run.approve((await run.approvals())[0].call_id)
            out, _ = await process.communicate()
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await reading
            os.close(ours)

    assert json.loads(out)["result"]["kind"] == "winner"
    for words in ("s0 coder", "waits for approval of refund", "[/oops]", "░", "noise from a tool"):
        assert words in screen.decode()


async def test_a_display_that_fails_or_hangs_does_not_hold_up_the_run(client, monkeypatch):
    async def hangs(*_):
        await asyncio.Event().wait()

    settings = Settings.model_construct(log_format="json")
    async with live.showing(client, unique("absent"), settings, alone=True) as last_events:
        await until(lambda: _finished(last_events))
    monkeypatch.setattr(live, "_log", hangs)
    async with live.showing(client, "any", settings, alone=True) as last_events:
        assert not await _finished(last_events)


async def _finished(last_events):
    done, _ = await last_events()
    return all(task.exception() is None for task in done) and bool(done)
