"""Runs to record for the features of workflow version 2.

Each function takes a run id and a Temporal client. It returns when that run has ended, and fails
if the run did not take the path that it is recorded for.
"""

import asyncio
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from retinue import Host, run_graph
from retinue.core.graph.rules import parse_graph, without_agents
from retinue.core.payloads.checks import GraphCheckInput
from retinue.host.config.home import Home
from retinue.host.config.settings import load_settings
from retinue.journal.batch import read_batch
from retinue.repo.install import build, indexes
from retinue.runtime.client.connection import connect
from retinue.testing import Call, Reply, ScriptedModel
from tests.core.graph.flow_samples import APPROVED, choice, mapping, route
from tests.end_to_end.test_shared_sandboxes import DEV, kill_the_sandbox
from tests.flow_runs import VERDICT, agent, bash, command, flow, in_turn, node_of
from tests.needs import until
from tests.replay.less_common_runs import has_scheduled, host_for, settings
from tests.repo.workspaces.repositories import repository, sh
from tests.runs import (
    ANSWER,
    graph,
    is_lead,
    processes_with,
    run_scripted,
    shell_worker,
    spawn,
    team,
)
from tests.workflows.agent.test_agent_loop import graph_on, reader
from tests.workflows.batch import test_batches as batches
from tests.workflows.common.test_continue_as_new import confirm
from tests.workflows.flow.test_gates import GATE
from tests.workflows.lead.test_background import about, calls, supervised
from tests.workflows.run import test_follow_ups as follow_ups

# The test `old` always fails, and the test `answer` passes once the file has 42.
PROJECT = """
echo 41 > answer
cat > check.sh <<'END'
failure=$(grep -qx 42 answer || echo '<failure/>')
echo "<testsuite><testcase classname='t' name='old'><failure/></testcase>
<testcase classname='t' name='answer'>$failure</testcase></testsuite>" > report.xml
exit 1
END
"""
JUNIT = {
    "command": "sh check.sh",
    "junit": "report.xml",
    "mayFail": "base",
    "mustPass": ["*answer"],
}


