"""Facts about a patch that make it invalid unless someone accepts them."""

from collections.abc import Iterable
from typing import Literal

from retinue.core.records.record import Record

ConcernKind = Literal[
    "no-proof",
    "weak-proof",
    "changed-tests",
    "test-config",
    "automation",
    "secret",
    "large-file",
    "line-endings",
    "reverts-landed",
]


class Concern(Record):
    """Something that the check found. A patch has at most one of each kind."""

    kind: ConcernKind
    message: str  # it never quotes a secret
    paths: tuple[str, ...] = ()  # the first few


class Waiver(Record):
    """A decision to accept a patch in spite of its concern of one kind."""

    kind: ConcernKind
    reason: str
    by: Literal["reviewer", "user"]


def unwaived(concerns: Iterable[Concern], waivers: Iterable[Waiver]) -> tuple[Concern, ...]:
    kinds = {waiver.kind for waiver in waivers}
    return tuple(concern for concern in concerns if concern.kind not in kinds)


def refusal(concerns: Iterable[Concern]) -> str:
    """Why a patch with these concerns is invalid, and how its user can accept it."""
    found = list(concerns)
    kinds = [concern.kind for concern in found]
    facts = "; ".join(f"{concern.kind}: {concern.message}" for concern in found)
    options = " ".join(f"--waive {kind}" for kind in kinds)
    return (
        f"{facts}. If the task needs this, the user can accept it with "
        f"`waive: [{', '.join(kinds)}]` in the graph's check, or `{options}` if there is no graph "
        "file"
    )
