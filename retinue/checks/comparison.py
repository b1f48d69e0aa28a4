"""Judging a patch test by test, from its JUnit report and the base's."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from retinue.checks.junit import JUnitReport
from retinue.core.graph.models.check import CommandCheck
from retinue.core.payloads.checks import TestNames, TestResults
from retinue.core.records.text import one_line

_MOST_NAMES = 20  # that history keeps of one list
_NAMED_IN_REASON = 8
# What can differ between two runs of one test: its parameters, or a word with a digit in it.
_VARYING = re.compile(r"\[.*\]$|(?<![\w-])(?=[\w-]*\d)[\w-]+")


def aligned(other: JUnitReport, report: JUnitReport, stable: Collection[str] = ()) -> JUnitReport:
    """`other`, with the names that `report` gives to tests whose names vary from run to run.

    A name that is gone is paired with a new one of the same form, if there is one for each.
    The names in `stable` are known not to vary.
    """
    gone, new = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for name in other.tests:
        if name not in report.tests and name not in other.groups and name not in stable:
            gone[_form(name)].append(name)
    for name in report.tests if gone else ():
        if name not in other.tests and name not in report.groups:
            new[_form(name)].append(name)
    renamed = {
        old: now
        for form, olds in gone.items()
        if len(new[form]) >= len(olds)
        for old, now in zip(olds, new[form], strict=False)
    }
    tests = {renamed.get(name, name): status for name, status in other.tests.items()}
    return JUnitReport(tests=tests, groups=other.groups)


def with_second_chance(
    report: JUnitReport, earlier: JUnitReport | None, base: JUnitReport | None
) -> tuple[JUnitReport, list[str]]:
    """`report`, where a test of the base has passed if it did in either run; and those tests."""
    before = aligned(earlier, report).tests if earlier else {}
    flaky = [
        name
        for name, status in report.tests.items()
        if {status, before.get(name)} == {"passed", "failed"} and (not base or name in base.tests)
    ]
    return report.model_copy(update={"tests": report.tests | dict.fromkeys(flaky, "passed")}), flaky


def with_failures_of(base: JUnitReport, again: JUnitReport) -> tuple[JUnitReport, list[str]]:
    """`base`, where a test has failed if it did in a later run on it; and those tests."""
    newly = [name for name in again.having("failed") if base.tests.get(name) == "passed"]
    return base.model_copy(update={"tests": base.tests | dict.fromkeys(newly, "failed")}), newly


def failures(check: CommandCheck, report: JUnitReport, base: JUnitReport | None) -> list[str]:
    """The tests that failed, and may not."""
    failed = report.having("failed")
    if check.may_fail == "base":
        may_fail = set(base.having("failed") if base else ())
    else:
        may_fail = {name for pattern in check.may_fail for name in matching(pattern, failed)}
    may_fail -= _required(check, failed)
    return [name for name in failed if name not in may_fail]


def compare(check: CommandCheck, report: JUnitReport, base: JUnitReport | None) -> TestResults:
    """`base` is None if the base's report is not known."""
    before = base or JUnitReport()
    failed, ran_before = failures(check, report, base), set(before.having("passed", "failed"))
    counted, skipped = set(failed), report.having("skipped")
    missing = [name for name in before.tests if not _remains(name, before, report)]
    return TestResults(
        passed=len(report.having("passed")),
        failed=names(failed),
        tolerated=names(name for name in report.having("failed") if name not in counted),
        skipped=len(skipped),
        wrongly_skipped=names(name for name in skipped if name in ran_before),
        missing=names(missing),
        not_run=names(sorted(_required(check, [*skipped, *missing]))),
        unmatched=names(p for p in check.must_pass if not matching(p, report.tests)),
        fixed=names(name for name in before.having("failed") if report.tests.get(name) == "passed"),
    )


def problems(results: TestResults) -> list[str]:
    """Why these results make a patch invalid, whatever is waived. Empty if they do not."""
    found = [f"tests failed: {listed(results.failed)}"] if results.failed.count else []
    if results.not_run.count:
        found.append(f"tests that `mustPass` names are skipped or gone: {listed(results.not_run)}")
    if results.unmatched.count:
        found.append(f"no test matches `mustPass`: {listed(results.unmatched)}")
    return found or ([] if results.passed else ["no test in the report passed"])


def lost_tests(results: TestResults | None) -> list[str]:
    """In words: the tests of the base that no longer run."""
    lists = {"gone": results.missing, "skipped": results.wrongly_skipped} if results else {}
    return [f"tests of the base are {how}: {listed(of)}" for how, of in lists.items() if of.count]


def hidden_failures(old: JUnitReport, whole: JUnitReport) -> list[str]:
    """The tests that fail on the patched code in the base's version, but not in the patch's."""
    known = set(aligned(whole, old).having("failed"))
    return [name for name in old.having("failed") if name not in known]


def failing_without_the_fix(
    whole: JUnitReport, alone: JUnitReport | None, base: JUnitReport | None, *, any_test: bool
) -> tuple[list[str], list[str]]:
    """Of the tests that pass with the whole patch: those that fail with only its tests applied,
    and the new ones that cannot be loaded then.

    `alone` is None if that left no report, as when the tests do not compile.
    Unless `any_test` is set, what fails on the base too does not count.
    """
    before = aligned(base, whole).tests if base else {}
    passed = [name for name in whole.having("passed") if any_test or before.get(name) != "failed"]
    new = [name for name in passed if name not in before]
    if alone is None:
        return [], new
    alone = aligned(alone, whole)
    unloaded = [
        prefix
        for name, prefix in alone.groups.items()
        if alone.tests[name] == "failed" and (any_test or name not in before)
    ]
    return (
        [name for name in passed if alone.tests.get(name) == "failed"],
        [n for n in new if n not in alone.tests and any(_belongs(n, of) for of in unloaded)],
    )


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


def _required(check: CommandCheck, tests: Sequence[str]) -> set[str]:
    return {name for pattern in check.must_pass for name in matching(pattern, tests)}


def _form(name: str) -> str:
    owner, _, test = name.partition("::")
    if owner == "test":  # Node's. Reports that earlier releases stored lack the suites' names.
        test = test.rpartition(" > ")[2]
    return f"{owner}::{_VARYING.sub('#', test[:1000])}"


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
