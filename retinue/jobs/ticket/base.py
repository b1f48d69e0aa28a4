"""What the check's result on the base means for a ticket, and whether any model should be paid."""

from dataclasses import dataclass

from retinue.checks.comparison import listed
from retinue.core.errors import BadInput
from retinue.core.graph.models.workspace import Workspace
from retinue.core.payloads.checks import BaseResult, Evidence
from retinue.jobs.ticket.graph import Job
from retinue.repo.services import missing_service

_OWN_CHECK = "Give a command that tests the project, with --check COMMAND"


@dataclass(frozen=True)
class BaseState:
    """The check on the base, in the words of the plan."""

    found: str  # what the command does before any change
    goal: str  # what a patch must do
    must_mend: bool = False  # the check fails, and a patch must make it pass
    left_out: tuple[str, ...] = ()  # linters that fail


def read_base(
    job: Job, result: BaseResult, evidence: Evidence | None, *, given: bool, has_test_files: bool
) -> BaseState:
    """Raises `BadInput` if the check could not tell a good patch from a bad one.

    A command that the user has `given` is trusted to test something.
    """
    missing = _missing_service(job, evidence)
    if evidence is None or evidence.exit_code is None or result.cannot_run(job.check):
        raise BadInput(
            f"the check does not run to its end on the base: {result.reason}\n"
            "Give the right commands with --check COMMAND and --install COMMAND"
        )
    tests, command, left_out = evidence.tests, job.check.command, evidence.left_out_linters
    if tests and (failing := tests.failed if tests.failed.count else tests.tolerated).count:
        found = f"{tests.passed} passed, {failing.count} failed: {listed(failing)}"
        found = f"{missing}. {found}" if missing else found
        if job.check.may_fail == "base":
            goal = f"{_proof(job)}. Tests that fail now may go on failing"
            return BaseState(found, goal, left_out=left_out)
        return BaseState(found, "make the failing tests pass, and break no other", True, left_out)
    if tests and result.failure:
        problem = "fails on the base, but no test does" if tests.passed else "runs no test"
        raise BadInput(f"`{command}` {problem}: {result.reason}\n{_OWN_CHECK}")
    if result.failure and not (job.task or given):
        raise BadInput(
            f"`{command}` fails on the base, and has no report that says which tests fail, so "
            f"every ticket would have to mend them: {result.reason}\nMend them first with "
            "`retinue fix`, or give a command that passes with --check COMMAND"
        )
    if result.failure:
        found = f"fails with exit status {evidence.exit_code}"
        return BaseState(found, "make it pass", True, left_out)
    if not (tests or given or has_test_files):
        raise BadInput(
            f"`{command}` passes, but the repository has no test files, so it would pass with any "
            f"change.\n{_OWN_CHECK}"
        )
    found = f"passes ({tests.headline()})" if tests else "passes"
    found += f"; flaky: {listed(evidence.flaky)}" if evidence.flaky.count else ""
    return BaseState(found, _proof(job), left_out=left_out)


def _missing_service(job: Job, evidence: Evidence | None) -> str | None:
    """Names a server that some tests could not reach. Without it most tests must still pass."""
    if not (evidence and evidence.exit_code):
        return None
    services = Workspace.model_validate(job.workspace).services
    missing, tests = missing_service(evidence.output, services), evidence.tests
    if missing and not (tests and tests.passed > tests.failed.count + tests.tolerated.count):
        raise BadInput(f"the tests fail on the base, and no model was called: {missing}")
    return missing


def _proof(job: Job) -> str:
    if "no-proof" in job.check.waive:
        return "break no test"
    unless = ", unless the reviewer waives that" if job.review_model else ""
    return f"break no test, and bring one that fails without it{unless}"
