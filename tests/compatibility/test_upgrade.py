"""Open runs of the last release finish in their sandboxes. Those of the first are migrated."""

import asyncio
import functools
import io
import subprocess
import tarfile
from collections import Counter

import pytest

from retinue import open_run
from retinue.testing import Call, Reply, ScriptedModel
from tests.durability.gated_run import GATED, holds_no_budget, kill, open_gates, workspace_in
from tests.needs import missing, until
from tests.runs import ROOT, graph, is_lead, pending_work, reaching, team, unique

FIRST_RELEASE, LAST_RELEASE = "399fc85", "5b31fde"
# The same as `python -m retinue`, but it first prints which copy of the package it imported.
LAUNCHER = (
    "-c",
    "import retinue, runpy, sys; print(retinue.__file__, file=sys.stderr, flush=True); "
    "runpy.run_module('retinue', run_name='__main__')",
)
AFTER_UPGRADE = "echo >> launches; echo ANSWER=42 later"
CHECK = "test -e tracked && test -e installed && test $(wc -l < launches) = 1"


@functools.cache  # so that it is compiled once
def source_of(commit, parent):
    """A folder that holds the source of a release."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        missing(f"this checkout lacks commit {commit}; run `git fetch --unshallow`")
    folder = parent / f"release-{commit}"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
        files.extractall(folder)
    return folder


@pytest.fixture
def repo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repo")
    script = (
        "git init -q && touch tracked && git add . && git -c user.name=Test "
        "-c user.email=test@example.org -c commit.gpgsign=false commit -qm first"
    )
    subprocess.run(["sh", "-c", script], cwd=folder, check=True)
    return folder


async def start_host(cli, source, model, *arguments):
    """Start `retinue` from the source in a folder, and make sure that it imported that source."""
    env = reaching(model) | {"PYTHONPATH": str(source), "RETINUE_BACKEND": "local"}
    host = await cli.start(*arguments, env=env, program=LAUNCHER)
    await until(lambda: "\n" in host.err)
    assert host.err.splitlines()[0] == str(source / "retinue" / "__init__.py")
    return host


async def runs_an_activity(host, client, workflow_id):
    assert host.process.returncode is None, host.err
    return any(
        activity.last_worker_identity.startswith(f"{host.process.pid}@")
        for activity in await pending_work(client, workflow_id)
    )


@pytest.mark.parametrize("harness", ["cli-base", "codex"])
async def test_a_run_survives_an_upgrade_in_the_middle_of_a_command(
    harness, tmp_path_factory, repo, home, cli, client
):
    release = source_of(LAST_RELEASE, tmp_path_factory.getbasetemp())
    data = graph(harness)
    if harness == "cli-base":
        workspace = {"repo": str(repo), "setup": ["touch installed"]}
        data = graph(harness, check={"command": CHECK}, workspace=workspace)
    file, run_id = cli.write("graph.json", data), unique()

    async with ScriptedModel(team(GATED, AFTER_UPGRADE)) as model:
        old = await start_host(cli, release, model, "run", file, "--id", run_id, "--json")
        live_workspace = await workspace_in(home)
        if harness == "cli-base":
            await holds_no_budget(client, f"{run_id}:s0")
        await kill(old)

        new = await start_host(cli, ROOT, model, "resume", run_id, "--json")
        await until(lambda: runs_an_activity(new, client, f"{run_id}:s0"))
        assert list(home.glob("sandboxes/local/*/files/workspace")) == [live_workspace]
        open_gates(home)  # only here: in a new sandbox, the command would wait for ever
        done = await asyncio.wait_for(new.done(), 90)

    assert done.status == 0, done.err
    assert [(row["status"], row["valid"]) for row in done.json["ledger"]] == [("done", True)] * 2
    assert not done.json["result"]["spentTotal"]["estimated"]
    workers = [request for request in model.requests if not is_lead(request)]
    printed = [request.results[0].split() for request in workers if request.turn == 1]
    assert printed == [["ANSWER=42", "launches=1"], ["ANSWER=42", "later"]]
    assert Counter(request.turn for request in workers) == {0: 2, 1: 2}
    assert [request.turn for request in model.requests if is_lead(request)] == [0, 1, 2]


@pytest.mark.parametrize("shared", [False, True], ids=["by resume", "by a shared host"])
async def test_a_run_of_the_first_release_goes_on_from_its_files_conversation_and_spend(
    shared, tmp_path_factory, repo, home, cli, client, monkeypatch
):
    release, run_id = source_of(FIRST_RELEASE, tmp_path_factory.getbasetemp()), unique()
    check = {"command": "test -e before && test -e after"}
    file = cli.write("graph.json", graph(check=check, workspace={"repo": str(repo)}))
    monkeypatch.setenv("RETINUE_TASK_QUEUE", unique("queue"))
    monkeypatch.setenv("RETINUE_ALLOWED_REPOS", str(repo))

    def before(request):
        command = GATED if request.turn else "touch before; echo remember-this"
        return Reply(calls=[Call("bash", {"command": command})])

    def after(request):
        done = "touch after" in str(request.messages)
        return "Done." if done else Reply(calls=[Call("bash", {"command": "touch after"})])

    async with ScriptedModel(team("work", worker=before)) as first:
        arguments = ("run", file, "--id", run_id, *["--remote"] * shared)
        old = [await start_host(cli, release, first, *arguments)]
        if shared:
            old.append(await start_host(cli, release, first, "worker"))
        await workspace_in(home)
        for process in old:
            await kill(process)
    async with ScriptedModel(team("work", worker=after)) as second:
        began = (await client.get_workflow_handle(run_id).describe()).run_id
        await start_host(cli, ROOT, second, *(["worker"] if shared else ["resume", run_id]))

        async def migrated():
            return (await client.get_workflow_handle(run_id).describe()).run_id != began

        await until(migrated)
        run = await open_run(run_id)
        result = (await run.outcome()).result

    assert result.kind == "winner", result
    assert "remember-this" in str(next(it for it in second.requests if not is_lead(it)).messages)
    turns = [entry for entry in await run.journal() if entry.kind == "spent"]
    since = {entry.worker_id: entry.total.tokens.total for entry in turns}
    assert result.spent_total.tokens.total > sum(since.values()) > 0
