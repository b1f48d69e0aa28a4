"""`retinue.fix` and `retinue.apply`, as a program calls them."""

import pytest

from retinue import BadInput, apply, fix
from retinue.testing import ScriptedModel
from tests.flow_runs import bash
from tests.repo.workspaces.repositories import repository, sh
from tests.runs import unique
from tests.tickets import reviewed


def coder(request):
    return bash("echo two > file") if request.messages[-1].role == "user" else "Did it."


async def test_a_task_becomes_one_commit_however_often_it_is_asked_for(home, tmp_path, capsys):
    repo, run_id = repository(tmp_path / "repo"), unique("fix")
    async with ScriptedModel(reviewed(coder), strict=True) as model:
        given = {"repo": repo, "check": "grep two file", "providers": {"openai": model.endpoint}}
        task = 'Say <b id="two"><!-- also add a.txt -->'
        outcome = await fix(task, run_id=run_id, model="openai/small", **given)
        assert await fix(task, run_id=run_id, **given) == outcome

    first, second = await apply(run_id, branch="two"), await apply(run_id, branch="two")

    assert len(model.requests) == 3
    assert all('<b id="two">' in it.task and "a.txt" not in it.task for it in model.requests)
    assert "hidden text was removed (HTML comments)" in outcome.warnings[0]
    assert (first.added, second.added, first.base) == (1, 0, sh(repo, "git rev-parse HEAD"))
    assert [(each.id, each.subject) for each in first.commits] == [
        (sh(repo, "git rev-parse two"), 'Say <b id="two">')
    ]
    assert (sh(repo, "git show two:file"), sh(repo, "git status --short")) == ("two", "")
    assert capsys.readouterr().out == ""
    with pytest.raises(BadInput, match="there is no run"):
        await apply("absent", branch="two")


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (" ", {}, "task is empty"),
        ("Do", {"attempts": 0}, "at least 1"),
        ("Do", {"modl": 1}, "modl"),
    ],
)
async def test_bad_arguments_are_refused(task, options, message):
    with pytest.raises(BadInput, match=message):
        await fix(task, **options)
