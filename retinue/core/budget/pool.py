"""How a run's budget is shared among its workers."""

from __future__ import annotations

from dataclasses import dataclass

from retinue.core.budget.account import KEYS, Account, Amounts, caps_of, in_words
from retinue.core.budget.shares import Share, share_of
from retinue.core.graph.models.budget import Budget, Limits
from retinue.core.records.spend import Spend


@dataclass(frozen=True)
class Shortfall:
    """Why a worker cannot start now. If `temporary`, it may start once a running worker ends."""

    reason: str
    temporary: bool


class Pool(Account):
    """A run's budget. The lead spends from it directly, and each worker from a share of it."""

    def __init__(self, budget: Budget, per_worker: Limits, *, for_lead: bool = True) -> None:
        super().__init__(caps_of(budget), "budget")
        self.budget = budget
        self._for_lead = for_lead  # whether a tenth is kept back for a lead
        quarters: Amounts = {channel: max(cap // 4, 1) for channel, cap in self.caps.items()}
        self.ceiling = quarters | caps_of(per_worker)

    @property
    def is_full(self) -> bool:
        """Whether `maxParallel` workers are running."""
        return bool(self.budget.max_parallel and len(self.reserved) >= self.budget.max_parallel)

    def share_for(self, ceiling: Amounts, ready: int = 1) -> Share:
        """The share of the next of `ready` workers."""
        if self.budget.max_parallel:
            ready = max(min(ready, self.budget.max_parallel - len(self.reserved)), 1)
        free = self.free()
        if self._for_lead:
            free = {channel: amount - self.caps[channel] // 10 for channel, amount in free.items()}
        return share_of(free, ceiling, starting=ready, running=self.reserved.values())

    def shortfall(self, ceiling: Amounts | None = None) -> Shortfall | None:
        """`ceiling` replaces the default one for this worker. 0 means that it needs none."""
        ceiling = self.ceiling | (ceiling or {})
        running, most = len(self.reserved), self.budget.max_iterations
        if most is not None and self.charged.iterations + running >= most:
            reason = f"the budget is spent (budget.maxIterations): all {most} spawns are used"
            return Shortfall(reason, temporary=False)
        if self.is_full:
            return Shortfall("budget.maxParallel workers are running", temporary=True)
        share = self.share_for(ceiling)
        if channel := share.lacking:
            return Shortfall(
                f"the budget is spent (budget.{KEYS[channel]}): it has "
                f"{in_words(channel, share.amounts[channel])} for a worker, which is under half "
                f"of the {in_words(channel, ceiling[channel])} that one may spend",
                temporary=running > 0,
            )
        return None

    def reserve(self, worker_id: str, ceiling: Amounts | None = None) -> Amounts:
        """Set a worker's share aside. Call it only when there is no shortfall."""
        self.reserved[worker_id] = self.share_for(self.ceiling | (ceiling or {})).amounts
        return self.reserved[worker_id]

    def settle(self, worker_id: str, spent: Spend) -> None:
        del self.reserved[worker_id]
        self.charged += spent
