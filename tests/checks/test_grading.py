"""Grading a patch with a real change's tests."""

import pytest

from retinue.checks import grading
from retinue.checks.junit import JUnitReport


def run(**tests):
    failed = "failed" in tests.values()
    return grading.Tested(int(failed), JUnitReport(tests=tests))


BEFORE, AFTER = run(old="passed", new="failed"), run(old="passed", new="passed")
RED = run(old="failed", new="passed")
NOTHING = grading.Tested(None)
PASSES, FAILS = grading.Tested(0), grading.Tested(1)


@pytest.mark.parametrize(
    ("before", "after", "results", "solved"),
    [
        (BEFORE, AFTER, [AFTER], True),
        (BEFORE, AFTER, [BEFORE], False),
        (BEFORE, AFTER, [RED], False),  # it broke another test
        (BEFORE, AFTER, [RED, AFTER], True),  # which was flaky
        (BEFORE, AFTER, [run(old="passed", new="skipped")], False),
        (BEFORE, AFTER, [NOTHING], False),
        (run(old="failed", new="failed"), RED, [RED], True),  # the real change fails it too
        (run(module="failed"), AFTER, [AFTER], True),  # the tests did not load before
        (FAILS, AFTER, [AFTER], True),
        (AFTER, AFTER, [AFTER], None),
        (run(old="passed"), AFTER, [AFTER], None),  # a new name, but nothing failed
        (BEFORE, BEFORE, [AFTER], None),
        (BEFORE, NOTHING, [AFTER], None),
        (FAILS, PASSES, [PASSES], True),  # with no report
        (FAILS, PASSES, [FAILS], False),
        (PASSES, PASSES, [PASSES], None),
        (FAILS, FAILS, [PASSES], None),
    ],
)
def test_a_case_is_solved_by_the_tests_that_the_real_change_passes(before, after, results, solved):
    assert grading.grade(before, after, results).solved is solved


def test_a_name_that_varies_from_run_to_run_is_the_same_test():
    def with_id(value, new):
        return run(**{f"t::ids[{value}]": "passed", "t::new": new})

    before, after = with_id("a1", "failed"), with_id("b2", "passed")
    assert grading.grade(before, after, [with_id("c3", "passed")]).solved is True
    assert grading.grade(before, with_id("b2", "failed"), [after]).solved is None
