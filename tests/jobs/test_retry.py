"""One run, from a question to a rebased branch, with real sandboxes and git."""

import pytest

from retinue import BadInput, apply, rebase, retry, run_graph
from retinue.testing import Call, Reply, ScriptedModel
from tests.flow_runs import agent, bash, flow
from tests.repo.workspaces.repositories import repository, sh
from tests.runs import reaching

pytestmark = pytest.mark.usefixtures("home")
TASK = 'Change the word <a class="x">, <!-- y --> and ![z](z.png)'


def coder(request):
    """Asks first. After that it runs the last command that it was given, or resolves a conflict."""
    if request.messages[-1].role == "tool":
        return "Changed the file."
    newest = request.messages[-1].text
    if "merged with conflicts" in newest:
        return bash("echo both > file")
    if "RUN `" in newest:
        return bash(newest.rpartition("RUN `")[2].partition("`")[0])
    return Reply(calls=[Call("ask_question", {"question": "Which word?"})])


async def test_a_run_is_answered_retried_and_rebased_under_its_own_id(tmp_path, cli):
    repo, check = repository(tmp_path / "repo"), {"command": "test -e a", "onBase": "skip"}
    check |= {"newTests": ["tests/"], "waive": ["no-proof"]}
    node = agent("coder", "cli-base", check=check)
    node["profile"]["tools"] = {"ask_question": True}
    data = flow([node], check=check, workspace={"repo": str(repo)})
    data["deliverable"]["describe"] = f"{TASK}\u2060"
    data["budget"] = {"maxTokens": 1_000_000}
    async with ScriptedModel(coder) as model:
        host = {"providers": {"openai": model.endpoint}}
        asked = await run_graph(data, **host)
        run = asked.run_id
        assert (asked.result.reason, asked.result.detail) == ("needs-input", "Which word?")
        assert "hidden text was removed" in asked.warnings[0]
        with pytest.raises(BadInput, match="asked: Which word"):
            await retry(run, **host)

        answer = "RUN `echo two > file; touch a`"
        done = await cli("retry", run, answer, "--json", env=reaching(model))
        assert (done.status, done.json["runId"], model.requests[-1].turn) == (0, run, 2), done.err
        calls, first = len(model.requests), await apply(run, branch="b", closes="12")
        spent = (await retry(run, answer, **host)).result.spent_total.tokens
        assert spent.total > 2 * asked.result.spent_total.tokens.total
        with pytest.raises(BadInput, match="raise its cap with --max-tokens"):
            await retry(run, "More", max_tokens=spent.total, **host)

        sh(repo, "touch new; git add new; git commit -qm Second; git switch -qc other")
        assert "main has moved by 1 commit" in (await apply(run, branch="b")).warnings[0]
        with pytest.raises(BadInput, match="no branch, tag or commit 'nowhere'"):
            await rebase(run, onto="nowhere", **host)
        rebased = await rebase(run, **host)
        assert rebased.result.spent_total.tokens == spent
        assert [each.kind for each in rebased.waivers] == ["no-proof"]
        assert "Changed the file." in (await cli("show", run)).out
        moved = await cli("apply", run, "--branch", "b")
        assert "Its old tip was" in moved.out
        assert "has moved" not in moved.out
        assert sh(repo, "git diff --name-only main b; git log -1 --format=%b b").startswith(
            "a\nfile\nChanged the file.\n"
        )
        assert (len(model.requests), first.added) == (calls, 1)

        sh(repo, "echo three > file; git commit -qam Third")
        assert (await rebase(run, onto="other", **host)).result.kind == "winner"
        assert model.requests[-1].turn == 4
        assert (await retry(run, "RUN `rm a`", **host)).result.kind == "no-winner"

    with pytest.raises(BadInput, match="give the worker `previous`"):
        await apply(run, branch="b")
    await apply(run, branch="b", worker="previous")
    assert (
        sh(repo, "git show b:file; git rev-parse b~") == f"both\n{sh(repo, 'git rev-parse other')}"
    )
    assert all(TASK in it.task and "\u2060" not in it.task for it in model.requests)
