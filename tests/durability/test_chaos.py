"""A short seeded slice of the chaos runner."""

import pytest

from tests.runs import ROOT


@pytest.mark.timeout(600)
async def test_runs_survive_a_slice_of_chaos(cli):
    words = ("--runs", 18, "--seed", 1, "--parallel", 2, "--opencode", 0, "--batches", 2)
    words += ("--batch-fault", "duplicate", "--batch-fault", "outside-failure")

    done = await cli(*words, program=("-m", "benchmarks.chaos"), env={"PYTHONPATH": str(ROOT)})

    assert (done.json["details"], done.status) == ([], 0), done.err
    assert done.json["runs"]["all"] == 18
    assert done.json["runs"]["with background workers"] > 0
    assert done.json["runs"]["flows"] > 0
    assert done.json["runs"]["with a shared sandbox"] > 0
    assert done.json["runs"]["continued as new"] > 0
    assert done.json["runs"]["batches that continued as new"] == 1
    assert done.json["runs"]["batches"] == 2
    assert done.json["runs"]["items landed"] > 0
    assert sum(map(bool, done.json["runs struck"].values())) >= 10
