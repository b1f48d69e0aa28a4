"""One agent's work in a run: how it ended, what its check found and what a reviewer said."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from retinue.core.payloads.checks import Evidence, TestNames
from retinue.core.records.failure import Failure, stored_failure
from retinue.core.records.review import Review
from retinue.core.records.text import unfenced
from retinue.journal.reports.diffs import Changes
from retinue.journal.reports.transcripts import TranscriptExcerpt
from retinue.journal.view import Agent, View

Tone = Literal["good", "bad", "warn", "plain"]


@dataclass(frozen=True)
class Finding:
    """Tests or commands that a reader should see by name. `count` includes those not listed."""

    label: str
    tone: Tone
    names: tuple[str, ...]
    count: int

    @property
    def more(self) -> int:
        return self.count - len(self.names)


@dataclass
class Attempt:
    """A worker, the lead, or a check that ran with no agent."""

    name: str  # such as s0
    agent: Agent
    status: str
    tone: Tone
    seconds: float
    won: bool = False
    changes: Changes | None = None
    same_diff_as: str | None = None  # an earlier attempt's name, or "" for the delivered changes
    transcript: TranscriptExcerpt | None = None

    @property
    def failure(self) -> Failure | None:
        settled = self.agent.settled
        if settled is None or settled.valid or not settled.reason:
            return None
        return settled.failure or stored_failure(settled.reason, settled.status)

    @property
    def evidence(self) -> Evidence | None:
        return self.agent.settled.evidence if self.agent.settled else None

    @property
    def review(self) -> Review | None:
        return review_by(self.agent)

    @property
    def check_result(self) -> str:
        """Such as "failed (exit status 1; 7 passed, 2 failed)". It holds no text of an agent's."""
        if (evidence := self.evidence) is None:
            return self.status
        ending = "timed out" if evidence.exit_code is None else f"exit status {evidence.exit_code}"
        if self.agent.settled and self.agent.settled.failed_check is not None:
            return f"{self.status} (a ticket's own check failed, and the project's check did not)"
        if self.failure and evidence.exit_code == 0:
            ending = "although its command succeeded"
        tests = f"; {evidence.tests.headline()}" if evidence.tests else ""
        return f"{self.status} ({ending}{tests.replace('`', '')})"

    @property
    def findings(self) -> list[Finding]:
        if (evidence := self.evidence) is None:
            return []
        groups: list[tuple[str, Tone, TestNames | None]] = []
        if tests := evidence.tests:
            groups += [
                ("Failed", "bad", tests.failed),
                ("Not run, but must pass", "bad", tests.not_run),
                ("Missing", "warn", tests.missing),
                ("Skipped, but not on the base", "warn", tests.wrongly_skipped),
                ("No test matches", "bad", tests.unmatched),
                ("Failed, as mayFail allows", "warn", tests.tolerated),
                ("Fixed", "good", tests.fixed),
            ]
        groups.append(("New, and fail without the fix", "good", evidence.new_tests))
        return [
            Finding(label, tone, names.first, names.count)
            for label, tone, names in groups
            if names and names.count
        ]


def unreliable_checks(attempts: list[Attempt]) -> list[Finding]:
    """The flaky tests and the left-out linters of all the attempts."""
    found = [each.evidence for each in attempts if each.evidence]
    flaky = tuple(dict.fromkeys(name for each in found for name in each.flaky.first))
    linters = tuple(dict.fromkeys(name for each in found for name in each.left_out_linters))
    most_flaky = max([len(flaky), *(each.flaky.count for each in found)])
    findings = (
        Finding("Flaky tests", "warn", flaky, most_flaky),
        Finding("Linters left out, since they fail on the base", "warn", linters, len(linters)),
    )
    return [each for each in findings if each.count]


def status_of(agent: Agent, view: View) -> tuple[str, Tone]:
    if agent is view.lead:
        return "lead", "plain"
    if (settled := agent.settled) is None:
        if any(approval.worker_id == agent.worker_id for approval in view.approvals):
            return "waiting", "warn"
        return ("cancelled", "warn") if view.ended else ("running", "plain")
    if ending := settled.failure and settled.failure.agent_ending:
        return ("asked", "warn") if ending == "needs-input" else ("gave up", "bad")
    if settled.status != "done":
        return settled.status, "bad" if settled.status == "down" else "warn"
    if agent.worker_id in view.base_checks:  # a failure there is often the reason for the run
        return "passes" if settled.valid else "fails", "plain"
    if review := review_by(agent):
        return ("approved", "good") if review.approved else ("rejected", "bad")
    if not settled.valid:
        return "failed", "bad"
    # A node of a flow may have no check of its own.
    return "done" if agent.row and not settled.evidence else "passed", "good"


def review_by(agent: Agent) -> Review | None:
    """A read-only node without the key `reviews`, as in earlier releases, only replies in JSON."""
    if (settled := agent.settled) is None or settled.review:
        return settled.review if settled else None
    if agent.read_only and agent.harness and settled.valid and settled.output:
        with suppress(ValueError, RecursionError):
            match json.loads(unfenced(settled.output.content)):
                case {"approve": bool(approved), "objections": [*objections]}:
                    return Review(
                        worker_id=agent.worker_id,
                        patch=settled.patch,
                        approved=approved,
                        objections=tuple(map(str, objections)),
                    )
    return None
