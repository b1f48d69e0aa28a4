"""A reviewer's first message, and whether its approval counts."""

import json
from collections.abc import Iterator
from typing import Any

from retinue.activities import SHOW_DIFF
from retinue.core.payloads.checks import CheckFailed, CheckPassed
from retinue.core.payloads.jobs import AgentJob
from retinue.core.payloads.review import REPLY_SCHEMA, CheckFindings, ShowDiffInput, ShownDiff
from retinue.core.records.concerns import Concern, Waiver, refusal, unwaived
from retinue.core.records.failure import Failure
from retinue.core.records.record import BlobRef
from retinue.core.records.review import Criterion, Review
from retinue.core.records.text import cut, fenced, unfenced
from retinue.workflows.sandbox.owned import OwnedSandbox

# What is kept of a reply. The decision is made on all of it.
_MOST_ENTRIES, _ENTRY_BYTES = 20, 1_000


async def first_message(sandbox: OwnedSandbox, job: AgentJob, findings: CheckFindings) -> str:
    diff = None
    if patch := job.parents.patch:
        args = ShowDiffInput(box=sandbox.box, patch=patch, inherited=job.parents.inherited)
        diff = await sandbox.run(SHOW_DIFF, args, "make the diff")
    return "\n\n".join(
        [
            f"## The ticket\n\n{fenced(job.task.text)}",
            *job.task.notices,
            *_diff_section(diff),
            *_results_section(findings),
            *_concerns_section(findings.concerns),
            "## Your reply",
            "Your last message must be only one JSON value, which fits this schema:\n"
            + json.dumps(REPLY_SCHEMA),
        ]
    )


def _diff_section(diff: ShownDiff | None) -> Iterator[str]:
    yield "## The change"
    if not (diff and diff.text):
        yield "No file was changed."
        return
    yield (
        "It is applied in your working directory. Any other uncommitted change there is earlier "
        f"work, and is not under review. If the diff below is cut, read all of it in {diff.file}"
    )
    if diff.undid_agent_files:
        yield "Its changes to files for agents, such as AGENTS.md, are only in the diff."
    yield fenced(diff.stat)
    yield fenced(diff.text)


def _results_section(findings: CheckFindings) -> Iterator[str]:
    yield "## The test results"
    if not (findings.commands and (evidence := findings.evidence)):
        yield "No command was run on the change."
        return
    tests, lines = evidence.tests, [f"Command: {each}" for each in findings.commands]
    lines.append(f"Result: {tests.headline() if tests else f'exit status {evidence.exit_code}'}")
    groups = {
        "New tests that fail without the change": evidence.new_tests,
        "Tests that failed before the change, and now pass": tests and tests.fixed,
        "Tests that fail, and are allowed to": tests and tests.tolerated,
        "Flaky tests": evidence.flaky,
    }
    for label, names in groups.items():
        if names and names.count:
            lines.append(f"{label} ({names.count}): {', '.join(names.first)}")
    yield "These commands passed on the change, in a sandbox that its author could not touch."
    yield fenced("\n".join(lines))


def _concerns_section(concerns: tuple[Concern, ...]) -> Iterator[str]:
    yield "## The concerns"
    if not concerns:
        yield "The check raised none."
        return
    yield (
        'The check raised these. List one under "waive", with the reason, only if it is right for '
        "this ticket. Leave out any other: the change then goes back to its author."
    )
    yield fenced("\n".join(f"{concern.kind}: {concern.message}" for concern in concerns))


def read_review(
    reply: str, findings: CheckFindings, worker_id: str, patch: BlobRef | None
) -> tuple[Review, CheckPassed | CheckFailed]:
    """`reply` must fit `REPLY_SCHEMA`. Nothing but the reply can approve or waive."""
    answer: dict[str, Any] = json.loads(unfenced(reply))
    criteria = [
        Criterion(
            text=_kept(each["text"]), met=each["met"], evidence=_kept(each.get("evidence", ""))
        )
        for each in answer["criteria"]
    ]
    unmet = [each for each in criteria if not each.met]
    objections = [_kept(text) for text in answer.get("objections", ()) if text.strip()]
    reasons = {kind: _kept(reason) for kind, reason in answer.get("waive", {}).items()}
    waivers = tuple(
        Waiver(kind=concern.kind, reason=reason, by="reviewer")
        for concern in findings.concerns
        if (reason := reasons.get(concern.kind))
    )
    left = unwaived(findings.concerns, waivers)
    review = Review(
        worker_id=worker_id,
        patch=patch,
        approved=answer["approve"] and bool(criteria) and not (unmet or left),
        criteria=(*unmet, *(each for each in criteria if each.met))[:_MOST_ENTRIES],
        objections=tuple(objections[:_MOST_ENTRIES]),
        waivers=waivers,
    )
    if review.approved:
        return review, CheckPassed()
    faults = [
        *review.objections,
        *(
            f"Not done: {each.text}" + (each.evidence and f" ({each.evidence})")
            for each in unmet[:_MOST_ENTRIES]
        ),
        *([refusal(left)] if left else []),
    ]
    listed = "".join(f"\n- {fault}" for fault in faults) or " it gave no reason"
    failure = Failure(kind="review", message=f"the reviewer did not accept the change:{listed}")
    return review, CheckFailed(failure=failure)


def _kept(text: str) -> str:
    """JSON can hold half of a surrogate pair, which no payload can."""
    return cut(text.strip().encode(errors="replace").decode(), _ENTRY_BYTES)
