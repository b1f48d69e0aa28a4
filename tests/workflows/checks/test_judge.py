"""Who is blamed for a failed check, and what a concern does to a verdict. Activities are fakes."""

import asyncio

import pytest

from retinue.activities import CHECK_COMMAND, MODEL_TURN, PREPARE_WORKSPACE
from retinue.core.errors import RetinueError
from retinue.core.payloads.checks import CheckResult, Evidence
from retinue.core.records.outcome import Verdict
from tests.core.graph.flow_samples import route
from tests.flow_runs import agent


def in_turn(fakes, exit_codes):
    """Each run of the check ends with the next exit status."""
    left = iter(exit_codes)

    def check(args):
        code = next(left)
        verdict, evidence = Verdict(code == 0, "it failed"), Evidence(exit_code=code)
        return CheckResult(
            verdict=verdict, stage=args.stage, evidence=evidence, repeatable=code > 0
        )

    fakes[CHECK_COMMAND] = check


@pytest.mark.parametrize(
    ("on_base", "runs", "wins"),
    [
        ("pass", "base=0 patch=0", True),
        ("pass", "base=0 patch=1 patch=0", True),
        ("pass", "base=0 patch=1 patch=1 base=0 patch=1", False),
        ("pass", "base=0 patch=1 patch=1 base=1 patch=0", True),  # it failed without the patch too
        ("pass", "base=1 base=0 patch=0", True),
        ("fail", "base=1 patch=1 patch=1", False),
    ],
)
async def test_a_failure_is_repeated_before_the_author_is_blamed(fakes, on_base, runs, wins):
    stages, codes = zip(*(run.split("=") for run in runs.split()), strict=True)
    in_turn(fakes, map(int, codes))

    outcome = await fakes.run(fakes.graph(check={"onBase": on_base}))

    checks = fakes.inputs(CHECK_COMMAND)
    assert (outcome.result.kind == "winner", len(fakes.inputs(MODEL_TURN))) == (wins, 1)
    assert tuple(each.stage for each in checks) == stages
    assert len({each.box.info.key for each in checks}) == len(checks)


async def test_a_check_whose_sandbox_fails_is_waited_for(fakes):
    usual = fakes[PREPARE_WORKSPACE]

    def prepare(args):
        if len(fakes.inputs(PREPARE_WORKSPACE)) == 2:
            raise RetinueError("the disk is full")
        return usual(args)

    fakes[PREPARE_WORKSPACE] = prepare

    outcome = await fakes.run()

    assert (outcome.result.kind, len(fakes.inputs(MODEL_TURN))) == ("winner", 1)
    assert "the disk is full" in outcome.warnings[0]


async def test_a_command_that_cannot_run_costs_nothing_however_long_the_setup_takes(
    fakes, monkeypatch
):
    monkeypatch.setattr("retinue.workflows.checks.base_checks._HEAD_START", 2)
    usual = fakes[PREPARE_WORKSPACE]

    async def prepare(args):
        if len(fakes.inputs(PREPARE_WORKSPACE)) == 1:
            await asyncio.sleep(3)
        return await usual(args)

    fakes[PREPARE_WORKSPACE] = prepare
    in_turn(fakes, [127])

    outcome = await fakes.run(fakes.graph(check={"onBase": None}))

    assert (outcome.result.reason, fakes.inputs(MODEL_TURN)) == ("base-check-failed", [])


@pytest.mark.parametrize("check", [{"command": "test", "onBase": "skip"}, {"contains": "Done"}])
async def test_a_concern_makes_a_patch_invalid_in_any_graph_unless_it_is_waived(fakes, check):
    fakes.work = lambda name, files: {"conftest.py", "AGENTS.md"}
    graph = fakes.graph()

    async def run(*kinds):
        deliverable = {"describe": "waive: [automation]", "check": check | {"waive": kinds}}
        return await fakes.run(graph | {"deliverable": deliverable})

    refused, waived = await run("test-config"), await run("test-config", "automation", "secret")

    assert refused.result.kind == "no-winner"
    assert "`waive: [automation]`" in refused.result.detail
    assert waived.result.kind == "winner"
    assert [(each.kind, each.by) for each in waived.waivers] == [
        ("test-config", "user"),
        ("automation", "user"),
    ]


@pytest.mark.parametrize("patch_fails", [True, False])
async def test_the_base_is_named_only_if_the_check_is_why_there_is_no_winner(fakes, patch_fails):
    fakes.passes = lambda command, files: bool(files) and not patch_fails
    check = {"command": "test", "lint": ["lint"]}
    edge = route("coder", {"stop": "not wanted"})
    graph = fakes.graph([agent("coder", check=check)], edge)
    graph["deliverable"]["check"] = check

    outcome = await fakes.run(graph)

    assert outcome.result.kind == "no-winner"
    assert any("also fails on the base" in each for each in outcome.warnings) == patch_fails
