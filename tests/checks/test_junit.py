"""The reports in reports/ were written by the real tools; reports/record.sh makes them."""

from pathlib import Path

import pytest

from retinue.checks.comparison import aligned, failing_without_the_fix, lost_tests
from retinue.checks.junit import BadReport, JUnitReport, parse_report
from retinue.checks.verdicts import CommandRun, judge_run, without_progress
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
    found = recorded(f"{tool}-loaded")
    assert (found.tests, found.groups) == (STATUSES[tool], {})
    assert list(found.details) == found.having("failed")


@pytest.mark.parametrize("tool", ["pytest", "jest", "vitest", "gotestsum"])
def test_a_file_that_did_not_load_must_be_fixed_and_not_deleted(tool):
    broken, loaded = recorded(f"{tool}-broken"), recorded(f"{tool}-loaded")
    (entry,), late = broken.groups, list(STATUSES[tool])[-1]
    assert "two" in entry
    mended = judge_run(run(loaded, may_fail="base"), broken)
    assert (mended.verdict.valid, lost_tests(mended.evidence.tests)) == (True, [])

    without = JUnitReport(tests={name: s for name, s in loaded.tests.items() if name != late})
    deleted = judge_run(run(without, may_fail="base"), broken)
    assert lost_tests(deleted.evidence.tests) == [f"tests of the base are gone: {entry}"]
    # As a new test, the file cannot be loaded without the code that it needs.
    assert failing_without_the_fix(loaded, broken, without, any_test=False) == ([], [late])


BASE = report("a=passed b=failed c=skipped d[1]=passed")
FIXED = "a=passed b=passed c=skipped d[1]=passed"
UNFIXED = "a=passed b=failed c=skipped d[1]=passed"


@pytest.mark.parametrize(
    ("tests", "exit_code", "keys", "reason"),
    [
        (FIXED, 0, {}, None),
        (f"{FIXED} new=passed other=skipped c=passed", 0, {}, None),
        (UNFIXED, 0, {}, "tests failed: b;"),
        ("a=passed d[1]=passed", 0, {"must_pass": ["[ab]"]}, "are skipped or gone: b;"),
        (FIXED, 2, {}, "the check's command exited with status 2"),
        (FIXED, 2, {"may_fail": "base"}, "the check's command exited with status 2"),
        (UNFIXED, 1, {"may_fail": "base"}, None),
        (UNFIXED, None, {"may_fail": "base"}, "killed at its timeout"),
        (f"{UNFIXED} a=failed", 1, {"may_fail": "base"}, "tests failed: a;"),
        (f"{UNFIXED} d[1]=failed", 1, {"may_fail": ["[ab]", "d[1]"]}, None),
        (UNFIXED, 1, {"may_fail": ["*"], "must_pass": ["b"]}, "tests failed: b;"),
        (FIXED, 0, {"must_pass": ["c"]}, "are skipped or gone: c;"),
        (FIXED, 0, {"must_pass": ["d[*]", "e*"]}, "no test matches `mustPass`: e*;"),
    ],
)
def test_tests_are_judged_one_by_one(tests, exit_code, keys, reason):
    verdict = judge_run(run(report(tests), exit_code, **keys), BASE).verdict
    assert verdict.valid if reason is None else reason in verdict.reason


@pytest.mark.parametrize("tests", ["", "a=skipped"])
def test_a_report_in_which_nothing_passed_is_a_failure(tests):
    assert "no test in the report passed" in judge_run(run(report(tests), 0), None).verdict.reason


def test_history_keeps_counts_and_only_the_first_names():
    many = JUnitReport(tests={f"t{n}" + "x" * 999: "failed" for n in range(5000)} | {"b": "passed"})
    judged = judge_run(run(many), report("b=failed"))
    verdict, evidence = judged.verdict, judged.evidence
    assert " and 4992 more;" in verdict.reason
    assert evidence.tests.headline() == "1 passed (1 that failed on the base), 5000 failed"
    assert len(evidence.model_dump_json()) < 6000


