"""The examples on the sample project, run as their comments say."""

import asyncio
import shutil
from contextlib import suppress

import pytest

from retinue import BadInput, open_run
from tests.end_to_end.projects import assert_mends
from tests.needs import until
from tests.repo.workspaces.repositories import sh
from tests.runs import ROOT, unique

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


async def test_coder_then_reviewer_is_won_by_the_patch_that_was_approved(run_example):
    (coder, reviewer, finish), _ = await run_example("coder-then-reviewer")

    assert coder["patch"] == reviewer["patch"]
    assert finish["edge"] == "routes:reviewer#1->finish:approved"


async def test_implement_review_fix_resumes_the_coder_after_the_check_and_the_review(run_example):
    ledger, patch = await run_example("implement-review-fix", "--param", "ticket=Fix $(it).")

    assert [(row["to"], row["valid"], row.get("continuity")) for row in ledger[:-1]] == [
        ("coder", False, "fresh"),
        ("coder", True, "resume"),
        ("reviewer", True, "fresh"),
        ("coder", True, "resume"),
        ("reviewer", True, "fresh"),
    ]
    assert "UNITS.get" not in patch


async def test_plan_parallel_merge_delivers_both_parts(run_example):
    ledger, _ = await run_example("plan-parallel-merge")

    assert [row["to"] for row in ledger if row["workerId"]] == [
        "planner",
        "coder",
        "coder",
        "integrator",
    ]


async def test_shared_server_is_tested_by_another_harness_while_it_runs(run_example):
    ledger, patch = await run_example("shared-server")

    assert ledger[-1]["edge"] == "routes:tester#1->finish:works"
    assert "b/src/server.py" in patch


async def test_release_gate_waits_for_retinue_decide(run_example, cli):
    run_id, version = unique(), "1.0.1; touch $(echo x)"
    running = asyncio.create_task(
        run_example("release-gate", "--id", run_id, "--param", f"version={version}")
    )

    async def gates():
        with suppress(BadInput):  # the run has not started yet
            return running.done() or await (await open_run(run_id)).gates()

    await until(gates)
    assert (await cli("decide", run_id, "release", "ship", "--by", "ana")).status == 0
    ledger, patch = await running

    assert f"\n+{version}\n" in patch
    assert ledger[-2]["decision"] == {"choice": "ship", "by": "ana", "comment": ""}
