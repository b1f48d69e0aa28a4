"""`retinue fix`, as a user types it."""

import asyncio
import signal

import pytest

from retinue.testing import ScriptedModel
from tests.end_to_end.projects import MEND, sample_repository
from tests.needs import until
from tests.repo.workspaces.repositories import repository, sh
from tests.runs import reaching, unique
from tests.tickets import coder, is_reviewer, verdict

pytestmark = pytest.mark.usefixtures("home")

OTHER_PROVIDER = ("--review-model", "anthropic/claude-sonnet-5-5")


def add_test(name, text, seconds):
    body = f"from src.durations import seconds\ndef test(): assert seconds('{text}') == {seconds}"
    return f'echo "{body}" > tests/test_{name}.py'


@pytest.mark.timeout(600)
async def test_with_no_reviewer_each_patch_and_follow_up_must_bring_a_test(cli, tmp_path):
    repo, first, second = sample_repository(tmp_path / "repo"), unique("fix"), unique("fix")
    sh(repo, f"{MEND}; git commit -qam mend")
    script = coder(
        """sed -i 's/86_400}/86_400, "w": 604_800}/' src/durations.py""",
        add_test("weeks", "1w", 604_800),
        """sed -i 's/604_800}/604_800, "y": 31_536_000}/' src/durations.py""",
        add_test("years", "1y", 31_536_000),
    )

    async with ScriptedModel(script, strict=True) as model:
        env = reaching(model)
        done = await cli(
            "fix", "Accept weeks", "--repo", repo, "--id", first, "--no-review", env=env
        )
        assert done.status == 0, done.out + done.err
        later = await cli("fix", "And years", "--from", first, "--id", second, "--json", env=env)

    assert "Spending cap  $5" in done.out
    assert "Check now     passes (3 passed)" in done.out
    assert "== install" in done.err
    assert "3 passed" in done.err
    assert "the patch adds no test" in model.requests[2].messages[-1].text
    assert [row["valid"] for row in later.json["ledger"]] == [False, True]
    assert "Accept weeks" in model.requests[-1].task  # one conversation throughout
    (apply,) = (line for line in done.out.splitlines() if "retinue apply" in line)
    words = apply.partition("#")[0].split()[1:]
    assert (await cli(*words)).status == 0
    assert (await cli("apply", second, "--branch", words[-1], "--json")).json["added"] == 1
    assert sh(repo, f"git log --format=%s --name-only ..{words[-1]} | grep .").split("\n") == [
        *("And years", "src/durations.py", "tests/test_years.py"),
        *("Accept weeks", "src/durations.py", "tests/test_weeks.py"),
    ]


async def test_the_same_id_resumes_and_the_reviewer_has_the_last_word(cli, tmp_path):
    repo, run_id, release = repository(tmp_path / "repo"), unique("fix"), asyncio.Event()
    write = coder("echo two > file")

    async def script(request):
        if not is_reviewer(request):
            return write(request)
        await release.wait()
        return verdict(False, objections=["It says too much."])

    words = ("fix", "Say two", "--check", "grep two file", "--repo", repo, "--id", run_id)
    async with ScriptedModel(script, strict=True) as model:
        running = await cli.start(*words, "--attempts", 1, env=reaching(model))
        await until(lambda: len(model.requests) == 3 or running.process.returncode)
        running.signal(signal.SIGKILL)
        await running.done()
        sh(repo, "echo two > file; git commit -qam 'The base would now pass'")
        release.set()
        done, other = await asyncio.gather(
            cli(*words, env=reaching(model)), cli(*words, "--attempts", 2, env=reaching(model))
        )

    assert done.status == 1, done.err
    assert "It says too much." in done.out
    assert f"retinue retry {run_id}" in done.out
    assert "-one\n+two" in model.requests[-1].task
    assert sum(not is_reviewer(request) for request in model.requests) == 2
    assert (other.status, "differs in --attempts" in other.err) == (2, True)


async def test_it_stops_before_any_model_call_and_says_what_to_do(cli, tmp_path):
    repo = repository(tmp_path / "repo")
    cases = {
        "not a git repository": (),
        "found no test command": ("--repo", repo),
        "no-such-program": ("--repo", repo, "--check", "no-such-program"),
        '--harness is "codx"': ("--repo", repo, "--check", "false", "--harness", "codx"),
        "--review-model cannot be used": ("--repo", repo, "--check", "false", *OTHER_PROVIDER),
    }

    async with ScriptedModel(coder()) as model:
        refused = [await cli("fix", "Do", *words, env=reaching(model)) for words in cases.values()]
    no_key = await cli("fix", "Do", "--repo", repo)

    for message, done in zip([*cases, "OPENAI_API_KEY"], [*refused, no_key], strict=True):
        assert (done.status, message in done.err) == (2, True), done.err
    assert model.requests == []


async def test_the_printed_graph_needs_no_key_and_is_valid(cli, tmp_path):
    words = ("--repo", repository(tmp_path / "repo"), "--check", "false")

    printed = await cli("fix", "Say: no\n# really\x1b", *words, "--print-graph")

    assert "reviews: coder" in printed.out, printed.err
    assert (await cli("validate", cli.write("graph.yaml", printed.out))).status == 0
