"""How `retinue fix` picks its check, its cap and its graph."""

from dataclasses import replace

import pytest

from retinue import BadInput
from retinue.checks.comparison import compare
from retinue.checks.junit import JUnitReport
from retinue.core.graph.models.check import CommandCheck
from retinue.core.graph.models.model import Model
from retinue.core.graph.rules import parse_graph
from retinue.core.payloads.checks import Evidence
from retinue.jobs.ticket.graph import choose_check
from retinue.jobs.ticket.request import FixRequest, job_of
from retinue.models.defaults import DEFAULT_MODELS
from tests.repo.workspaces.repositories import repository

JUNIT = CommandCheck(command="pytest", junit="junit.xml")
PLAIN = CommandCheck(command="make test")
PRICED = Model(provider="openai", default=DEFAULT_MODELS["openai"])
UNPRICED = Model(provider="openai", default="my-own-model")


def ran(exit_code, **tests):
    results = compare(JUNIT, JUnitReport(tests=tests), None) if tests else None
    return Evidence(exit_code=exit_code, tests=results)


def choose(check, evidence, paths=("tests/",), *, given=False):
    reason = None if evidence and evidence.exit_code == 0 else "its output"
    return choose_check(check, paths, evidence, reason, given=given)


def test_failing_tests_must_be_fixed_and_a_passing_base_needs_a_new_test():
    failing, passing = choose(JUNIT, ran(1, a="failed", b="passed")), choose(PLAIN, ran(0))

    assert (failing.check.on_base, failing.check.new_tests) == ("fail", ())
    assert failing.found == "fails (1 passed, 1 failed): a"
    assert (passing.check.on_base, passing.check.new_tests) == ("pass", ("tests/",))


def test_the_users_own_check_is_kept_as_it_is_with_a_caution_if_it_passes():
    choice = choose(PLAIN, ran(0), given=True)

    assert choice.check.new_tests == ()
    assert "cannot show that the task is done" in choice.goal


@pytest.mark.parametrize(
    ("check", "evidence", "paths", "message"),
    [
        (PLAIN, ran(127), ("tests/",), "does not run to its end"),
        (PLAIN, ran(None), ("tests/",), "does not run to its end"),
        (JUNIT, ran(4), ("tests/",), "but no test does"),
        (JUNIT, ran(1, a="passed"), ("tests/",), "but no test does"),
        (PLAIN, ran(0), (), "already passes"),
    ],
)
def test_a_check_that_could_prove_nothing_is_refused(check, evidence, paths, message):
    with pytest.raises(BadInput, match=f"(?s){message}.*--check"):
        choose(check, evidence, paths)


@pytest.fixture
def asked(tmp_path):
    return FixRequest(task="Do ${params.x}.", check="false", repo=str(repository(tmp_path / "r")))


async def test_the_cap_is_in_dollars_unless_the_model_has_no_price(asked):
    async def budget(model, **options):
        return (await replace(asked, **options).new_job(model))[0].budget

    assert await budget(PRICED) == {"maxUsd": 5}
    assert await budget(PRICED, max_usd=0.5) == {"maxUsd": 0.5}
    assert await budget(UNPRICED) == {"maxTokens": 5_000_000}
    with pytest.raises(BadInput, match="Use --max-tokens"):
        await budget(UNPRICED, max_usd=1)


@pytest.mark.parametrize("attempts", [1, 2, 32])
@pytest.mark.parametrize("review", [False, True])
async def test_a_graph_gives_back_the_job_that_made_it(asked, attempts, review):
    asked = replace(asked, attempts=attempts, review=review, install="make deps", max_usd=2)
    job, _ = await asked.new_job(PRICED)

    graph = parse_graph(job.graph())

    assert parse_graph(job_of(graph).graph()) == graph
    assert graph.deliverable.describe == asked.task
    assert asked.differences(graph) == FixRequest(task=asked.task).differences(graph) == []
    other = replace(asked, task="Other.", max_usd=3, install="true")
    assert other.differences(graph) == ["TASK", "--install", "--max-usd"]
