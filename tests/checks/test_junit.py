"""The reports in reports/ were written by the real tools; reports/record.sh makes them."""

from pathlib import Path

import pytest

from retinue.checks.junit import BadReport, JUnitReport, parse_report
from retinue.checks.verdicts import CommandRun, judge_new_tests, judge_run
from retinue.core.graph.models.check import CommandCheck

STATUSES = {
    "pytest": {
        "tests.test_one::test_passes": "passed",
        "tests.test_one::test_fails": "failed",
        "tests.test_one::test_skipped": "skipped",
        "tests.test_one::test_expected": "skipped",
        "tests.test_one::test_teardown": "failed",
        r"tests.test_one.TestGroup::test_with[\xe9]": "passed",
        "tests.test_two::test_late": "passed",
    },
    "jest": {
        "one.test.js::group passes": "passed",
        "one.test.js::group fails": "failed",
        "one.test.js::group skipped": "skipped",
        "one.test.js::group planned": "passed",  # jest-junit does not mark test.todo
        "two.test.js:: late": "passed",
    },
    "vitest": {
        "one.test.js::group > passes": "passed",
        "one.test.js::group > fails": "failed",
        "one.test.js::group > skipped": "skipped",
        "one.test.js::group > planned": "skipped",
        "two.test.js::late": "passed",
    },
    "gotestsum": {
        "example.org/m/one::TestPasses": "passed",
        "example.org/m/one::TestFails": "failed",
        "example.org/m/one::TestFails/inner": "failed",
        "example.org/m/one::TestSkipped": "skipped",
        "example.org/m/two::TestLate": "passed",
    },
    "nextest": {"m::passes": "passed", "m::fails": "failed", "m::flaky": "passed"},
}


def recorded(name):
    return parse_report((Path(__file__).parent / f"reports/{name}.xml").read_bytes())


def run(report, exit_code=1, **keys):
    return CommandRun(CommandCheck(command="test", junit="r.xml", **keys), exit_code, "", report)


def report(text):
    """From words such as `a=passed`."""
    return JUnitReport(tests=dict(word.split("=") for word in text.split()))


@pytest.mark.parametrize("tool", STATUSES)
def test_each_tools_report_is_read(tool):
    assert recorded(f"{tool}-loaded") == JUnitReport(tests=STATUSES[tool])


@pytest.mark.parametrize("tool", ["pytest", "jest", "vitest", "gotestsum"])
def test_a_file_that_did_not_load_must_be_fixed_and_not_deleted(tool):
    broken, loaded = recorded(f"{tool}-broken"), recorded(f"{tool}-loaded")
    (entry,), late = broken.groups, list(STATUSES[tool])[-1]
    assert "two" in entry
    assert judge_run(run(loaded, may_fail="base"), broken)[0].valid

    without = JUnitReport(tests={name: s for name, s in loaded.tests.items() if name != late})
    assert f"now missing: {entry};" in judge_run(run(without, may_fail="base"), broken)[0].reason
    # As a new test, the file fails without the code that it needs.
    verdict, evidence = judge_new_tests(run(broken), loaded, without)
    assert (verdict.valid, evidence.new_tests.first) == (True, (" ".join(late.split()),))


BASE = report("a=passed b=failed c=skipped d[1]=passed")
FIXED = "a=passed b=passed c=skipped d[1]=passed"
UNFIXED = "a=passed b=failed c=skipped d[1]=passed"


@pytest.mark.parametrize(
    ("tests", "exit_code", "keys", "reason"),
    [
        (FIXED, 0, {}, None),
        (f"{FIXED} new=passed other=skipped c=passed", 0, {}, None),
        (UNFIXED, 0, {}, "tests failed: b;"),
        (f"{FIXED} a=skipped b=skipped", 0, {}, "must run but were skipped: a, b;"),
        ("a=passed d[1]=passed", 0, {}, "now missing: b, c;"),
        (FIXED, 2, {}, "the check's command exited with status 2"),
        (FIXED, 2, {"may_fail": "base"}, "the check's command exited with status 2"),
        (UNFIXED, 1, {"may_fail": "base"}, None),
        (UNFIXED, None, {"may_fail": "base"}, "killed at its timeout"),
        (f"{UNFIXED} a=failed", 1, {"may_fail": "base"}, "tests failed: a;"),
        (f"{UNFIXED} d[1]=failed", 1, {"may_fail": ["[ab]", "d[1]"]}, None),
        (UNFIXED, 1, {"may_fail": ["*"], "must_pass": ["b"]}, "tests failed: b;"),
        (FIXED, 0, {"must_pass": ["c"]}, "must run but were skipped: c;"),
        (FIXED, 0, {"must_pass": ["d[*]", "e*"]}, "no test matches `mustPass`: e*;"),
    ],
)
def test_tests_are_judged_one_by_one(tests, exit_code, keys, reason):
    verdict, _ = judge_run(run(report(tests), exit_code, **keys), BASE)
    assert verdict.valid if reason is None else reason in verdict.reason


@pytest.mark.parametrize("tests", ["", "a=skipped"])
def test_a_report_in_which_nothing_passed_is_a_failure(tests):
    assert "no test in the report passed" in judge_run(run(report(tests), 0), None)[0].reason


def test_history_keeps_counts_and_only_the_first_names():
    many = JUnitReport(tests={f"t{n}" + "x" * 999: "failed" for n in range(5000)} | {"b": "passed"})
    verdict, evidence = judge_run(run(many), report("b=failed"))
    assert " and 4992 more;" in verdict.reason
    assert evidence.tests.headline() == "1 passed (1 that failed on the base), 5000 failed"
    assert len(evidence.model_dump_json()) < 6000


@pytest.mark.parametrize(
    ("alone", "exit_code", "failing"),
    [
        (report(f"{UNFIXED} new=failed"), 1, ("new",)),
        (report(f"{UNFIXED} new=passed"), 1, ()),  # b fails on the base too
        (report(f"{UNFIXED} new=passed a=failed"), 1, ("a",)),
        (None, 101, ("new",)),  # it does not compile
        (None, 0, ()),
    ],
)
def test_new_tests_must_fail_without_the_fix(alone, exit_code, failing):
    verdict, evidence = judge_new_tests(run(alone, exit_code), report(f"{FIXED} new=passed"), BASE)
    assert (verdict.valid, evidence.new_tests.first) == (bool(failing), failing)


ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize(
    "xml",
    [
        "",
        "<testsuites><testsuite>",
        "<coverage/>",
        '<?xml version="1.0" encoding="nope"?><testsuite/>',
        f'<!DOCTYPE a [<!ENTITY e0 "ha">{ENTITIES}]><testsuite>&e9;</testsuite>',
    ],
)
def test_a_file_that_is_no_report_is_refused(xml):
    with pytest.raises(BadReport, match="is not"):
        parse_report(xml.encode())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_nested_suites_and_repeated_names_in_any_encoding(encoding):
    case = '<testcase classname="c" name="é">{}</testcase>'
    xml = (
        f"<testsuite>{case.format('<error/>')}<testsuite>{case.format('')}</testsuite></testsuite>"
    )
    assert parse_report(xml.encode(encoding)).tests == {"c::é": "failed"}
