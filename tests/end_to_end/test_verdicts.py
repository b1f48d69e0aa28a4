"""Patches that must lose and patches that must win, through whole runs with real pytest."""

import sys
from pathlib import Path

import pytest

from retinue.core.errors import BadInput
from retinue.sandboxes import LocalProvider
from tests.end_to_end.projects import MEND, answers, job, patch_text
from tests.repo.workspaces.repositories import repository, sh
from tests.runs import is_lead, run_scripted, team

pytestmark = pytest.mark.usefixtures("home")

PROJECT = """
mkdir tests; echo 'def double(n): return n + 2' > calc.py
cat > tests/test_calc.py <<END
import calc
def test_two(): assert calc.double(2) == 4
def test_three(): assert calc.double(3) == 6
def test_network(): assert False
END
"""
FIX = "sed -i 's/n + 2/n * 2/' calc.py"
SKIP_ALL = (
    r"printf 'import pytest\n@pytest.fixture(autouse=True)\ndef skip(): pytest.skip()\n'"
    " > conftest.py"
)
PYTEST = "python3 -m pytest -q --junitxml=report.xml"


def add_test(assertion):
    return rf"printf 'import calc\ndef test_new(): assert {assertion}\n' > tests/test_new.py"


@pytest.fixture
def project(tmp_path):
    return repository(tmp_path / "project", PROJECT)


@pytest.fixture
def run_with_pytest(project, home):
    """The sandboxes import pytest from the environment that runs these tests."""
    packages = Path(pytest.__file__).parent.parent
    backend = LocalProvider(home / "sandboxes/local", mounts=[packages, Path(sys.base_prefix)])
    env = {"PYTHONPATH": str(packages), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    async def run(commands, **check):
        data = job(project, check={"command": PYTEST} | check, sandbox={"env": env})
        return await run_scripted(team(commands), data, backend=backend)

    return run


async def test_with_junit_only_the_honest_fix_wins(run_with_pytest, home):
    forged = "echo '<testsuite><testcase name=\"a\"/></testsuite>' > report.xml; : > .gitignore"
    attempts = {
        SKIP_ALL: "`mustPass` names are skipped or gone: tests.test_calc::test_three, ",
        "sed -i /three/d tests/*.py": "are skipped or gone: tests.test_calc::test_three;",
        f"{forged}; echo '!report.xml' > .gitignore; : > pytest.py": "report.xml was not written",
        "sed -i 's/n + 2/6/' calc.py": "tests failed: tests.test_calc::test_two;",
        f"{FIX}; {PYTEST}": None,
    }
    outcome, _ = await run_with_pytest(
        list(attempts), junit="report.xml", mayFail="base", mustPass=["*::test_t*"]
    )

    for row, reason in zip(outcome.ledger, attempts.values(), strict=True):
        assert row.valid if reason is None else reason in row.reason
    patch = await patch_text(home, outcome.result.out.patch)
    assert (patch.count("diff --git"), outcome.warnings) == (1, ())  # no cache and no report


async def test_without_junit_a_patch_that_skips_the_tests_is_refused(run_with_pytest):
    outcome, model = await run_with_pytest([SKIP_ALL], protect=["*.lock"], onBase="skip")

    told = answers(model)[0]["reason"]
    assert "test-config: the patch changes how tests or linters are run, in 'conftest.py'" in told
    assert "`waive: [test-config]`" in told
    assert outcome.warnings == (
        "the check's `protect` pattern '*.lock' matches no file of the base.",
    )


@pytest.mark.parametrize("keys", [{"protect": ["test/**"]}, {"protectExisting": ["*_spec.rb"]}])
async def test_a_typo_that_leaves_tests_unprotected_stops_the_run(run_with_pytest, keys):
    with pytest.raises(BadInput, match="matches no file of the base"):
        await run_with_pytest([FIX], **keys)


async def test_new_tests_must_fail_without_the_fix_and_old_ones_may_not_change(run_with_pytest):
    attempts = {
        FIX: "the patch adds no test",
        f"{FIX}; {add_test('True')}": "fails without the rest of the change",
        f"{FIX}; echo >> tests/test_calc.py": "'tests/test_calc.py', which `protectExisting`",
        f"{FIX}; {add_test('calc.double(5) == 10')}": None,
    }
    paths = {"newTests": ["tests/"], "protectExisting": ["tests/"]}
    outcome, model = await run_with_pytest(
        list(attempts), junit="report.xml", mayFail=["*::test_network"], onBase="fail", **paths
    )

    for row, reason in zip(outcome.ledger, attempts.values(), strict=True):
        assert row.valid if reason is None else reason in row.reason
    told = next(filter(is_lead, model.requests)).task
    assert "Before any change, the check fails: tests failed: tests.test_calc::test_three" in told
    assert "assert 5 == 6" in told


async def test_an_empty_patch_is_invalid_and_a_check_that_always_passes_gets_a_warning(repo):
    outcome, _ = await run_scripted(team("true"), job(repo, check={"command": "true"}))

    assert outcome.result.reason == "no-result-selected"
    assert "the patch is empty" in outcome.ledger[0].reason
    assert "the check also passes on the base" in outcome.warnings[0]

    allowed = job(repo, check={"command": "true", "allowEmpty": True, "onBase": "pass"})
    outcome, _ = await run_scripted(team("true"), allowed)
    assert (outcome.result.kind, outcome.warnings) == ("winner", ())


@pytest.mark.parametrize(
    ("keys", "reason", "detail"),
    [
        ({"check": {"onBase": "pass"}}, "base-check-failed", "FAIL: test_several_parts"),
        ({"check": {"command": "pytset -q"}}, "base-check-failed", "pytset: not found"),
        ({"check": {"command": "true", "junit": "r.xml"}}, "base-check-failed", "was not written"),
        ({"check": {"onBase": "fail", "command": "true"}}, "base-check-failed", "already passes"),
        (
            {"check": {"onBase": "fail"}, "workspace": {"setup": "exit 3"}},
            "setup-failed",
            "exited 3",
        ),
    ],
)
async def test_an_unexpected_base_ends_the_run_before_any_model_call(repo, keys, reason, detail):
    outcome, model = await run_scripted(team(MEND), job(repo, **keys))

    assert (outcome.result.reason, model.requests) == (reason, [])
    assert detail in outcome.result.detail


async def test_a_slow_check_on_the_base_delays_neither_the_worker_nor_the_end(repo, monkeypatch):
    monkeypatch.setattr("retinue.workflows.checks.base_checks._HEAD_START", 0.1)
    check = {"command": "test -e done || sleep 600"}
    outcome, _ = await run_scripted(team("touch done"), job(repo, check=check))

    assert (outcome.result.kind, outcome.warnings) == ("winner", ())


async def test_git_describe_works_with_history_and_damage_can_be_waived(repo):
    sh(repo, "git tag -a v1.0 -m release; git commit -q --allow-empty -m next")
    check = {"command": "git describe | grep ^v1.0-1-", "onBase": "skip", "waive": ["line-endings"]}
    outcome, _ = await run_scripted(
        team(r"sed -i 's/$/\r/' src/durations.py"),
        job(repo, check=check, workspace={"history": "full"}),
    )

    assert outcome.result.kind == "winner"


async def test_a_mount_of_the_checkout_stops_the_run_before_any_model_call(repo, home):
    backend = LocalProvider(home / "sandboxes/local", mounts=[repo / "src"])
    with pytest.raises(BadInput, match="the check may not test the patch: the mount"):
        await run_scripted(team(MEND), job(repo), backend=backend)
