"""`sharedSandbox`, in real sandboxes. The fixture `home` fails a test that leaves one behind."""

import asyncio
import json
import os
import signal

import pytest

from retinue import BadInput, Host, open_run
from retinue.harnesses.registry import HARNESSES, programs_for
from retinue.journal.chain import executions
from retinue.journal.view import View
from retinue.runtime.client.run_handle import children_closed
from retinue.testing import ScriptedModel
from tests.core.graph.flow_samples import route
from tests.durability.gated_run import kill
from tests.end_to_end.projects import patch_text
from tests.end_to_end.test_egress import fetch, policy
from tests.flow_runs import agent, bash, command, flow, node_of
from tests.host.bridge.raw_servers import Scripted, reply
from tests.needs import until
from tests.repo.workspaces.repositories import repository
from tests.runs import (
    graph,
    is_lead,
    leftovers,
    processes_with,
    run_scripted,
    shell_worker,
    spawn,
    team,
    unique,
)
from tests.sandboxes.clouds.fake_sbx import FakeSbx
from tests.sandboxes.clouds.fake_tangle import FakeTangle
from tests.workflows.lead.test_background import about, calls, supervised

pytestmark = pytest.mark.usefixtures("home", "no_indexes")

DEV = {"sharedSandbox": "dev"}
GET = "python3 -c 'import urllib.request as r; print(r.urlopen(\"http://127.0.0.1:{}\").read())'"
# What an editable install and a package manager leave: absolute paths, and the same text by chance.
INSTALL = """python3 -m venv --without-pip .venv
echo "$PWD" > "$(echo .venv/lib/*/site-packages)/project.pth"
printf '#!%s\\nimport app; print(app.N)\\n' "$PWD/.venv/bin/python" > .venv/bin/app
chmod +x .venv/bin/app
mkdir -p node_modules/library; ln -s "$PWD" node_modules/project
echo /workspace > node_modules/library/route; echo ./workspace /workspaces > ~/text"""


def serve(port):
    start = f"setsid python3 -m http.server {port} --bind 127.0.0.1 >/dev/null 2>&1 </dev/null &"
    return f"{start}\nuntil {GET.format(port)} >/dev/null 2>&1; do sleep 0.1; done"


def meet(name, *others):
    """A command that ends only if the others run in the same sandbox at the same time."""
    waits = (f"until [ -e /tmp/{other} ]; do sleep 0.1; done" for other in others)
    return "; ".join([f"touch /tmp/{name}", *waits])


def running(commands):
    """A script in which each node runs its command, and replies with the output."""

    def script(request):
        if not request.tools:
            return "A title"
        return request.results[0] if request.turn else bash(commands[node_of(request)])

    return script


def shared(data, *indexes):
    for index in indexes or (1,):
        data["nodes"][index] |= DEV
    return data


async def replies(outcome):
    view = View(outcome.run_id, await (await open_run(outcome.run_id)).journal())
    return {worker.node: worker.last_message for worker in view.workers.values()}


def kill_the_sandbox(home):
    records = home.glob("sandboxes/local/*/record")
    (record,) = (each for each in records if ":shared" in each.read_text())
    os.killpg(int(record.with_name("group").read_text()), signal.SIGKILL)


