"""The verdict on one run of a check's command."""

from dataclasses import dataclass

from retinue.checks import comparison
from retinue.checks.junit import JUnitReport
from retinue.core.graph.models.check import CommandCheck
from retinue.core.payloads.checks import (
    BaseCheck,
    CheckFailed,
    CheckPassed,
    Evidence,
    failed_check,
)


@dataclass(frozen=True)
class CommandRun:
    """How the command ended, and what it left."""

    check: CommandCheck
    exit_code: int | None  # None after a timeout
    output: str  # the end of it
    report: JUnitReport | None = None
    report_problem: str | None = None  # why there is no report, although `junit` names one

    def failure(self, *problems: str) -> CheckFailed:
        """An invalid verdict that gives `problems`, the command's ending and its output."""
        ending = f"exited with status {self.exit_code}"
        if self.exit_code is None:
            ending = f"was killed at its timeout of {self.check.timeout_ms / 1000:g} s"
        return failed_check("; ".join([*problems, f"the check's command {ending}"]), self.output)


def judge_run(
    run: CommandRun, base: JUnitReport | None
) -> tuple[CheckPassed | CheckFailed, Evidence]:
    """Judge a run on a whole patch, or on the base itself."""
    results = comparison.compare(run.check, run.report, base) if run.report else None
    evidence = Evidence(exit_code=run.exit_code, tests=results)
    problems = comparison.problems(results) if results else []
    if run.report_problem and run.exit_code is not None:
        problems.append(run.report_problem)
    # Tests that may fail explain a bad exit status. Nothing else does.
    explained = run.exit_code is not None and results is not None and results.tolerated.count > 0
    if problems or not (run.exit_code == 0 or explained):
        return run.failure(*problems), evidence
    return CheckPassed(), evidence


def judge_new_tests(
    run: CommandRun, whole: JUnitReport | None, base: JUnitReport | None
) -> tuple[CheckPassed | CheckFailed, Evidence]:
    """Judge a run on only the `newTests` part of a patch. It is valid if a test fails there."""
    failing, shown = None, run.exit_code != 0
    if whole is not None:
        unreported = JUnitReport() if run.exit_code == 0 else None
        failing = comparison.failing_without_the_fix(whole, run.report or unreported, base)
        shown = failing.count > 0
    evidence = Evidence(exit_code=run.exit_code, new_tests=failing)
    if shown:
        return CheckPassed(), evidence
    reason = (
        f"the patch's changes under `newTests` ({', '.join(run.check.new_tests)}), applied alone, "
        "make no test fail that passes with the whole patch; add a test that fails without the fix"
    )
    return failed_check(reason), evidence


def new_tests_warnings(check: CommandCheck, on_base: BaseCheck | None) -> tuple[str, ...]:
    if check.junit or on_base is None or on_base.valid:
        return ()
    return (
        "`newTests` proves nothing here, since the check also fails on the base; "
        "set `junit`, so that tests are compared one by one",
    )
