"""Runs that continue the patch and the conversation of an earlier one."""

import re

import pytest

from retinue import BadInput, run_graph
from retinue.testing import Reply, ScriptedModel
from tests.core.graph.flow_samples import route
from tests.end_to_end.projects import patch_text
from tests.flow_runs import agent, bash, command, flow
from tests.repo.workspaces.repositories import repository, sh
from tests.runs import graph, is_lead, reaching, spawn, unique

pytestmark = pytest.mark.usefixtures("home")


def obedient(request):
    """A coder runs the first command in its newest task. A lead passes its task on."""
    if is_lead(request):
        return "Finished." if request.turn else Reply(calls=[spawn(request.task.split("\n")[0])])
    if not request.tools or request.results:
        return "Done."
    newest = [each.text for each in request.messages if "RUN `" in each.text][-1]
    return bash(newest.split("RUN `")[1].split("`")[0])


def doing(command, data):
    return data | {"deliverable": data["deliverable"] | {"describe": f"RUN `{command}`"}}


@pytest.fixture
def repo(tmp_path):
    return repository(tmp_path / "repo")


@pytest.fixture
async def model():
    async with ScriptedModel(obedient, strict=True) as model:
        yield model


@pytest.fixture
def run(model):
    async def run(command, data, **options):
        providers = {"openai": model.endpoint}
        return await run_graph(doing(command, data), providers=providers, **options)

    return run


def one_coder(repo, harness="cli-base"):
    check = {"command": "test -e a", "onBase": "skip"}
    return flow([agent("coder", harness, check=check)], check=check, workspace={"repo": str(repo)})


@pytest.mark.parametrize("harness", ["cli-base", "codex"])
async def test_a_follow_up_has_the_base_the_patch_and_the_conversation(
    harness, repo, run, model, home
):
    data = one_coder(repo, harness)
    first = await run("echo first > a", data)
    sh(repo, "echo moved > file; git commit -qam later")

    second = await run("cat a file > b", data, from_run=first.run_id)

    patch = await patch_text(home, second.result.out.patch)
    assert [line for line in patch.splitlines() if line[0] == "+"] == [
        *("+++ b/a", "+first", "+++ b/b", "+first", "+one")
    ]
    assert model.requests[-1].turn == 3


async def test_unaccepted_work_and_its_follow_up_are_one_commit(repo, run, model, cli):
    data = graph(check={"command": "test -e a", "onBase": "skip"}, workspace={"repo": str(repo)})
    failed, again = await run("touch b", data), unique()
    with pytest.raises(BadInput, match=f"no winner; give --from one of: {failed.run_id}:s0"):
        await run("touch a", data, from_run=failed.run_id)
    words = ("run", cli.write("graph.json", data), "--task", "RUN `cp b a`", "--id", again)

    done = await cli(*words, "--from", f"{failed.run_id}:s0", env=reaching(model))

    assert done.status == 0, done.err
    told = [request.task for request in model.requests if is_lead(request)][-1]
    assert "The earlier task was:\nRUN `touch b`" in told
    assert "That work was not accepted" in told
    assert (await cli("apply", again, "--branch", "both", "--json")).json["added"] == 1
    message = sh(repo, "git log -1 --format=%B both")
    assert message.startswith("RUN `touch b`\n\nDone.\n")
    assert f"Retinue-Follows: {failed.run_id}:s0" in message
    assert sh(repo, "git diff --name-only main both") == "a\nb"


async def test_a_follow_up_is_refused_or_fails_when_it_makes_no_sense(repo, run, model, tmp_path):
    data, again = one_coder(repo), unique()
    first = (await run("touch a", data)).run_id

    idle = await run("true", data, from_run=first, run_id=again)

    assert "the patch is empty" in idle.ledger[0].reason
    calls = len(model.requests)
    assert await run("true", data, from_run=f"{first}:s0", run_id=again) == idle
    for message, other, options in [
        ("there is no run", data, {"from_run": "never-ran"}),
        ("has no worker", data, {"from_run": f"{first}:s7"}),
        (
            "keeps the earlier run's base",
            one_coder(repository(tmp_path / "b")),
            {"from_run": first},
        ),
        (f"began as a follow-up of {first}:s0", data, {"from_run": "other", "run_id": again}),
    ]:
        with pytest.raises(BadInput, match=message):
            await run("true", other, **options)
    assert len(model.requests) == calls


@pytest.mark.parametrize("fork", [False, True])
async def test_what_a_node_reverts_of_the_earlier_patch_stays_reverted(fork, repo, home):
    workspace = {"repo": str(repo)}
    first = await run_graph(flow([command("make", "touch a")], workspace=workspace))
    nodes = [command("revert", "rm a"), command("add", "touch b")]
    data = flow(nodes, route("revert", "add"), workspace=workspace)
    if fork:
        nodes = [command("start", "true"), *nodes, command("join", "true")]
        edges = route("start", ["revert", "add"]), route(["revert", "add"], "join")
        data = flow(nodes, *edges, workspace=workspace)

    second = await run_graph(data, from_run=first.run_id)

    assert re.findall("diff --git a/(.)", await patch_text(home, second.result.out.patch)) == ["b"]


async def test_a_lead_can_start_a_worker_from_one_that_reverted_the_earlier_patch(repo, home):
    keys = {"workspace": {"repo": str(repo)}}
    first = await run_graph(flow([command("make", "touch a")], **keys))
    spawns = [spawn("RUN `rm a`"), spawn("RUN `touch b`", startFrom="s0")]

    def script(request):
        if not is_lead(request):
            return obedient(request)
        return Reply(calls=[spawns[request.turn]]) if request.turn < 2 else "Finished."

    async with ScriptedModel(script) as model:
        data = graph(check={"command": "test -e b", "onBase": "skip"}, **keys)
        second = await run_graph(data, from_run=first.run_id, providers={"openai": model.endpoint})

    assert re.findall("diff --git a/(.)", await patch_text(home, second.result.out.patch)) == ["b"]