async def test_a_flow_shares_servers_and_one_setup_but_each_node_runs_its_own_files(
    tmp_path, home, client, cli, monkeypatch
):
    monkeypatch.setenv("RETINUE_MAX_SANDBOXES", "1")
    monkeypatch.setenv("RETINUE_HISTORY_EVENTS", "1")
    files = "echo N=0 > app.py; echo /workspace > tracked; echo 'cp app.py /tmp/served' > serve.sh"
    ready = "grep -x sleep /proc/*/comm"
    workspace = {
        "repo": str(repository(tmp_path / "repo", files)),
        "install": {"run": INSTALL, "path": [".venv/bin"]},
        "services": [{"name": "api", "run": "sh serve.sh; sleep 613", "ready": ready}],
        "setup": ["echo once >> /tmp/setups; echo $PWD > generated"],
    }
    look = "cd /tmp; app; cat $OLDPWD/node_modules/project/app.py $SOURCE; cd - >/dev/null"
    untouched = "cat tracked node_modules/library/route ~/text /tmp/setups"
    commands = {
        "coder": f"echo N=1 > app.py; touch ~/mine; {serve(8000)}",
        "left": f"echo N=2 > app.py; {meet('left', 'right')}; {look}",
        "right": f"touch new; {meet('right', 'left')}; {look}; ls ~/mine; {untouched}",
    }
    served = "until grep N=2 /tmp/served; do sleep 0.1; done; grep -lx sleep /proc/*/comm | wc -l"
    nodes = [agent(name, **DEV) for name in commands]
    nodes[0]["check"] = {"command": f"! {GET.format(8000)} && app | grep 1", "onBase": "skip"}
    nodes += [
        command("last", f"{GET.format('8000/app.py')}; {served}", **DEV),
        command("other", f"! {GET.format(8000)} 2>&-", sharedSandbox="second"),
    ]
    edges = [route("coder", ["left", "right"]), route(["left", "right"], "last")]
    data = flow(nodes, *edges, route("last", "other"), workspace=workspace)
    data["sandbox"] = {"env": {"SOURCE": "/workspace/app.py"}}

    outcome, _ = await run_scripted(running(commands), data)

    assert outcome.result.kind == "winner", outcome
    said = await replies(outcome)
    assert said["left"].split() == ["2", "N=2", "N=2"]
    assert said["right"].split()[:3] == ["1", "N=1", "N=1"]
    assert "No such file" in said["right"]
    assert said["right"].endswith("/workspace\n/workspace\n./workspace /workspaces\nonce\n")
    assert json.loads(said["last"])["output"] == "b'N=1\\n'\nN=2\n1\n"
    assert json.loads(said["other"])["exitCode"] == 0
    patch = await patch_text(home, outcome.result.out.patch)
    assert [line for line in patch.splitlines() if line.startswith(("diff", "+N"))] == [
        "diff --git a/app.py b/app.py",
        "+N=2",
        "diff --git a/new b/new",
    ]
    assert (outcome.result.spent_total.iterations, outcome.warnings) == (5, ())
    for name in (outcome.run_id, f"{outcome.run_id}:shared0"):
        assert len(await executions(client, name)) > 1
    assert "shared sandbox dev (its log: shared0): s0, s1, s2, s3" in (
        (await cli("show", outcome.run_id)).out
    )
    assert "Starting api" in (await cli("logs", outcome.run_id, "shared0")).out
    assert "in sandbox `dev`" in (await cli("report", outcome.run_id)).out


async def test_every_agent_cli_works_at_once_and_leaves_its_server_running():
    ports = {name: 8000 + number for number, name in enumerate(HARNESSES)}
    commands = {name: f"{serve(port)}; {meet(name, *ports)}" for name, port in ports.items()}
    nodes = [agent(name, name, **DEV) for name in ports]
    tester = command("tester", " && ".join(map(GET.format, ports.values())), **DEV)
    data = flow([*nodes, tester], route(list(ports), "tester"), entry=list(ports))
    data["budget"] = {"maxTokens": 8_000_000}

    outcome, model = await run_scripted(running(commands), data)

    assert [row.status for row in outcome.ledger if row.worker_id] == ["done"] * 5, outcome
    assert json.loads((await replies(outcome))["tester"])["exitCode"] == 0
    assert all(row.spent.tokens.total for row in outcome.ledger[: len(ports)])
    assert outcome.result.spent_total.tokens == model.billed


