"""The spending caps of work that was given none. Tokens stand in where a model has no price."""

from dataclasses import dataclass

from retinue.core.budget.account import Amounts

TICKET_USD, BATCH_USD = 5, 50
TICKET_TOKENS, BATCH_TOKENS = 5_000_000, 50_000_000


@dataclass(frozen=True)
class BatchCaps:
    """What a batch may spend in all, and what each of its items may."""

    total: Amounts
    item: Amounts

    def defaults(self, *, priced: bool) -> "BatchCaps":
        """The caps to add to these. `priced` says whether every model has a known price."""
        given = self.total | self.item
        if "nanodollars" in given or (given and not priced):
            return BatchCaps({}, {})
        if priced:
            return BatchCaps(
                {"nanodollars": BATCH_USD * 10**9}, {"nanodollars": TICKET_USD * 10**9}
            )
        return BatchCaps({"tokens": BATCH_TOKENS}, {"tokens": TICKET_TOKENS})

    def __or__(self, other: "BatchCaps") -> "BatchCaps":
        return BatchCaps(self.total | other.total, self.item | other.item)

    def in_words(self) -> str:
        def words(caps: Amounts) -> str:
            return " and ".join(
                f"{cap:,} tokens" if channel == "tokens" else f"${cap / 1e9:,g}"
                for channel, cap in caps.items()
            )

        total = f"{words(self.total)} in all" if self.total else "none for the whole batch"
        return f"{total}, and {words(self.item)} for each item" if self.item else total
