"""Grading a patch with the tests of the real change that it stands in for."""

from collections.abc import Sequence
from dataclasses import dataclass

from retinue.checks import comparison
from retinue.checks.junit import JUnitReport
from retinue.checks.test_files import among_tests
from retinue.core.graph.models.check import CommandCheck
from retinue.core.payloads.cases import Grade
from retinue.repo.workspaces.rules import matching

_PASS_BEFORE = Grade(solved=None, note="its tests do not fail before the real change")
_FAIL_AFTER = Grade(solved=None, note="its tests do not pass after the real change")


@dataclass(frozen=True)
class Tested:
    """One run of the whole suite."""

    exit_code: int | None
    report: JUnitReport | None = None


def graded_files(check: CommandCheck, paths: Sequence[str]) -> list[str]:
    """The paths that are taken from the real change: tests, their data and their fixtures."""
    return sorted({*among_tests(check, paths), *matching(paths, ("conftest.py",))})


def grade(before: Tested, after: Tested, results: Sequence[Tested]) -> Grade:
    """A patch has solved a case if each test that passes after the real change passes with it.

    A test needs to pass in only one of `results`. With none, this says whether the case can be
    graded: it cannot if `solved` is None.
    """
    if after.report is None:
        if after.exit_code != 0:
            return _FAIL_AFTER
        if before.exit_code == 0:
            return _PASS_BEFORE
        solved = any(each.exit_code == 0 for each in results)
        return Grade(solved=solved, note="" if solved else "the real change's tests fail")
    wanted, earlier = after.report.having("passed"), _statuses(before, after.report)
    # A test that is not in the report did not load, if anything failed.
    absent = "failed" if before.exit_code != 0 else "skipped"
    if not any(earlier.get(name, absent) == "failed" for name in wanted):
        return _PASS_BEFORE if before.exit_code == 0 else _FAIL_AFTER
    runs = [_statuses(each, after.report) for each in results]
    if failed := [name for name in wanted if all(run.get(name) != "passed" for run in runs)]:
        named = comparison.listed(comparison.names(failed))
        return Grade(solved=False, note=f"these tests of the real change do not pass: {named}")
    return Grade(solved=True)


def _statuses(run: Tested, names_of: JUnitReport) -> dict[str, str]:
    return dict(comparison.aligned(run.report, names_of).tests) if run.report else {}
