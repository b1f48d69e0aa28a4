"""`retinue eval`, as a user types it."""

import asyncio
import signal

import pytest

from retinue.core.graph.rules import parse_graph
from retinue.host.config.settings import load_settings
from retinue.jobs.evaluation import EvalRequest, eval_work
from retinue.jobs.ticket.options import TicketOptions
from retinue.testing import ScriptedModel
from tests.end_to_end.projects import MEND, sample_repository
from tests.flow_runs import bash
from tests.needs import until
from tests.repo.workspaces.repositories import repository, sh
from tests.runs import reaching, unique
from tests.tickets import is_reviewer, verdict

pytestmark = pytest.mark.usefixtures("home")

CHECK = ("--check", 'for each in tests/*.sh; do sh "$each" || exit; done')


def add(name):
    return f"echo {name} > {name}; echo 'grep -q {name} {name} # hidden-{name}' > tests/{name}.sh"


def with_history(folder):
    repo = repository(folder)
    sh(
        repo,
        f"""git branch -M main; mkdir tests; echo true > tests/old.sh
        git add .; git commit -qm Start
        {add("red")}; git add .; git commit -qm 'Add red'
        git checkout -qb side; {add("green")}; git add .; git commit -qm 'Add green'
        git checkout -q main; git merge -q --no-ff side -m 'Merge pull request #2 from a/side'
        git commit -q --allow-empty -m Nothing
        {add("blue")}; git add .; git commit -qm 'Add blue'; git tag v1
        echo words > README; git add .; git commit -qm 'Add words'
        git checkout -qb later; echo more > README; git commit -qam 'Not on the main branch'""",
    )
    return repo


@pytest.mark.timeout(600)
async def test_each_change_is_graded_by_tests_that_no_agent_sees_also_after_a_crash(cli, tmp_path):
    repo, name, release = with_history(tmp_path / "repo"), unique("eval"), asyncio.Event()
    look = "cat tests/*; git cat-file --batch-all-objects --batch | grep -a hidden-"
    work = {
        "Add red": "echo red > red",
        "Add green": "echo wrong > green; echo true > tests/green.sh",
        "Add blue": "echo blue > blue",
        "Add words": "echo text > README",
    }
    seen = {}

    async def script(request):
        (ticket,) = (each for each in work if each in request.task)
        if is_reviewer(request):
            if ticket == "Add words":
                await release.wait()
            return verdict(ticket != "Add blue", waive={"no-proof": "It is right"})
        if request.turn == 0:
            return bash(f"{look}; {work[ticket]}")
        assert ticket not in seen
        seen[ticket] = request.results[0]
        return "Did it."

    words = ("eval", "--last", 4, "--repo", repo, *CHECK, "--attempts", 1, "--id", name)
    async with ScriptedModel(script, strict=True) as model:
        running = await cli.start(*words, env=reaching(model))
        await until(lambda: len(model.requests) == 12 or running.process.returncode, 300)
        running.signal(signal.SIGKILL)
        plan = await running.done()
        release.set()
        done = await cli("resume", name, "--json", env=reaching(model))

    assert done.status == 0, plan.err + done.out + done.err
    assert "$50 in all, and $5 for each" in plan.out
    cases, totals = done.json["cases"], done.json["totals"]
    assert [each["commit"] for each in cases] == sh(
        repo, "git rev-parse main~4 main~3 v1 main"
    ).split()
    assert [(each["title"], each["accepted"], each["solved"]) for each in cases] == [
        ("Add red", True, True),
        ("Add green", True, False),
        ("Add blue", False, True),
        ("Add words", True, None),
    ]
    counts = ("accepted", "graded", "solved", "acceptedNotSolved", "solvedButRefused")
    assert [totals[key] for key in counts] == [3, 3, 2, 1, 1]
    assert 0 < totals["medianUsd"] < totals["spent"]["usd"]
    assert "hidden-red" in seen["Add green"]  # so the search would find them
    for colour in ("red", "green", "blue"):
        assert f"hidden-{colour}" not in seen[f"Add {colour}"]
    shown = await cli("show", name)
    assert "2 of the 3 that their own tests can grade" in shown.out
    assert "retinue retry" not in shown.out
    assert "Solved but refused: 1" in (await cli("report", name)).out
    for command, said in [
        (("retry", name), "only first results"),
        ((*words, "--last", 2), "--last"),
    ]:
        refused = await cli(*command, env=reaching(model))
        assert (refused.status, said in refused.err) == (2, True), refused.err


@pytest.mark.timeout(600)
async def test_upstream_judges_the_real_patch_and_goes_on_under_a_higher_cap(cli, tmp_path):
    repo, name = with_history(tmp_path / "repo"), unique("eval")
    words = ("eval", "--upstream", "--last", 2, "--repo", repo, *CHECK, "--id", name, "--json")
    async with ScriptedModel(lambda request: verdict(), strict=True) as model:
        short = await cli(*words, "--max-tokens", 10, "--parallel", 1, env=reaching(model))
        done = await cli(*words, "--max-tokens", 1_000_000, env=reaching(model))

    assert short.status == 1, short.err
    assert [each["status"] for each in short.json["cases"]] == ["not-run", "not-run"]
    assert done.status == 0, done.out + done.err
    assert all(map(is_reviewer, model.requests))
    assert "+blue" in model.requests[0].task
    blue, text = done.json["cases"]
    assert (blue["accepted"], blue["solved"]) == (True, True)
    assert (text["accepted"], text["solved"]) == (False, None)
    assert "no-proof" in text["reason"]


async def test_a_real_patch_that_fails_its_check_counts_as_refused(cli, tmp_path):
    repo = with_history(tmp_path / "repo")
    options = ("--upstream", "--no-review", "--last", 1, "--check", "! grep words README", "--json")

    done = await cli("eval", "--repo", repo, *options)

    assert (done.status, [each["status"] for each in done.json["cases"]]) == (0, ["refused"])


async def test_a_coder_never_gets_the_install_of_another_commit(tmp_path):
    repo, settings = sample_repository(tmp_path / "repo"), load_settings()
    sh(repo, "echo pytest > requirements.txt; git add .; git commit -qm Require")
    sh(repo, f"{MEND}; git commit -qam Mend")

    async def install(**asked):
        request = EvalRequest(options=TicketOptions.of(repo=repo), parallel=1, last=1, **asked)
        work = await eval_work(settings, request, None, needs_key=False)
        return parse_graph(work.given.graph).workspace.install

    assert (await install()).inputs is None
    assert (await install(upstream=True)).inputs


async def test_it_says_what_to_do_before_any_spend(cli, tmp_path):
    new, repo = repository(tmp_path / "new"), with_history(tmp_path / "repo")
    cases = {
        "has no change to replay": (new, *CHECK),
        "found no test command": (repo,),
        "fetch it, or fix --ref": (repo, "--ref", "nowhere"),
        "leave out --include-uncommitted": (repo, "--include-uncommitted"),
    }
    for said, words in cases.items():
        done = await cli("eval", "--upstream", "--no-review", "--repo", *words)
        assert (done.status, said in done.err) == (2, True), done.err