@pytest.mark.parametrize(
    ("alone", "any_test", "failing", "unloaded"),
    [
        (report(f"{UNFIXED} new=failed"), False, ["new"], []),
        (report(f"{UNFIXED} new=passed"), False, [], []),  # b fails on the base too
        (report(f"{UNFIXED} new=passed"), True, ["b"], []),
        (report(f"{UNFIXED} new=passed a=failed"), False, ["a"], []),
        (None, False, [], ["new"]),  # it does not compile
    ],
)
def test_new_tests_must_fail_without_the_fix(alone, any_test, failing, unloaded):
    whole = report(f"{FIXED} new=passed")
    assert failing_without_the_fix(whole, alone, BASE, any_test=any_test) == (failing, unloaded)


@pytest.mark.parametrize(
    ("now", "valid", "lost"),
    [
        ("m::t[cd]=failed m::t[ef]=passed m::id-7c2=passed", True, []),
        ("m::t[cd]=failed m::t[ef]=failed m::id-7c2=passed", False, []),
        ("m::t[ef]=passed m::id-7c2=passed", True, ["gone: m::t[aa], m::t[bb]"]),
        (
            "m::t[aa]=failed m::t[bb]=skipped m::x=passed",
            True,
            ["gone: m::id-3f1", "skipped: m::t[bb]"],
        ),
    ],
)
def test_names_may_vary_from_run_to_run_but_tests_may_not_go(now, valid, lost):
    base = report("m::t[aa]=failed m::t[bb]=passed m::id-3f1=passed")
    judged = judge_run(run(report(now), int("failed" in now), may_fail="base"), base)
    assert judged.verdict.valid == valid
    assert lost_tests(judged.evidence.tests) == [f"tests of the base are {each}" for each in lost]


def test_a_name_that_is_known_not_to_vary_is_not_paired():
    base, now = report("m::t[1]=passed"), report("m::t[2]=passed")
    assert (aligned(base, now), aligned(base, now, stable=base.tests)) == (now, base)


@pytest.mark.parametrize(
    ("now", "earlier", "without", "valid", "repeatable", "flaky"),
    [
        ("a=failed b=passed", None, None, False, True, ()),
        ("a=failed b=passed new=failed", None, None, False, False, ()),
        ("a=passed b=failed", "a=failed b=passed", None, True, False, ("a", "b")),
        (
            "a=passed b=passed new=failed",
            "a=failed b=passed new=passed",
            None,
            False,
            False,
            ("a",),
        ),
        ("a=failed b=passed", "a=failed b=passed", "a=passed b=failed", False, True, ("b",)),
        ("a=failed b=passed", "a=failed b=passed", "a=failed b=passed", True, False, ("a",)),
    ],
)
def test_only_a_test_of_the_base_gets_a_second_chance(
    now, earlier, without, valid, repeatable, flaky
):
    judged = judge_run(
        run(report(now), may_fail="base"),
        report("a=passed b=passed"),
        earlier=earlier and report(earlier),
        without=without and report(without),
    )
    assert (judged.verdict.valid, judged.repeatable) == (valid, repeatable)
    assert judged.evidence.flaky.first == flaky


def test_node_tests_of_one_name_stay_apart():
    case = '<testcase name="works" classname="test"/>'
    inner = f'<testsuite name="B">{case}</testsuite>'
    xml = f'<testsuites><testsuite name="A">{case}{inner}</testsuite>{case}{case}</testsuites>'
    names = {"test::A > works", "test::A > B > works", "test::works", "test::works (2)"}
    assert set(parse_report(xml.encode()).tests) == names


def test_the_author_gets_failures_and_not_progress():
    base = recorded("pytest-loaded")
    base.tests["tests.test_one::test_fails"] = "passed"
    failure = judge_run(run(recorded("pytest-loaded"), may_fail="base"), base).verdict.failure
    assert failure.output.startswith("FAILED tests.test_one::test_fails\n")
    assert "assert 1 == 2" in failure.output
    assert "OSError" not in failure.output  # that test fails on the base
    assert "node_modules" not in judge_run(run(recorded("jest-loaded")), None).verdict.reason

    dots = f"{'.' * 72} [ 50%]\ntests/test_a.py ..F [100%]\ntest a::b ... ok\n" * 200
    assert without_progress(f"E  boom\n{dots}1 failed") == "E  boom\n1 failed"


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
