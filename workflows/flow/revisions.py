"""Which patch a visit starts from. A flow's revisions form a graph, as commits do."""

from collections.abc import Iterable, Sequence

from retinue.core.payloads.flow import FlowState, Report
from retinue.core.payloads.patches import Parents, Revision
from retinue.core.records.concerns import Waiver
from retinue.core.records.record import BlobRef


def combine(state: FlowState, heads: Iterable[str]) -> tuple[str, ...]:
    """`heads` without repeats, and without those that another one already includes."""
    unique = dict.fromkeys(heads)
    included, new = set[str](), set(unique) if len(unique) > 1 else set()
    while new:
        new = {parent for name in new for parent in state.revisions[name].parents} - included
        included |= new
    return tuple(name for name in unique if name not in included)


def needs_merge(state: FlowState, heads: Sequence[str]) -> bool:
    return len({state.revisions[name].patch for name in heads}) > 1


def parents_of(state: FlowState, heads: Sequence[str]) -> Parents:
    """What a job that follows `heads` starts from."""
    return Parents.of(heads, state.revisions, state.start)


def patch_of(state: FlowState, heads: Sequence[str]) -> BlobRef | None:
    """With no heads, the run's start. None for the base, and for heads that need a merge."""
    return None if needs_merge(state, heads) else parents_of(state, heads).patch


def record(
    state: FlowState, heads: tuple[str, ...], patch: BlobRef | None, node: str, worker_id: str
) -> tuple[str, ...]:
    """The heads after a worker started from `heads` and left `patch`."""
    unchanged = not needs_merge(state, heads) and patch == patch_of(state, heads)
    if unchanged and (heads or not patch):  # every patch needs an author in this run
        return heads
    name = f"{node} ({worker_id.rpartition(':')[2]})"  # conflict markers show it
    state.revisions[name] = Revision(id=name, patch=patch, parents=heads)
    state.authors[name] = worker_id
    return (name,)


def waivers_of(state: FlowState, heads: Sequence[str]) -> tuple[Waiver, ...]:
    """What reviewers have waived for exactly these patches. It holds for their clean merge too."""
    patches = [state.revisions[name].patch for name in heads]
    waived = (state.waived.get(patch.digest, ()) for patch in patches if patch)
    return tuple(dict.fromkeys(waiver for waivers in waived for waiver in waivers))


def is_outdated(state: FlowState, report: Report, heads: Sequence[str]) -> bool:
    """Whether `report` is a review of some other patch than the one that `heads` stand for."""
    if not report.is_review:
        return False
    return needs_merge(state, heads) or patch_of(state, heads) != patch_of(state, report.heads)
