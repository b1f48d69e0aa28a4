"""What a batch takes from the run of an item: its spend, its work, and why it did not pass."""

import re
from collections.abc import Iterable, Sequence

from retinue.core.budget.account import Amounts, amount_of, caps_of
from retinue.core.graph.models.graph import Graph
from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.batch import ItemResult, ItemState
from retinue.core.payloads.checks import ExtraCheck
from retinue.core.payloads.origin import checks_in_words
from retinue.core.records.failure import Failure, FailureKind, stored_failure
from retinue.core.records.outcome import NoWinner, Outcome, Output
from retinue.core.records.spend import Spend
from retinue.core.records.text import one_line
from retinue.journal import entries as e
from retinue.journal.origin import conversations_of
from retinue.journal.view import Agent, View
from retinue.repo.workspaces.summary import file_diffs
from retinue.storage import agent_log
from retinue.storage.agent_log import BlobSource

# For these reasons the run's own detail says more than the failure of its last worker.
_KINDS: dict[str, FailureKind] = {
    "cancelled": "cancelled",
    "needs-input": "needs-input",
    "gave-up": "gave-up",
    "deadline": "error",
    "history-limit": "error",
    "install-failed": "install",
    "setup-failed": "setup",
    "base-check-failed": "error",
    "budget-exhausted": "budget",
    "driver-failed": "error",
    "stopped": "error",
}


def of_winner(
    item: ItemState,
    graph: Graph,
    extra: Iterable[ExtraCheck],
    outcome: Outcome,
    out: Output,
    journal: Sequence[e.Entry],
) -> ItemResult:
    spent, problem = outcome.result.spent_total, None
    has_repo = graph.workspace and graph.workspace.repo
    may_be_empty = getattr(graph.deliverable.check, "allow_empty", False)
    if has_repo and out.patch == item.merge_base and not may_be_empty:
        problem = "changed nothing"
    elif out.patch is None and item.merge_base:  # landing it would remove those items
        problem = "undid the items that it started from"
    if problem:
        failure = Failure(kind="check", message=f"it passed the check, but {problem}")
        return ItemResult(spent=spent, patch=item.patch, failure=failure)
    settled = (each for each in reversed(journal) if isinstance(each, e.Settled))
    checked = (it.evidence for it in settled if it.valid and it.patch == out.patch)
    return ItemResult(
        spent=spent,
        patch=out.patch,
        output=out.model_copy(update={"patch": None}),
        checks=tuple(one_line(each, 200) for each in checks_in_words(graph, extra)),
        waived=tuple(waiver.kind for waiver in outcome.waivers),
        report=next((evidence.report for evidence in checked if evidence), None),
    )


def without_winner(
    item: ItemState, graph: Graph, share: Amounts, journal: Sequence[e.Entry], why_none: str
) -> ItemResult:
    """`why_none` says why the workflow has no result, if it has none."""
    view = View(item.run_ids[-1], journal)
    author, result = _last_author(view), view.outcome.result if view.outcome else None
    patch = author.settled.patch if author and author.settled else item.patch
    if not isinstance(result, NoWinner):
        failure = Failure(kind="error", message=f"its run ended with no outcome: {why_none}")
        return ItemResult(spent=view.spent + Spend(estimated=True), patch=patch, failure=failure)
    failure = _failure_of(view, result)
    return ItemResult(
        spent=result.spent_total,
        patch=patch,
        failure=failure,
        ran_short=failure.kind == "budget" and not _reached_own_limit(graph, share, view, journal),
        no_verdict=failure.kind in ("setup", "install", "sandbox-lost"),
    )


async def landed_file_seen(
    item: ItemState, journal: Sequence[e.Entry], blobs: BlobSource
) -> str | None:
    """For a run that changed nothing: a file of the landed items that its agents named.

    Only that tells an agent that found its work done from one that did not try.
    """
    view = View(item.run_ids[-1], journal)
    settled = [each for each in journal if isinstance(each, e.Settled)]
    has_winner = view.outcome is not None and not isinstance(view.outcome.result, NoWinner)
    passes = has_winner or any(it.evidence and it.evidence.is_unchanged for it in settled)
    if not (passes and item.merge_base):
        return None
    said = [each.output.content for each in settled if each.output]
    said += (str(each.arguments) for each in journal if isinstance(each, e.Call))
    for log in filter(None, (each.log for each in settled)):
        said += [it.text async for it in agent_log.entries(blobs, log) if it.kind == "call"]
    text, paths = "\n".join(said), (it.path for it in file_diffs(await blobs.get(item.merge_base)))
    return next(
        (it for it in paths if re.search(rf"(?<![\w.-]){re.escape(it)}(?![\w/-])", text)), None
    )


def conversations_in(view: View) -> dict[str, SavedConversation]:
    """Those that go with the patch that the item keeps."""
    has_winner = view.outcome is not None and not isinstance(view.outcome.result, NoWinner)
    return conversations_of(view, None if has_winner else _last_author(view))


def _last_author(view: View) -> Agent | None:
    workers = reversed(view.workers.values())
    return next(
        (it for it in workers if it.settled and it.settled.patch and not it.read_only), None
    )


def _failure_of(view: View, result: NoWinner) -> Failure:
    if kind := _KINDS.get(result.reason):
        return Failure(kind=kind, message=result.detail)
    ends = (worker.settled for worker in reversed(view.workers.values()))
    last = next((each for each in ends if each and not each.valid), None)
    if result.failure is None and last and last.reason:
        return last.failure or stored_failure(last.reason, last.status)
    return result.failure or Failure(kind="error", message=result.detail)


def _reached_own_limit(
    graph: Graph, share: Amounts, view: View, journal: Sequence[e.Entry]
) -> bool:
    """Whether a limit of the graph stopped the run, so that a larger share would not help."""
    turns = max((each.number for each in journal if isinstance(each, e.Turn)), default=0)
    most_spawns = graph.budget.max_iterations
    if turns >= min(graph.budget.max_turns, graph.per_worker.max_turns):
        return True
    if most_spawns and view.spent.iterations >= most_spawns and not _stopped_workers(view):
        return True
    return any(
        cap - amount_of(worker.spent, channel) < share[channel] - amount_of(view.spent, channel)
        for worker in _stopped_workers(view)
        for channel, cap in caps_of(graph.per_worker).items()
        if channel in share
    )


def _stopped_workers(view: View) -> list[Agent]:
    """Those that stopped for lack of budget."""
    return [
        worker
        for worker in view.workers.values()
        if worker.settled and worker.settled.failure and worker.settled.failure.kind == "budget"
    ]
