"""What a command check found, in a report's words."""

from retinue.core.payloads.checks import Evidence, TestNames
from retinue.journal.reports.runs import Attempt, Tone


def check_result(attempt: Attempt) -> str:
    """Such as "failed (exit status 1; 7 passed, 2 failed)". It holds no text of an agent's."""
    if (evidence := attempt.evidence) is None:
        return attempt.status
    ending = "timed out" if evidence.exit_code is None else f"exit status {evidence.exit_code}"
    tests = f"; {evidence.tests.headline()}" if evidence.tests else ""
    return f"{attempt.status} ({ending}{tests.replace('`', '')})"


def named_tests(evidence: Evidence) -> list[tuple[str, Tone, TestNames]]:
    """The groups of tests that a reviewer should see by name."""
    groups: list[tuple[str, Tone, TestNames | None]] = []
    if tests := evidence.tests:
        groups += [
            ("Failed", "bad", tests.failed),
            ("Missing", "bad", tests.missing),
            ("Skipped, but must run", "bad", tests.wrongly_skipped),
            ("No test matches", "bad", tests.unmatched),
            ("Failed, as mayFail allows", "warn", tests.tolerated),
            ("Fixed", "good", tests.fixed),
        ]
    groups.append(("New, and fail without the fix", "good", evidence.new_tests))
    return [(label, tone, names) for label, tone, names in groups if names and names.count]
