"""What a person can ask of a batch, whether it is open or has ended."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from retinue.core.graph.models.part import Part
from retinue.core.graph.values import Amount, TokenCount
from retinue.core.payloads.agent import MAX_MESSAGE
from retinue.core.records.record import BlobRef, Record
from retinue.core.records.text import cut

CHANGE_SIGNAL = "change"


class BatchBudget(Part):
    max_usd: Amount | None = None
    max_tokens: TokenCount | None = None


class _Change(Part):
    id: str = Field("", max_length=300)  # a change whose id the batch has recorded does nothing
    by: str = Field("", max_length=200)


class Retry(_Change):
    """Send an item back to its author. With no `item`, take all that failed or were skipped."""

    kind: Literal["retry"] = "retry"
    item: str | None = Field(None, max_length=200)
    text: str = Field("", max_length=MAX_MESSAGE)  # an answer or a request


class Drop(_Change):
    """Take out an item, and those that come after it."""

    kind: Literal["drop"] = "drop"
    item: str = Field(max_length=200)


class Add(_Change):
    """Add items. `items` may be a reference to them, as a JSON array."""

    kind: Literal["add"] = "add"
    items: BlobRef | list[Any]


class Rebase(_Change):
    """Move to another base: by default, the tip of the branch that the batch began on."""

    kind: Literal["rebase"] = "rebase"
    onto: str | None = Field(None, min_length=1, max_length=1000)


class Resume(_Change):
    """Merge the skipped items that had passed. With a cap or `everything`, run the others too."""

    kind: Literal["resume"] = "resume"
    budget: BatchBudget = Field(default_factory=BatchBudget)
    everything: bool = False


class CheckEach(_Change):
    """Check each landed item on a tree that holds only it and the items that it comes after."""

    kind: Literal["check-each"] = "check-each"


Change = Annotated[Retry | Drop | Add | Rebase | Resume | CheckEach, Field(discriminator="kind")]


def starts_agents(change: Change) -> bool:
    if isinstance(change, Resume):
        return change.everything or change.budget != BatchBudget()
    return isinstance(change, Retry | Add)


class ChangeRecord(Record):
    """A change that a batch was sent. `note` says what it did, or why it was refused."""

    change: Change | None  # None: what was sent is not a change
    at: datetime
    note: str
    refused: bool = False

    @classmethod
    def of(cls, change: Change | None, at: datetime, note: str, *, refused: bool) -> Self:
        """Long texts are left out, since the items themselves have them."""
        if isinstance(change, Add):
            change = change.model_copy(update={"items": []})
        elif isinstance(change, Retry):
            change = change.model_copy(update={"text": cut(change.text, 500)})
        return cls(change=change, at=at, note=cut(note, 1000), refused=refused)
