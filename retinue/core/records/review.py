"""A reviewer's judgement of one patch."""

from retinue.core.records.concerns import Waiver
from retinue.core.records.record import BlobRef, Record


class Criterion(Record):
    """One thing that the ticket asks for, and whether the patch does it."""

    text: str
    met: bool
    evidence: str = ""


class Review(Record):
    """What a reviewer answered. It holds only for `patch`."""

    worker_id: str
    patch: BlobRef | None
    approved: bool  # it approved, every criterion is met, and every concern is waived
    criteria: tuple[Criterion, ...] = ()
    objections: tuple[str, ...] = ()
    waivers: tuple[Waiver, ...] = ()  # of concerns that were raised