@pytest.mark.parametrize("harness", ["cli-base", "codex"])
async def test_stopping_a_worker_ends_its_command_but_not_its_server_or_another_worker(harness):
    sleep = f"sleep 61{len(harness)}.{os.getpid()}"

    async def script(request):
        if not is_lead(request):
            if "Stay" in request.task:
                return shell_worker(request)
            return bash(sleep) if request.turn else bash(serve(8000))
        stay = (
            f"Stay. Run `until [ -e /tmp/go ]; do sleep 0.1; done; {GET.format(8000)} && echo OK`"
        )
        match request.turn:
            case 0:
                return calls(spawn("Serve.", background=True), spawn(stay, background=True))
            case 1:
                await until(lambda: processes_with(sleep))
                return calls(about("cancel_worker", "s0"))
            case 2:
                await until(lambda: not processes_with(sleep))
                return calls(spawn("Stay. Run `touch /tmp/go`"))
        return "Done."

    data = shared(supervised(harness, check={"matches": "(?m)^OK"}))
    outcome, _ = await run_scripted(script, data)

    assert [(row.status, row.valid) for row in outcome.ledger] == [
        ("cancelled", False),
        ("done", True),
        ("done", False),
    ]


async def test_a_lost_sandbox_takes_its_workers_down_and_the_next_gets_a_new_one(
    home, unchanged_repo
):
    sleep = f"sleep 614.{os.getpid()}"
    spawns = team(
        [f"touch kept /tmp/old; {sleep}"] * 2, "ls /tmp/old; touch /tmp/new", "ls /tmp/new"
    )

    async def script(request):
        if is_lead(request) and request.turn == 2:  # while no worker is in it
            kill_the_sandbox(home)
            await until(lambda: not processes_with(f"{home}/sandboxes/"))
        return spawns(request)

    data = shared(graph(check={"contains": "No such"}, workspace={"repo": str(unchanged_repo)}))
    del data["budget"]["deadlineMs"]  # so that a sandbox keeps its files
    run = asyncio.create_task(run_scripted(script, data))
    await until(lambda: run.done() or len(processes_with(sleep)) == 2)
    kill_the_sandbox(home)
    outcome, _ = await run

    assert [(row.status, row.valid) for row in outcome.ledger] == (
        [("down", False)] * 2 + [("done", True)] * 2
    )
    for row in outcome.ledger[:2]:
        assert "b/kept" in await patch_text(home, row.patch)
    assert 'the shared sandbox "dev" was replaced' in outcome.warnings[0]


@pytest.mark.parametrize("target", ["", ":shared0"], ids=["run", "owner"])
async def test_a_terminate_leaves_no_sandbox(target, client, home, unchanged_repo):
    sleep = f"sleep 615.{os.getpid()}"
    data = shared(graph(workspace={"repo": str(unchanged_repo)}))
    async with (
        ScriptedModel(team(f"touch kept; {sleep}", "echo ANSWER=42")) as model,
        Host(providers={"openai": model.endpoint}) as host,
    ):
        run = await host.start(data)
        await until(lambda: processes_with(sleep))
        await client.get_workflow_handle(run.id + target).terminate()
        outcome = await run.outcome()
        await children_closed(run.id, run.temporal)
        first = View(run.id, await run.journal()).agent("s0").settled

        assert not leftovers(home)
    if target:
        assert [row.status for row in outcome.ledger] == ["down", "done"]
    else:
        assert "b/kept" in await patch_text(home, first.patch)


async def test_a_server_and_a_worker_outlast_a_killed_host(cli):
    sleep, run_id = f"sleep 616.{os.getpid()}", unique()
    nodes = [
        command("server", serve(8000), **DEV),
        command("wait", f"echo >> /tmp/starts; {sleep}", **DEV),
        command("tester", f"{GET.format(8000)} >/dev/null && wc -l < /tmp/starts", **DEV),
    ]
    file = cli.write("graph.json", flow(nodes, route("server", "wait"), route("wait", "tester")))
    host = await cli.start("run", file, "--id", run_id)
    await until(lambda: any(each.name() == "sleep" for each in processes_with(sleep)))
    await kill(host)
    next(each for each in processes_with(sleep) if each.name() == "sleep").kill()

    done = await cli("resume", run_id, "--json")

    result = json.loads(done.json["result"]["out"]["content"])
    assert result == {"tester": {"exitCode": 0, "output": "1\n"}}


