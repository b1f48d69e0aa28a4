"""What needs a person: questions, gates, approvals, failures and waivers. Views show it first."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from retinue.core.payloads.gates import WaitingGate
from retinue.core.payloads.status import Approval
from retinue.core.records.concerns import Concern, Waiver
from retinue.core.records.failure import Failure
from retinue.core.records.outcome import NoWinner
from retinue.core.records.review import Review
from retinue.journal.reports import steps
from retinue.journal.reports.attempts import Attempt, Tone
from retinue.journal.reports.diffs import Changes
from retinue.journal.reports.steps import Step
from retinue.journal.view import View

# In the order in which they are shown.
Kind = Literal["waiting", "question", "gate", "approval", "rejection", "failure", "waiver"]

# These say which edge or rule ended the run. What went wrong is in its last attempts.
_AFTER_ATTEMPTS = ("stopped", "unrouted", "edge-cap", "all-children-down", "no-result-selected")
_ENDINGS = {
    "gave-up": "The agent gave up",
    "cancelled": "It was cancelled",
    "deadline": "Its time ran out",
    "install-failed": "The install failed",
    "setup-failed": "The setup failed",
    "base-check-failed": "The check on the base stopped the run",
    "budget-exhausted": "The spending cap was reached",
    "edge-cap": "The graph allows no more attempts",
    "stopped": "The graph stopped it",
}
CONFLICT = "It conflicts with items that have landed"
_FAILURES = {
    "check": "The check failed",
    "review": "The reviewer rejected the change",
    "conflict": CONFLICT,
    "duplicate": "Another item made the same change",
    "blocked": "It waits for an item that did not land",
    "budget": _ENDINGS["budget-exhausted"],
    "sandbox-lost": "Its sandbox was lost",
    "setup": _ENDINGS["setup-failed"],
    "install": _ENDINGS["install-failed"],
    **_ENDINGS,
}
_NAMED_TESTS = 3


@dataclass
class Need:
    """Its heading is `subject` and then `title`. Only the title and the labels are our words."""

    kind: Kind
    name: str  # of the run, the batch or the item
    title: str
    subject: str = ""
    text: str = ""
    output: str = ""  # the end of a command's, or a call's arguments
    details: list[tuple[str, str]] = field(default_factory=list)  # each is a label and a text
    changes: Changes | None = None
    steps: list[Step] = field(default_factory=list)
    ticket: str = ""  # the title of the run's task or of the item

    @property
    def key(self) -> str:
        """It stays the same while the same thing is asked."""
        parts = (self.kind, self.name, self.subject, [(it.action, it.key) for it in self.steps])
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]

    @property
    def heading(self) -> str:
        return f"{self.subject} {self.title}".strip()

    @property
    def tone(self) -> Tone:
        return "bad" if self.kind in ("rejection", "failure") else "warn"


def by_urgency(needs: Sequence[Need]) -> list[Need]:
    return sorted(needs, key=lambda need: get_args(Kind).index(need.kind))


def at_gate(run_id: str, gate: WaitingGate, changes: Changes) -> Need:
    details = [("Reported", f"{node}: {reply}") for node, reply in gate.evidence.items()]
    if conflicts := gate.changes.unresolved_reason():
        details.insert(0, ("Conflict", conflicts))
    worker = gate.worker_id and gate.worker_id.rpartition(":")[2]
    reading = [steps.read("patch", "read the change", run_id, worker)] if worker else []
    return Need(
        "gate",
        run_id,
        "waits for your decision",
        subject=gate.gate,
        text=gate.question,
        details=details,
        changes=changes,
        steps=[*reading, *steps.decide(run_id, gate)],
    )


def for_approval(view: View, approval: Approval) -> Need:
    """`approval` has its whole arguments."""
    return Need(
        "approval",
        view.run_id,
        "waits for your approval",
        subject=approval.tool,
        text=f"{view.short(approval.worker_id)} asks to call it with:",
        output=str(approval.arguments),
        steps=steps.approve_or_deny(view.run_id, approval),
    )


def for_waivers(name: str, waivers: Sequence[Waiver], concerns: Sequence[Concern]) -> list[Need]:
    found = {concern.kind: concern.message for concern in concerns}
    return [
        Need(
            "waiver",
            name,
            f"was waived by the {waiver.by}",
            subject=waiver.kind,
            text=found.get(waiver.kind, ""),
            details=[("Reason", waiver.reason)],
        )
        for waiver in waivers
    ]


def for_failure(name: str, failure: Failure) -> Need:
    if failure.kind == "needs-input":
        return Need("question", name, "The agent has a question", text=failure.message)
    kind: Kind = "rejection" if failure.kind == "review" else "failure"
    title = _FAILURES.get(failure.kind, "It could not be finished")
    return Need(kind, name, title, text=failure.message, output=failure.output)


def why_no_winner(view: View, attempts: Sequence[Attempt]) -> Need:
    """For a run that has ended. The caller adds the steps."""
    assert view.ended is not None
    name, result = view.run_id, view.outcome.result if view.outcome else None
    if not isinstance(result, NoWinner):
        return Need("failure", name, "The run failed", text=view.ended.detail)
    if result.reason == "needs-input":
        return for_failure(name, Failure(kind="needs-input", message=result.detail))
    if blamed := attempt_to_blame(view, attempts):
        tries = sum(each.agent.node == blamed.agent.node for each in attempts)
        return for_attempt(name, blamed, tries)
    return Need(
        "failure", name, _ENDINGS.get(result.reason, "It has no winner"), text=result.detail
    )


def attempt_to_blame(view: View, attempts: Sequence[Attempt]) -> Attempt | None:
    """The last that failed, of each node's last attempt. None if something else ended the run."""
    result = view.outcome.result if view.outcome else None
    if not isinstance(result, NoWinner) or result.reason not in _AFTER_ATTEMPTS:
        return None
    if any(row.decision and result.stopped and row.to == result.stopped.at for row in view.ledger):
        return None
    last = {each.agent.node: each for each in attempts}
    failed = (each for each in reversed(attempts) if each.tone == "bad")
    return next((each for each in failed if last[each.agent.node] is each), None)


def for_attempt(name: str, attempt: Attempt, tries: int) -> Need:
    if review := attempt.review:
        details = objections_of(review)
        text = attempt.failure.message if attempt.failure and not details else ""
        return Need("rejection", name, _FAILURES["review"], text=text, details=details)
    need = for_failure(name, attempt.failure or Failure(kind="check", message=""))
    if attempt.status == "down":
        need.subject, need.title = attempt.agent.node, "could not finish"
    elif attempt.status == "failed":
        tests = attempt.evidence.tests if attempt.evidence else None
        if tests and tests.failed.count:
            names = tests.failed.first[:_NAMED_TESTS]
            more = tests.failed.count - len(names)
            need.subject = ", ".join(names) + (f" and {more:,} more" if more else "")
        failed = f"still failed after {tries} attempts" if tries > 1 else "failed"
        need.title = failed if need.subject else f"The check {failed}"
    return need


def objections_of(review: Review) -> list[tuple[str, str]]:
    unmet = (each for each in review.criteria if not each.met)
    return [
        *(("Objection", text) for text in review.objections),
        *(("Not met", ": ".join(filter(None, (each.text, each.evidence)))) for each in unmet),
    ]
