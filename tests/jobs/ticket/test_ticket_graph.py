"""The ticket graph's options and caps, and what its base must show."""

from dataclasses import replace

import pytest

from retinue import BadInput
from retinue.checks.comparison import compare
from retinue.checks.junit import JUnitReport
from retinue.core.graph.models.check import CommandCheck
from retinue.core.graph.models.model import Model
from retinue.core.graph.rules import parse_graph
from retinue.core.payloads.checks import BaseResult, Evidence
from retinue.core.records.failure import Failure
from retinue.core.records.record import BlobRef
from retinue.jobs.ticket.base import read_base
from retinue.jobs.ticket.graph import Job, job_of
from retinue.jobs.ticket.options import TicketOptions
from retinue.models.defaults import DEFAULT_MODELS
from tests.repo.workspaces.repositories import repository

JUNIT = CommandCheck(command="pytest", junit="junit.xml")
TOLERANT = JUNIT.model_copy(update={"may_fail": "base"})
PLAIN = CommandCheck(command="make test")
PRICED = Model(provider="openai", default=DEFAULT_MODELS["openai"])
UNPRICED = Model(provider="openai", default="my-own-model")
PYTHON = "touch pyproject.toml; mkdir tests; echo 'def test(): pass' > tests/test_it.py"


def base(
    check, exit_code, tests=None, output="", *, task="Do it.", given=False, has_test_files=True
):
    job = Job(task, {}, {}, check, PRICED, PRICED, "cli-base", 3, {})
    evidence = Evidence(
        exit_code=exit_code,
        output=output,
        tests=None if tests is None else compare(check, JUnitReport(tests=tests), None),
        report=None if tests is None else BlobRef(digest="sha256:0", size=1),
    )
    failure = None if exit_code == 0 else Failure(kind="check", message="its output")
    result = BaseResult.of(evidence, failure)
    return read_base(job, result, evidence, given=given, has_test_files=has_test_files)


def test_tests_that_fail_on_the_base_must_be_mended_only_if_they_are_not_tolerated():
    red = {"a": "failed", "b": "passed"}
    strict, tolerant = base(JUNIT, 1, red), base(TOLERANT, 1, red)

    assert strict.found == tolerant.found == "1 passed, 1 failed: a"
    assert (strict.must_mend, tolerant.must_mend) == (True, False)
    assert base(PLAIN, 1).must_mend
    assert base(PLAIN, 1, task="", given=True).must_mend
    assert not base(PLAIN, 0, given=True, has_test_files=False).must_mend
    assert not base(JUNIT, 0, {"a": "passed"}, has_test_files=False).must_mend


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((PLAIN, 127), {"given": True}, "does not run to its end"),
        ((PLAIN, None), {}, "does not run to its end"),
        ((JUNIT, 4), {}, "does not run to its end"),
        ((JUNIT, 5, {}), {}, "runs no test"),
        ((JUNIT, 1, {"a": "passed"}), {}, "but no test does"),
        ((PLAIN, 0), {"has_test_files": False}, "would pass with any change"),
        ((PLAIN, 1), {"task": ""}, "every ticket would have to mend them"),
    ],
)
def test_a_check_that_could_judge_nothing_is_refused(arguments, keywords, message):
    with pytest.raises(BadInput, match=f"(?s){message}.*--check"):
        base(*arguments, **keywords)


def test_a_missing_service_is_named_and_stops_the_work_if_most_tests_need_it():
    refused = "Error 111 connecting to localhost:6379. Connection refused."
    some = {"a": "failed", "b": "passed", "c": "passed"}

    assert "--service redis" in base(TOLERANT, 1, some, refused).found
    with pytest.raises(BadInput, match="--service redis"):
        base(TOLERANT, 1, some | {"b": "failed"}, refused)


@pytest.fixture
def options(tmp_path):
    return TicketOptions(repo=str(repository(tmp_path / "r", PYTHON)))


async def job_for(options, task="Do ${params.x}.", model=PRICED, **changes):
    return (await replace(options, **changes).new_job(task, model))[0]