async def test_a_resumed_worker_has_its_path_again_and_a_lead_may_share(unchanged_repo):
    def script(request):
        if not request.tools:
            return "A title"
        if is_lead(request):
            turns = [bash("touch /tmp/lead"), calls(spawn("One.")), calls(spawn("Two.")), "Done."]
            return turns[request.turn]
        return request.results[0] if request.turn % 2 else bash("pwd; ls /tmp/lead; echo >> file")

    data = supervised(lead="codex", edge={"continuity": "resume"})
    data["workspace"] = {"repo": str(unchanged_repo)}
    outcome, model = await run_scripted(script, shared(data, 0, 1))

    first, second = [it.results[0] for it in model.requests if it.turn % 2 and not is_lead(it)]
    assert first == second
    assert first.endswith("/workspace\n/tmp/lead\n")
    assert outcome.ledger[0].patch != outcome.ledger[1].patch


async def test_a_failed_setup_fails_the_workers_and_is_tried_again():
    data = shared(graph(workspace={"setup": ["echo no database; exit 3"]}))

    outcome, _ = await run_scripted(team(["true", "true"], "true"), data)

    assert outcome.result.reason == "setup-failed"
    assert [(row.status, "no database" in row.reason) for row in outcome.ledger] == [
        ("down", True)
    ] * 3


async def test_a_server_reaches_the_network_after_its_worker_has_ended():
    async with Scripted(reply(body=b"package")).on_loopback() as listed:
        later = f"until [ -e /tmp/go ]; do sleep 0.1; done; {fetch(listed)} > /tmp/new"
        wait = "touch /tmp/go; until [ -e /tmp/got ]; do sleep 0.1; done; cat /tmp/got"
        nodes = [
            command("server", f"({later}; mv /tmp/new /tmp/got) &", **DEV),
            command("tester", wait, **DEV),
        ]
        data = flow(nodes, route("server", "tester"), sandbox=policy("strict", listed))
        outcome, _ = await run_scripted(team(), data)

    assert json.loads((await replies(outcome))["tester"])["output"] == "package\n"


async def test_agent_clis_share_the_one_port_of_an_sbx_sandbox(tmp_path, monkeypatch):
    workspace = {"repo": str(repository(tmp_path / "repo")), "install": "echo $PWD > ~/where"}
    mine = '[ "$(cat ~/where)" = "$PWD" ] && echo MINE=$((0+1))'
    commands = {name: f"{meet(name, 'a', 'b')}; {mine}" for name in "ab"}
    nodes = [*(agent(name, "codex", **DEV) for name in "ab"), command("c", "true")]
    data = flow(nodes, route(["a", "b"], "c"), entry=["a", "b"], workspace=workspace)
    async with FakeSbx(programs=await programs_for(HARNESSES["codex"], "native")) as sbx:
        for name, value in sbx.env.items():
            monkeypatch.setenv(name, value)
        outcome, _ = await run_scripted(running(commands), data, backend="sbx")

        assert sbx.boxes == {}
    said = await replies(outcome)
    assert ["MINE=1" in said[name] for name in "ab"] == [True, True], said


async def test_nodes_that_need_different_backends_or_settings_are_refused(monkeypatch):
    async def refusal(data, **options):
        with pytest.raises(BadInput) as raised:
            await run_scripted(lambda _: pytest.fail("a model was called"), data, **options)
        return str(raised.value)

    both = 'sharedSandbox is "dev", as is that of'
    said = await refusal(shared(supervised(lead="codex"), 0, 1), backend="process")
    assert f'nodes[0].{both} nodes[1], but this lead runs on "local" and the workers on' in said

    data = shared(graph(workspace={"services": [{"name": "api", "run": "true"}]}))
    assert "its services would hold the ports" in await refusal(data, backend="process")

    data = flow([agent("a", **DEV), agent("b", "opencode", **DEV)], route("a", "b"))
    data["nodes"][1]["profile"]["model"]["provider"] = "tangle-router"
    async with FakeTangle() as tangle:
        for name, value in tangle.env.items():
            monkeypatch.setenv(name, value)
        said = await refusal(data, backend="tangle")
    assert f'nodes[1].{both} nodes[0], but the "tangle" service runs this agent itself' in said
