"""How a batch ended."""

from typing import Literal

from pydantic import Field

from retinue.core.records.record import BlobRef, Record
from retinue.core.records.spend import Spend

ItemStatus = Literal["landed", "passed", "failed", "blocked", "skipped", "needs-input", "dropped"]


class ItemOutcome(Record):
    """One item. `run_id` is its first run, and `retries` are the runs that followed a merge."""

    id: str
    run_id: str | None
    status: ItemStatus
    reason: str | None
    spent: Spend
    retries: tuple[str, ...] = Field((), exclude_if=lambda ids: not ids)
    # A person's retry gave no result, so the item has its earlier one. `reason` says why.
    retry_failed: bool = Field(False, exclude_if=lambda failed: not failed)


class BatchOutcome(Record):
    """The result of a batch. `patch` is all that landed, against the base.

    A workflow's result has a size limit. Beyond it `items` is empty, and `whole_items` refers to
    them as a JSON array. `run_batch` and the command line always fill in `items`.
    """

    batch_id: str
    patch: BlobRef | None
    spent_total: Spend
    items: tuple[ItemOutcome, ...]
    whole_items: BlobRef | None = Field(None, exclude_if=lambda ref: ref is None)

    @property
    def succeeded(self) -> bool:
        """Whether every item landed or passed as it was last asked for, or was dropped."""
        good = ("landed", "passed", "dropped")
        return all(item.status in good and not item.retry_failed for item in self.items)