@contextmanager
def project(script=PROJECT):
    """A repository. An install in it gets none of this machine's package indexes."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(build, "read_host_indexes", indexes.HostIndexes),
    ):
        yield repository(Path(folder, "repo"), script)


def installed(repo, **check):
    workspace = {"repo": str(repo), "install": "echo built > ~/built", "setup": "cat ~/built"}
    return graph(check=JUNIT | check, workspace=workspace)


def assert_won(outcome):
    assert outcome.result.kind == "winner", outcome


async def install_and_junit(run_id, client):
    def script(request):
        if not is_lead(request):
            return shell_worker(request)
        second = spawn("Run `sed -i s/40/42/ answer`", startFrom="s0")
        return [calls(spawn("Run `echo 40 > answer`")), calls(second), "Done."][request.turn]

    with project() as repo:
        outcome, _ = await run_scripted(script, installed(repo), run_id=run_id)
    assert [row.valid for row in outcome.ledger] == [False, True], outcome


async def background(run_id, client):
    """The lead steers one worker, cancels a running and a queued one, and submits a patch."""
    thinking, steered = set(), asyncio.Event()

    async def lead(request):
        if request.turn == 0:
            return calls(*(spawn(task, background=True) for task in "abc"))
        if request.turn == 1:
            await until(lambda: thinking == {"a", "b"})
            return calls(
                about("observe_agent", "s0"),
                about("steer_agent", "s0", instruction="Be brief."),
                about("cancel_worker", "s2"),
                Call("submit_result", {"result": "Too early."}),
            )
        if request.turn == 2:
            return calls(about("cancel_worker", "s1", reason="wrong way"))
        steered.set()
        if not any(":s0 has ended" in message.text for message in request.messages):
            return "Waiting."
        submit = Call("submit_result", {"result": "Done.", "patchFrom": "s0"})
        return calls(about("observe_agent", "s0", diff=True), submit)

    async def worker(request):
        if request.turn == 0:
            return bash("echo 1 > one")
        thinking.add(request.task)
        await (steered.wait() if request.task == "a" else asyncio.Future())
        return "Written."

    data = supervised(
        check={"command": "test -f one"}, budget={"maxParallel": 2, "maxTokens": 2_000_000}
    )
    data["deliverable"]["from"] = ["lead"]
    outcome, _ = await run_scripted(
        lambda r: (lead if is_lead(r) else worker)(r), data, run_id=run_id
    )
    assert_won(outcome)
    assert outcome.result.worker_id == f"{run_id}:lead", outcome


async def compaction(run_id, client):
    """A worker overflows a window whose size its graph does not state."""
    script = team("x", worker=reader(6, notes="note " * 1500))
    async with ScriptedModel(script, strict=True, window=16_000) as model:
        providers = {"openai": model.endpoint}
        assert_won(await run_graph(graph_on(default="local"), providers=providers, run_id=run_id))


async def lead_compaction(run_id, client):
    tasks = [f"try {number}" for number in range(5)]

    def script(request):
        if not is_lead(request):
            return "ANSWER=42" if request.task.endswith("try 4") else "wrong " * 2000
        return Reply(calls=[spawn(tasks.pop(0))])

    data = graph_on(default="local", contextWindow=12_000)
    outcome, model = await run_scripted(script, data, run_id=run_id)
    assert_won(outcome)
    assert "done, invalid" in [each for each in model.requests if is_lead(each)][-1].task


async def whole_flow(run_id, client):
    """A map, a review loop that resumes its coder, a fork whose join has a conflict, and a gate."""
    check = {"command": "grep -x 42 answer"}
    data = flow(
        [
            agent("plan", readOnly=True),
            command("item", 'touch "$RETINUE_ITEM"'),
            command("collect", "ls"),
            agent("coder", check=check),
            agent("reviewer", readOnly=True, output=VERDICT),
            command("left", "echo L > same"),
            command("right", "echo R > same"),
            agent("merger"),
        ],
        mapping("plan", "item", "collect"),
        route("collect", "coder"),
        route("coder", "reviewer"),
        route("reviewer", ["left", "right"], when=APPROVED),
        route("reviewer", "coder", maxTraversals=1, continuity="resume"),
        route(["left", "right"], "merger"),
        route("merger", "release"),
        choice("release", "ship", {"finish": "shipped"}),
        choice("release", "revise", {"stop": "refused"}),
        check=check,
        gates=[GATE],
    )
    script = in_turn(
        plan=[{"items": ["a", "b"]}],
        coder=[bash("echo 42 > answer"), "Done.", bash("echo why > NOTES"), "Added notes."],
        reviewer=["Needs notes.", {"approve": False}, {"approve": True}],
        merger=[bash("echo LR > same"), "Resolved."],
    )
    async with ScriptedModel(script) as model, host_for(model) as host:
        run = await host.start(data, run_id=run_id)
        async for entry in run.follow():
            if entry.kind == "gate":
                await run.decide("release", "ship", by="ci")
                break
        assert_won(await run.outcome())


async def cli_resume(run_id, client):
    def script(request):
        if not request.tools:
            return "A title"
        if is_lead(request):
            return [calls(spawn("Begin.")), calls(spawn("Go on.")), "Done."][request.turn]
        return [bash("touch kept"), "Begun.", bash("mv kept done"), "Finished."][request.turn]

    data = graph("opencode", check={"command": "test -f done"}, edge={"continuity": "resume"})
    outcome, _ = await run_scripted(script, data, run_id=run_id)
    assert [row.valid for row in outcome.ledger] == [False, True], outcome


async def continued(run_id, client):
    """A running worker, a queued one and an open approval outlast the lead's execution."""
    asked = asyncio.Event()

    async def script(request):
        if is_lead(request):
            if request.turn == 0:
                return calls(spawn("First.", background=True), spawn("Second.", background=True))
            await asked.wait()
            return calls(about("observe_agent", "s1")) if request.turn == 1 else "Waiting."
        if request.task == "Second.":
            return "Nothing."
        return [bash("true"), calls(Call("confirm")), "ANSWER=42"][request.turn]

    data = supervised(tools=["confirm"], budget={"maxParallel": 1, "maxTokens": 1_000_000})
    with settings(history_events=1):
        async with ScriptedModel(script) as model, host_for(model, tools=[confirm]) as host:
            run = await host.start(data, run_id=run_id)
            (approval,) = await until(run.approvals)
            asked.set()
            await until(lambda: sum(map(is_lead, model.requests)) == 3)
            await run.approve(approval.call_id, by="ci")
            assert_won(await run.outcome())


async def continued_cli(run_id, client):
    """A flow and its worker continue as new while the worker's agent CLI runs."""

    def script(request):
        if not request.tools:
            return "A title"
        if node_of(request) == "last":
            return "word " * 8000  # too long for a history, so it goes through the blob store
        return request.results[0] if request.turn else bash(ANSWER)

    data = flow(
        [command("first", "true"), agent("coder", "opencode"), agent("last")],
        route(["first", "coder"], "last"),
        entry=["first", "coder"],
    )
    with settings(history_events=1):
        outcome, _ = await run_scripted(script, data, run_id=run_id)
    assert_won(outcome)


