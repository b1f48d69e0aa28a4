"""A repository in and a checked patch out, through whole runs."""

import json

import pytest

from retinue.testing import Call, Reply, ScriptedModel
from tests.end_to_end.projects import (
    MEND,
    MEND_DAYS,
    MEND_PARTS,
    TESTS,
    answers,
    assert_mends,
    job,
    patch_text,
)
from tests.repo.workspaces.repositories import fingerprint, sh
from tests.repo.workspaces.test_remote import url  # noqa: F401
from tests.runs import graph, is_lead, reaching, run_scripted, shell_worker, spawn, team

pytestmark = pytest.mark.usefixtures("home")


async def test_a_wrong_attempt_is_mended_by_a_second_and_each_keeps_its_patch(repo, home):
    before = fingerprint(repo)
    outcome, model = await run_scripted(team(MEND_DAYS, MEND), job(repo))

    wrong, right = outcome.ledger
    assert (wrong.status, wrong.valid, right.valid) == ("done", False, True)
    told = answers(model)[0]["reason"]
    assert "exited with status 1" in told
    assert "FAIL: test_several_parts" in told
    assert told.endswith("FAILED (failures=1)")
    assert fingerprint(repo) == before
    half = await patch_text(home, wrong.patch)
    assert '+UNITS = {"s"' in half
    assert "+    return" not in half
    assert right.patch == outcome.result.out.patch
    assert_mends(repo, await patch_text(home, right.patch))


@pytest.mark.parametrize("rule", [{"protect": ["tests/"]}, {"allow": ["src/**"]}], ids=str)
async def test_a_worker_that_changes_the_tests_loses(repo, rule):
    cheats = ["sed -i 's/assert .*/pass/' tests/*.py", "git mv tests/tests_*.py src/"]
    outcome, _ = await run_scripted(team(cheats), job(repo, check=rule))

    assert outcome.result.reason == "no-result-selected"
    for row in outcome.ledger:
        assert f"'tests/tests_of_durations.py', which `{next(iter(rule))}`" in row.reason


async def test_the_check_has_the_setup_and_the_patch_and_nothing_else_of_the_workers(repo):
    sleeper = "cat /proc/[0-9]*/cmdline 2>&- | grep -ac 'slee[p].777'"
    look = (
        "ls | grep ^mark; ls ~ /tmp | grep ^mark; ls __pycache__ 2>&-; "
        f"env | grep -i -e token -e key; {sleeper}; "
        "find /run -name '*.sock'; grep -rls -i bearer ~ /tmp"
    )
    litter = (
        "mkdir __pycache__; touch mark-patch __pycache__/mark-ignored ~/mark-home /tmp/mark-tmp; "
        f"setsid sleep $((777)) >&- 2>&- & until {sleeper} >/dev/null; do :; done; {look}"
    )
    check, setup = {"command": f"{look}; exit 1"}, {"setup": ["touch mark-setup"]}
    _, model = await run_scripted(team(litter), job(repo, "codex", check=check, workspace=setup))

    (told,) = answers(model)
    for seen_by_the_worker in ("mark-home", "mark-tmp", "mark-ignored", "\n1\n", "bridge.sock"):
        assert seen_by_the_worker in told["reply"]
    assert told["reason"].partition("output:")[2].split() == ["mark-patch", "mark-setup", "0"]


async def test_a_check_is_killed_at_its_timeout_and_the_lead_gets_the_end_of_its_output(repo):
    check = {"command": "seq 100000; sleep 600", "timeoutMs": 1500}
    outcome, model = await run_scripted(team("true"), job(repo, check=check))

    assert (outcome.ledger[0].status, outcome.ledger[0].valid) == ("done", False)
    for reason in (answers(model)[0]["reason"], outcome.ledger[0].reason):
        assert "killed at its timeout of 1.5 s" in reason
        assert reason.endswith("99999\n100000")


async def test_a_patch_that_does_not_apply_is_an_invalid_output(repo):
    # Against an empty base, a changed file is a new one.
    spoil = f"{MEND}; git hash-object -t tree /dev/null > ~/.retinue-workspace/base"
    outcome, _ = await run_scripted(team(spoil), job(repo))

    (row,) = outcome.ledger
    assert (row.status, row.valid) == ("done", False)
    assert "cannot apply the patch" in row.reason
    assert "src/durations.py" in row.reason


async def test_a_failing_setup_ends_the_run_before_its_first_model_call(repo):
    setup = {"setup": ["true", "echo no such package; exit 3"]}
    outcome, model = await run_scripted(team(MEND), job(repo, workspace=setup))

    assert outcome.result.reason == "setup-failed"
    for part in ("workspace.setup[1]", "exited 3", "ends:\nno such package"):
        assert part in outcome.result.detail
    assert not model.requests


def relay_race(*commands):
    """Each worker starts from the one before it."""

    def script(request):
        if not is_lead(request):
            if request.turn and "then-fail" in request.task:
                return Reply("The request was refused", status=400)
            return shell_worker(request)
        if request.turn == len(commands):
            return "Finished."
        earlier = {"startFrom": json.loads(request.results[0])["workerId"]} if request.turn else {}
        return Reply(calls=[spawn(f"Run `{commands[request.turn]}`", **earlier)])

    return script


