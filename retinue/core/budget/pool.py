"""How a run's budget is shared among its workers."""

from __future__ import annotations

from dataclasses import dataclass

from retinue.core.budget.account import KEYS, Account, Amounts, caps_of, in_words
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
        quarters: Amounts = {channel: cap // 4 for channel, cap in self.caps.items()}
        self.ceiling = quarters | caps_of(per_worker)

    def shortfall(self, ceiling: Amounts | None = None) -> Shortfall | None:
        """`ceiling` replaces the default one for this worker. 0 means that it needs none."""
        unneeded = {channel for channel, most in (ceiling or {}).items() if most == 0}
        ceiling = self.ceiling | (ceiling or {})
        running, most = len(self.reserved), self.budget.max_iterations
        if most is not None and self.charged.iterations + running >= most:
            reason = f"the budget is spent (budget.maxIterations): all {most} spawns are used"
            return Shortfall(reason, temporary=False)
        if running >= (self.budget.max_parallel or running + 1):
            return Shortfall("budget.maxParallel workers are running", temporary=True)
        for channel, share in self._share(ceiling).items():
            if channel not in unneeded and (share * 2 < ceiling[channel] or share <= 0):
                return Shortfall(
                    f"the budget is spent (budget.{KEYS[channel]}): it has "
                    f"{in_words(channel, share)} for a worker, which is under half of "
                    f"the {in_words(channel, ceiling[channel])} that one may spend",
                    temporary=running > 0,
                )
        return None

    def reserve(self, worker_id: str, ceiling: Amounts | None = None) -> Amounts:
        """Set a worker's share aside. Call it only when there is no shortfall."""
        self.reserved[worker_id] = self._share(self.ceiling | (ceiling or {}))
        return self.reserved[worker_id]

    def settle(self, worker_id: str, spent: Spend) -> None:
        del self.reserved[worker_id]
        self.charged += spent

    def _share(self, ceiling: Amounts) -> Amounts:
        share = dict(ceiling)
        for channel, free in self.free().items():
            kept = self.caps[channel] // 10 if self._for_lead else 0
            share[channel] = min(share[channel], max(free - kept, 0))
        return share