async def shared_sandbox(run_id, client):
    """Two nodes use a sandbox whose owner continues as new, and a third finds it lost."""

    async def script(request):
        if node_of(request) == "alone" and request.turn == 0:
            kill_the_sandbox(Home(load_settings()).path)
        return request.results[0] if request.turn else bash("ls /tmp/first")

    nodes = [command("first", "touch /tmp/first", **DEV), agent("second", **DEV)]
    nodes += [agent("alone"), command("third", "true", **DEV)]
    edges = route("first", "second"), route("second", "alone"), route("alone", "third")
    with settings(history_events=1):
        outcome, _ = await run_scripted(script, flow(nodes, *edges), run_id=run_id)
    assert_won(outcome)
    assert "was replaced" in outcome.warnings[0], outcome


async def follow_up(run_id, client):
    with project() as repo:
        data = follow_ups.one_coder(repo)
        first, _ = await run_scripted(
            follow_ups.obedient, follow_ups.doing("touch a", data), run_id=f"before-{run_id}"
        )
        second, _ = await run_scripted(
            follow_ups.obedient,
            follow_ups.doing("cp a b", data),
            run_id=run_id,
            from_run=first.run_id,
        )
    assert_won(second)


async def graph_check(run_id, client):
    """`retinue check --patch`, with a check that must fail on the base."""
    with project() as repo, settings(allowed_repos=repo):
        whole = parse_graph(installed(repo, onBase="fail", mayFail=["*old"]))
        patch = sh(repo, "echo 42 > answer; git diff; git checkout -q answer") + "\n"
        async with Host(task_queue=run_id) as host:
            context = host._launcher.context
            args = GraphCheckInput(on_base=False, patch=await context.blobs.put(patch.encode()))
            outcome = await context.client.execute_workflow(
                "GraphCheck",
                args=[without_agents(whole, whole.checks[0]), args],
                id=run_id,
                task_queue=run_id,
            )
    assert outcome["result"]["kind"] == "winner", outcome


async def batch(run_id, client):
    """One item is sent back with a conflict, and one is taken out by the first item's check."""
    items = [
        batches.item("a", "echo a > shared", check="grep -q a shared && test ! -e x"),
        batches.item("conflict", "echo b > shared", "grep -q '^<<<' shared && echo a b > shared"),
        batches.item("breaks-a", "touch x", "mv x y"),
    ]

    async def one_has_landed():
        home = Home(load_settings())
        return (await read_batch((await connect(home)).client, home.blobs(), run_id)).done()

    async def a_goes_first(request):
        if "TASK a:" not in request.task:
            await until(one_has_landed)
        return batches.coder(request)

    with (
        project("echo one > shared; mkdir parts; touch parts/0") as repo,
        settings(history_events=100),
    ):
        outcome, _ = await batches.batch_of(
            batches.one_coder(repo), items, a_goes_first, batch_id=run_id, parallel=3, retries=1
        )
    found = [(each.status, len(each.retries)) for each in outcome.items]
    assert found == [("landed", 0), ("landed", 1), ("landed", 1)], outcome


async def batch_cancelled(run_id, client):
    """An item outlasts the execution that started it, and is then cancelled with its batch."""
    items = [batches.item("slow", "sleep 619"), batches.item("quick", "touch a")]

    async def waits_for_it():
        waited = await has_scheduled(client, run_id, "wait_for_item")
        return waited and processes_with("sleep 619")

    with project("mkdir parts; touch parts/0") as repo, settings(history_events=1):
        running = asyncio.create_task(
            batches.batch_of(batches.one_coder(repo), items, batch_id=run_id)
        )
        await until(waits_for_it)
        await client.get_workflow_handle(run_id).cancel()
        outcome, _ = await running
    assert outcome.items[0].status == "skipped", outcome


VERSION_2_RUNS = {
    "install-junit": install_and_junit,
    "background": background,
    "compaction": compaction,
    "lead-compaction": lead_compaction,
    "flow": whole_flow,
    "cli-resume": cli_resume,
    "continued": continued,
    "continued-cli": continued_cli,
    "shared-sandbox": shared_sandbox,
    "follow-up": follow_up,
    "graph-check": graph_check,
    "batch": batch,
    "batch-cancelled": batch_cancelled,
}
