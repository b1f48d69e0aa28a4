"""A gate that waits for a person, and that person's answer."""

from collections.abc import Sequence

from pydantic import Field

from retinue.core.errors import BadInput
from retinue.core.graph.errors import listed, nearest, quoted
from retinue.core.payloads.patches import PatchSummary
from retinue.core.records.record import BlobRef, Record


class WaitingGate(Record):
    """A question that a flow waits on. The answer is about exactly this `patch`."""

    gate: str
    visit: int  # 1 for the first time that the flow reaches this gate
    question: str
    choices: tuple[str, ...]
    evidence: dict[str, str]  # what earlier nodes replied, by node id, cut if long
    patch: BlobRef | None
    worker_id: str | None  # the worker that left the patch
    changes: PatchSummary


class GateDecision(Record):
    """The argument of the `decide` update."""

    gate: str
    choice: str
    by: str = Field(pattern=r"\S", max_length=200)
    comment: str = Field("", max_length=8000)
    visit: int | None = None  # if set, the decision is refused for any other visit


def find_gate(
    waiting: Sequence[WaitingGate], gate: str, choice: str, visit: int | None = None
) -> WaitingGate:
    """The first waiting gate that a decision answers, or `BadInput`."""
    for each in waiting:
        if each.gate == gate and visit in (None, each.visit):
            if choice in each.choices:
                return each
            raise BadInput(
                f"{quoted(choice)} is not a choice of the gate {quoted(gate)}."
                f"{nearest(choice, each.choices)} Its choices are {listed(each.choices)}"
            )
    asked = quoted(gate) + (f" (visit {visit})" if visit else "")
    others = ", ".join(f"{quoted(each.gate)} (visit {each.visit})" for each in waiting)
    raise BadInput(f"no gate {asked} waits for a decision; waiting: {others or 'none'}")
