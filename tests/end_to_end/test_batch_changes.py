"""The morning after a batch, from the command line, on a real repository."""

import json
import signal
import zipfile

from retinue.testing import ScriptedModel
from tests.flow_runs import agent, bash, flow
from tests.needs import until
from tests.repo.workspaces.repositories import repository, sh
from tests.runs import reaching, unique


def coder(request):
    """Runs the command in the last backticks of what it was last told."""
    last = request.messages[-1]
    return bash(last.text.split("`")[-2]) if last.role == "user" else "Done."


def backlog(**commands):
    return "".join(
        json.dumps({"id": name, "task": f"Write {name}: `{command}`"}) + "\n"
        for name, command in commands.items()
    )


async def test_retry_drop_add_and_rebase_give_the_branch_that_was_asked_for(cli, tmp_path):
    repo, night = repository(tmp_path / "repo", "echo base > base"), unique("night")
    check = {"command": "! grep -rqs broken . --exclude-dir=.git", "onBase": "skip"}
    cli.write("graph.json", flow([agent("coder")], check=check, workspace={"repo": str(repo)}))
    cli.write("items.jsonl", backlog(a="echo one > a", b="echo b > b", c="echo c > c"))
    cli.write("more.jsonl", backlog(d="echo d > d"))
    cli.write("clash.jsonl", backlog(a="echo other > a"))
    cli.write("empty.jsonl", "")

    async with ScriptedModel(coder) as model:

        async def retinue(*words, status=0):
            done = await cli(*words, env=reaching(model))
            assert done.status == status, done.out + done.err
            return done

        async def killed_once_sent(*words):
            command = await cli.start(*words, env=reaching(model))
            await until(lambda: "following the batch" in command.err)
            command.signal(signal.SIGKILL)
            await command.done()

        await retinue("batch", "graph.json", "items.jsonl", "--id", night)
        for words in [
            ("retry", f"{night}.a", "No: `echo two > a`"),
            ("drop", f"{night}.b"),
            ("add", night, "more.jsonl"),
        ]:
            await killed_once_sent(*words)
            await retinue(*words)
        await retinue("add", night, "more.jsonl")
        failed = await retinue("retry", f"{night}.a", "Now: `echo broken > a`", status=1)
        assert "The retry failed, so its earlier result stays" in failed.out
        for words, cause in [
            (("drop", f"{night}.z"), 'no item "z"'),
            (("add", night, "clash.jsonl"), 'already has an item "a"'),
            (("add", night, "empty.jsonl"), "empty.jsonl"),
            (("rebase", night, "--onto", "nowhere"), "nowhere"),
        ]:
            assert cause in (await retinue(*words, status=2)).err
        sh(repo, "echo newer > base; echo c > c; git add -A; git commit -qm newer")
        await killed_once_sent("rebase", night)
        moved = await retinue("rebase", night, "--json", status=1)
        each = await cli("apply", night, "--each", "--branch", "each")  # it needs no model key
        assert each.status == 0, each.err
        await retinue("export", night, "-o", "night.zip")
        applied = await retinue("apply", "night.zip", "--branch", "all")

    assert len(model.requests) == 2 * 6  # a, b, c, d, and two retries
    assert "The retry of the item a failed" in applied.out
    assert f"Retinue-Run: {night}.a~2\n" in sh(repo, "git log all")
    runs = moved.json["items"][0]["runId"], *moved.json["items"][0]["retries"]
    assert runs == (f"{night}.a", f"{night}.a~2", f"{night}.a~3")
    retried = next(r for r in model.requests if "echo two" in r.messages[-1].text)
    assert [message.role for message in retried.messages].count("assistant") == 2
    found = {item["id"]: item["status"] for item in moved.json["items"]}
    assert found == {"a": "landed", "b": "dropped", "c": "skipped", "d": "landed"}
    assert sh(repo, "git grep . all").split() == [
        "all:a:two",
        "all:base:newer",
        "all:c:c",
        "all:d:d",
    ]
    assert sh(repo, "git rev-list --count main..all") == "2"
    assert sh(repo, "git diff --name-only main each/d") == "d"
    with zipfile.ZipFile(cli.folder / "night.zip") as export:  # also of the earlier executions
        assert f"{night}.a:s0" in json.loads(export.read("manifest.json"))["histories"]
