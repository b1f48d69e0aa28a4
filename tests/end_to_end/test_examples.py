"""The examples on the sample project, run as their comments say."""

import shutil

import pytest

from tests.end_to_end.projects import assert_mends
from tests.runs import ROOT
from tests.workspaces.repositories import sh

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def run_example(cli, tmp_path):
    examples = tmp_path / "examples"
    shutil.copytree(ROOT / "examples", examples, ignore=shutil.ignore_patterns("repo"))
    sh(tmp_path, "sh examples/make-repo.sh")

    async def run(name, *options):
        graph, script = f"examples/{name}/graph.yaml", f"examples/{name}/script.yaml"
        done = await cli("run", graph, "--script", script, "--patch", "out", "--json", *options)
        assert done.status == 0, done.err
        assert_mends(examples / "repo", patch := (tmp_path / "out").read_text())
        return done.json["ledger"], patch

    return run


async def test_fix_tests_wins_at_the_second_attempt(run_example, cli):
    ledger, _ = await run_example("fix-tests", "--app", "examples/fix-tests/app.py")

    assert [row["valid"] for row in ledger] == [False, True]
    assert "test_several_parts" in ledger[0]["reason"]
    first = ledger[0]["workerId"]
    shown = await cli("patch", first.partition(":")[0], first)
    assert [line[:6] for line in shown.out.splitlines() if line[0] == "+"] == ["+++ b/", "+UNITS"]


async def test_best_of_three_is_won_by_the_one_whole_fix(run_example):
    ledger, _ = await run_example("best-of-three")

    assert {row["to"]: row["valid"] for row in ledger} == {
        "opencode": True,
        "codex": False,
        "claude": False,
    }
    assert "down" not in [row["status"] for row in ledger]


async def test_coder_then_reviewer_is_won_only_by_the_reviewed_patch(run_example):
    ledger, patch = await run_example("coder-then-reviewer")

    assert [(row["to"], row["valid"]) for row in ledger] == [("coder", False), ("reviewer", True)]
    assert ledger[0]["reason"].endswith("The tests pass, but the reviewer has not signed off.")
    assert "+++ b/REVIEW.md" in patch
    assert "UNITS.get" not in patch
