"""Budget arithmetic: what one agent may still spend, and how a run's pool is shared."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from retinue.graph.record import Record
from retinue.graph.shape import Budget, Limits
from retinue.graph.spend import PricedModel, Spend

# A call is not worth making with room for fewer output tokens than this.
LEAST_OUTPUT = 16
# The output that a hold stands for. Holding all that is left would let one lost call use it up.
HELD_OUTPUT = 4096

Channel = Literal["tokens", "nanodollars"]  # whole numbers, so that nothing is lost to rounding
Amounts = dict[Channel, int]  # a channel that is absent has no cap


class Hold(Record):
    """A model call that is about to be made."""

    id: str
    input_tokens: int


class Allowance(Record):
    """The answer to a hold: a refusal, or how much output the budget has room for."""

    refusal: str | None = None
    crowded: bool = False  # refused only for other open holds, so it may pass once they close
    max_output: int | None = None  # None: the budget sets no limit


class Charge(Record):
    """What a held call really spent. It closes the hold."""

    id: str
    spend: Spend


def caps_of(limits: Limits) -> Amounts:
    caps: Amounts = {}
    if limits.max_tokens is not None:
        caps["tokens"] = limits.max_tokens
    if limits.max_usd is not None:
        caps["nanodollars"] = round(limits.max_usd * 1e9)
    return caps


def amount_of(spend: Spend, channel: Channel) -> int:
    return spend.tokens.total if channel == "tokens" else round((spend.usd or 0) * 1e9)


def in_words(channel: Channel, amount: int) -> str:
    return f"{amount:,} tokens" if channel == "tokens" else f"${amount / 1e9:,.4f}"


KEYS: dict[Channel, str] = {"tokens": "maxTokens", "nanodollars": "maxUsd"}


@dataclass
class Account:
    """What was spent, held and reserved under one set of caps."""

    caps: Amounts
    setting: str  # the graph key that the caps come from, for messages
    charged: Spend = field(default_factory=Spend)
    reported: Spend = field(default_factory=Spend)
    holds: dict[str, Spend] = field(default_factory=dict)
    reserved: dict[str, Amounts] = field(default_factory=dict)

    @property
    def spent(self) -> Spend:
        """An open hold counts as spent: if its host died, nobody will ever know better."""
        return sum(self.holds.values(), self.charged + self.reported)

    def free(self, spent: Spend | None = None) -> Amounts:
        spent = spent or self.spent
        return {
            channel: cap
            - amount_of(spent, channel)
            - sum(share[channel] for share in self.reserved.values())
            for channel, cap in self.caps.items()
        }

    def hold(self, hold: Hold, model: PricedModel) -> Allowance:
        self.holds.pop(hold.id, None)
        room = _room(self.free(), hold, model)
        for channel, output in room.items():
            if output < LEAST_OUTPUT:
                without_holds = _room(self.free(self.charged + self.reported), hold, model)
                return Allowance(
                    refusal=self._refusal(channel, hold, model),
                    crowded=min(without_holds.values()) >= LEAST_OUTPUT,
                )
        max_output = min(room.values(), default=None)
        held = min(max_output or HELD_OUTPUT, HELD_OUTPUT)
        self.holds[hold.id] = model.estimate(hold.input_tokens, held)
        return Allowance(max_output=max_output)

    def charge(self, charge: Charge) -> None:
        """A charge that arrives twice counts once."""
        if self.holds.pop(charge.id, None) is not None:
            self.charged += charge.spend

    def report(self, total: Spend) -> None:
        """The running total of an agent that takes no holds. One told again changes nothing."""
        if total.tokens.total >= self.reported.tokens.total:
            self.reported = total

    def overdrawn(self) -> str | None:
        for channel, free in self.free().items():
            if free < 0:
                return self._used(channel)
        return None

    def _refusal(self, channel: Channel, hold: Hold, model: PricedModel) -> str:
        needed = amount_of(model.estimate(hold.input_tokens, LEAST_OUTPUT), channel)
        return f"{self._used(channel)}, and the next call needs about {in_words(channel, needed)}"

    def _used(self, channel: Channel) -> str:
        used, cap = self.caps[channel] - self.free()[channel], self.caps[channel]
        return (
            f"the budget is spent ({self.setting}.{KEYS[channel]}): "
            f"{in_words(channel, used)} of {in_words(channel, cap)} are used"
        )


def _room(free: Amounts, hold: Hold, model: PricedModel) -> Amounts:
    """For each capped channel, how many output tokens it can pay for after the call's input."""
    room: Amounts = {}
    for channel, amount in free.items():
        left = amount - amount_of(model.estimate(hold.input_tokens, 0), channel)
        per_million = amount_of(model.estimate(0, 1_000_000), channel)
        if per_million:
            room[channel] = left * 1_000_000 // per_million
        elif left < 0:
            room[channel] = 0
    return room


@dataclass(frozen=True)
class Shortfall:
    """Why a worker cannot start now. If `passing`, a running worker's end may change that."""

    reason: str
    passing: bool


class Pool(Account):
    """A run's budget. The lead spends from it directly, and each worker from a share of it."""

    def __init__(self, budget: Budget, per_worker: Limits) -> None:
        super().__init__(caps_of(budget), "budget")
        self.budget = budget
        quarters: Amounts = {channel: cap // 4 for channel, cap in self.caps.items()}
        self.ceiling = quarters | caps_of(per_worker)

    def shortfall(self) -> Shortfall | None:
        running, most = len(self.reserved), self.budget.max_iterations
        if most is not None and self.charged.iterations + running >= most:
            reason = f"the budget is spent (budget.maxIterations): all {most} spawns are used"
            return Shortfall(reason, passing=False)
        if running == self.budget.max_parallel:
            return Shortfall("budget.maxParallel workers are running", passing=True)
        for channel, share in self._share().items():
            if share * 2 < self.ceiling[channel] or share <= 0:
                return Shortfall(
                    f"the budget is spent (budget.{KEYS[channel]}): it has "
                    f"{in_words(channel, max(share, 0))} for a worker, which is under half of "
                    f"the {in_words(channel, self.ceiling[channel])} that one may spend",
                    passing=running > 0,
                )
        return None

    def reserve(self, worker_id: str) -> Amounts:
        """Set a worker's share aside. Call it only when there is no shortfall."""
        self.reserved[worker_id] = self._share()
        return self.reserved[worker_id]

    def settle(self, worker_id: str, spent: Spend) -> None:
        del self.reserved[worker_id]
        self.charged += spent

    def _share(self) -> Amounts:
        share = dict(self.ceiling)
        for channel, free in self.free().items():
            share[channel] = min(share[channel], free - self.caps[channel] // 10)
        return share