async def test_the_cap_is_in_dollars_unless_a_model_has_no_price(options):
    assert (await job_for(options)).budget == {"maxUsd": 5}
    assert (await job_for(options, max_usd=0.5)).budget == {"maxUsd": 0.5}
    assert (await job_for(options, model=UNPRICED)).budget == {"maxTokens": 5_000_000}
    assert (await job_for(options, review_model="openai/mine")).budget == {"maxTokens": 5_000_000}
    with pytest.raises(BadInput, match="Use --max-tokens"):
        await job_for(options, model=UNPRICED, max_usd=1)


async def test_with_no_reviewer_one_ticket_must_mend_the_failing_tests(options):
    assert (await job_for(options)).check.may_fail == "base"
    assert (await job_for(options, review=False)).check.may_fail == ()
    assert (await job_for(options, task="", review=False)).check.may_fail == "base"


async def test_tests_are_protected_where_no_report_and_no_reviewer_would_notice_a_change(options):
    plain = replace(options, check="make test")

    assert (await job_for(plain, review=False)).check.protect_existing == ("tests/",)
    assert not (await job_for(plain, review=False, waive=("changed-tests",))).check.protect_existing
    assert not (await job_for(plain)).check.protect_existing
    assert not (await job_for(options, review=False)).check.protect_existing


async def test_the_coder_is_told_its_limits_and_each_command_but_not_the_reviewers_schema(options):
    job = await job_for(options)
    check = job.check.model_copy(update={"lint": ("ruff check .",)})
    job = replace(job, check=check, workspace=job.workspace | {"history": 50})

    prompt = parse_graph(job.graph()).node("coder").profile.prompt.system_prompt

    for told in (check.command, "ruff check .", "no network", "the last 50 commits", "give_up"):
        assert told in prompt
    assert "criteria" not in prompt


@pytest.mark.parametrize(("attempts", "review"), [(1, True), (2, False), (32, True)])
async def test_a_graph_gives_back_the_job_that_made_it(options, attempts, review):
    given = {"install": "make deps", "setup": ("make db",), "waive": ("secret",), "max_usd": 2}
    options = replace(options, attempts=attempts, review=review, **given)

    graph = parse_graph((await job_for(options)).graph())

    assert parse_graph(job_of(graph).graph()) == graph
    assert graph.deliverable.describe == "Do ${params.x}."
    assert options.differences(graph) == TicketOptions().differences(graph) == []
    other = replace(options, max_usd=3, install="true", setup=("true",), review=not review)
    flag = "--no-review" if review else "--review"
    assert other.differences(graph) == ["--install", "--setup", flag, "--max-usd"]


async def test_a_follow_up_keeps_the_reviewer_and_none_of_the_waivers(options):
    earlier = await job_for(options, review_model="anthropic/claude-sonnet-5-5", waive=("secret",))

    async def follow_up(job, **given):
        return await TicketOptions(**given).follow_up_job("More.", job, accepted=True)

    same = await follow_up(earlier, model="openai/gpt-6.1-terra", waive=("automation",))
    alone = await follow_up(earlier, review=False)

    assert (same.review_model, same.check.waive) == (earlier.review_model, ("automation",))
    assert alone.review_model is (await follow_up(alone)).review_model is None
    assert (await follow_up(alone, review=True)).review_model == PRICED
    unprotected = await job_for(options, check="true", review=False, waive=("changed-tests",))
    assert unprotected.check.protect_existing == ()
    assert (await follow_up(unprotected)).check.protect_existing == ("tests/",)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"waive": "no-prof"}, 'Did you mean "no-proof"'),
        ({"review": False, "review_model": "a/b"}, "--review-model needs a reviewer"),
        ({"review_model": "b"}, '--review-model is "b"'),
        ({"setup": [" "]}, "--setup is empty"),
    ],
)
def test_a_bad_option_is_named(given, message):
    with pytest.raises(BadInput, match=message):
        TicketOptions.of(**given)