async def test_a_worker_starts_from_an_earlier_one_even_if_that_failed(repo, home):
    lose_the_patch = "rm -r ~/.retinue-workspace"
    script = relay_race(f"{MEND_DAYS} # then-fail", lose_the_patch, MEND_PARTS)
    outcome, _ = await run_scripted(script, job(repo))

    assert [(row.status, row.patch is not None) for row in outcome.ledger] == [
        ("down", True),
        ("down", False),
        ("done", True),
    ]
    assert_mends(repo, await patch_text(home, outcome.result.out.patch))


async def test_a_bad_start_from_is_a_tool_error_that_costs_no_spawn(repo):
    def script(request):
        if not is_lead(request):
            return shell_worker(request)
        calls = [spawn("Run `true`"), spawn("Run `true`", startFrom="s7")]
        return Reply(calls=[calls[request.turn]]) if request.turn < 2 else request.results[0]

    outcome, model = await run_scripted(script, job(repo))

    assert len(outcome.ledger) == 1
    assert f"has ended: {outcome.run_id}:s0." in model.requests[-1].results[0]


async def test_uncommitted_changes_are_left_out_with_a_warning_or_included(repo):
    sh(repo, MEND_DAYS)
    without, _ = await run_scripted(team(MEND_PARTS), job(repo))
    included = job(repo, workspace={"includeUncommitted": True})
    with_them, _ = await run_scripted(team(MEND_PARTS), included)

    assert "KeyError: 'd'" in without.ledger[0].reason
    assert "uncommitted changes to 'src/durations.py' are left out" in without.warnings[0]
    assert (with_them.result.kind, with_them.warnings) == ("winner", ())


async def test_the_base_stays_as_pinned_when_the_branch_moves_during_the_run(repo):
    lead_and_workers = team("true")

    def script(request):
        if is_lead(request) and request.turn == 0:
            sh(repo, f"{MEND}; git commit -qam mend; {TESTS}")
        return lead_and_workers(request)

    outcome, _ = await run_scripted(script, job(repo))

    assert "FAILED" in outcome.ledger[0].reason


async def test_a_git_url_is_fetched_by_the_host_at_its_ref(repo, request):
    sh(repo, f"git checkout -qb half; {MEND_DAYS}; git commit -qam days; git checkout -q -")
    data = job(f"{request.getfixturevalue('url')}/repo", workspace={"ref": "half"})
    outcome, _ = await run_scripted(team(f"{MEND_PARTS}; git remote; git log --format=%s"), data)

    assert outcome.result.out.content == "days\n"


@pytest.mark.parametrize(
    ("workspace", "said"),
    [({"repo": "/"}, "not a git repository"), ({"ref": "nope"}, "no branch, tag or commit 'nope'")],
)
async def test_a_bad_repository_or_ref_exits_2_before_any_model_call(repo, cli, workspace, said):
    file = cli.write("graph.json", job(repo, workspace=workspace))
    async with ScriptedModel(team(MEND)) as model:
        done = await cli("run", file, env=reaching(model))

    assert (done.status, model.requests) == (2, [])
    assert said in done.err


async def test_a_command_check_needs_no_repository(home):
    def worker(request):
        write = Call("write_file", {"path": "answer.sh", "content": "echo 42\n"})
        return "Written." if request.turn else Reply(calls=[write])

    data = graph(check={"command": 'test "$(sh answer.sh)" = 42'})
    outcome, _ = await run_scripted(team("x", worker=worker), data)

    assert "+++ b/answer.sh\n@@ -0,0 +1 @@\n+echo 42" in await patch_text(
        home, outcome.result.out.patch
    )


async def test_a_toolchain_in_the_settings_serves_setup_worker_and_check_read_only(
    repo, home, tmp_path
):
    tools = tmp_path / "toolchain"
    sh(tools, "mkdir bin; printf '#!/bin/sh\\necho built\\n' > bin/build; chmod -R 777 .")
    (home / "settings.toml").write_text(f'mounts = ["{tools}"]')
    data = job(repo, workspace={"setup": ["build"]}, check={"command": "build", "allowEmpty": True})
    outcome, _ = await run_scripted(team(f"build; touch {tools}/bin/new"), data)

    assert outcome.result.out.content.startswith("built\n")
    assert "Read-only file system" in outcome.result.out.content


@pytest.mark.parametrize("streams", [[1], [1, 2]], ids=["stdout", "stderr too"])
async def test_the_patch_is_written_although_nobody_reads_the_output(repo, cli, streams):
    unread = (
        "import os, sys; _, writer = os.pipe(); "
        f"[os.dup2(writer, stream) for stream in {streams}]; "
        "os.execv(sys.executable, [sys.executable, '-m', 'retinue', *sys.argv[1:]])"
    )
    file = cli.write("graph.json", job(repo))
    async with ScriptedModel(team(MEND)) as model:
        done = await cli("run", file, "--patch", "out", env=reaching(model), program=["-c", unread])

    assert done.status == 141
    assert_mends(repo, (cli.folder / "out").read_text())
