"""Judging a patch test by test, from its JUnit report and the base's."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from retinue.checks.junit import JUnitReport
from retinue.core.graph.models.check import CommandCheck
from retinue.core.payloads.checks import TestNames, TestResults
from retinue.core.records.text import one_line

_MOST_NAMES = 20  # that history keeps of one list
_NAMED_IN_REASON = 8


def compare(check: CommandCheck, report: JUnitReport, base: JUnitReport | None) -> TestResults:
    """`base` is None if the base's report is not known."""
    before = base or JUnitReport()
    failed, ran_before = report.having("failed"), set(before.having("passed", "failed"))
    if check.may_fail == "base":
        may_fail = set(before.having("failed"))
    else:
        may_fail = {name for pattern in check.may_fail for name in matching(pattern, failed)}
    required = {pattern: matching(pattern, report.tests) for pattern in check.must_pass}
    must_pass = {name for matched in required.values() for name in matched}
    tolerated = may_fail - must_pass
    skipped = report.having("skipped")
    return TestResults(
        passed=len(report.having("passed")),
        failed=names(name for name in failed if name not in tolerated),
        tolerated=names(name for name in failed if name in tolerated),
        skipped=len(skipped),
        wrongly_skipped=names(name for name in skipped if name in ran_before or name in must_pass),
        missing=names(name for name in before.tests if not _remains(name, before, report)),
        unmatched=names(pattern for pattern, matched in required.items() if not matched),
        fixed=names(name for name in before.having("failed") if report.tests.get(name) == "passed"),
    )


def problems(results: TestResults) -> list[str]:
    """Why these results make a patch invalid. Empty if they do not."""
    lists = [
        ("failed", results.failed),
        ("must run but were skipped", results.wrongly_skipped),
        ("in the base's report but now missing", results.missing),
    ]
    found = [f"tests {what}: {listed(tests)}" for what, tests in lists if tests.count]
    if results.unmatched.count:
        found.append(f"no test matches `mustPass`: {listed(results.unmatched)}")
    return found or ([] if results.passed else ["no test in the report passed"])


def failing_without_the_fix(
    whole: JUnitReport, alone: JUnitReport | None, base: JUnitReport | None
) -> TestNames:
    """The tests that pass with the whole patch, and that its `newTests` part alone makes fail.

    `alone` is None if that part left no report, as when its tests do not compile.
    """
    before = (base or JUnitReport()).tests
    passed = [name for name in whole.having("passed") if before.get(name) != "failed"]
    if alone is None:
        return names(name for name in passed if name not in before)
    # A file that cannot be loaded without the fix counts for the new tests in it.
    unloaded = [
        prefix
        for name, prefix in alone.groups.items()
        if alone.tests[name] == "failed" and name not in before
    ]

    def fails(name: str) -> bool:
        if name in alone.tests or name in before:
            return alone.tests.get(name) == "failed"
        return any(_belongs(name, prefix) for prefix in unloaded)

    return names(filter(fails, passed))


def matching(pattern: str, tests: Iterable[str]) -> list[str]:
    """Brackets in a pattern also match themselves, since parametrized tests have them."""
    literal = pattern.replace("[", "[[]")
    return [name for name in tests if fnmatchcase(name, literal) or fnmatchcase(name, pattern)]


def names(tests: Iterable[str]) -> TestNames:
    every: Sequence[str] = list(tests)
    first = tuple(one_line(name, 200) for name in every[:_MOST_NAMES])
    return TestNames(count=len(every), first=first)


def listed(tests: TestNames) -> str:
    shown = tests.first[:_NAMED_IN_REASON]
    more = tests.count - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")


def _remains(name: str, base: JUnitReport, report: JUnitReport) -> bool:
    """Whether an entry of the base's report is still there, or else the tests that it stood for."""
    if name in report.tests or name not in base.groups:
        return name in report.tests
    prefix, failed = base.groups[name], base.tests[name] == "failed"
    present = report.having("passed", "failed") if failed else report.tests
    if prefix is None:
        return any(base.tests.get(test, "skipped") == "skipped" for test in present)
    return any(_belongs(test, prefix) for test in present)


def _belongs(name: str, prefix: str | None) -> bool:
    return not prefix or re.match(rf"{re.escape(prefix)}(\.|::| > )", name) is not None
