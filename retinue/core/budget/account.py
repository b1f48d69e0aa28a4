"""What one agent may still spend: holds before each model call, and charges after it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from retinue.core.graph.models.budget import Limits
from retinue.core.records.record import Record
from retinue.core.records.spend import PricedModel, Spend, Tokens

# A call is not worth making with room for fewer output tokens than this.
LEAST_OUTPUT = 16
# The output tokens that a hold reserves. If it reserved all that is left, one lost call would use
# up the budget.
HELD_OUTPUT = 4096

Channel = Literal["tokens", "nanodollars"]  # whole numbers, so that nothing is lost to rounding
Amounts = dict[Channel, int]  # a channel that is absent has no cap


class Hold(Record):
    """A budget reservation for a model call that is about to be made."""

    id: str
    input_tokens: int
    cached_tokens: int = 0  # the part of the input that the provider's cache should hold
    # Of a call that may run beside others: the most output that it will ask for.
    most_output: int | None = None
    # The open calls whose ids do not begin with this were lost with their host.
    live_prefix: str = ""


class Allowance(Record):
    """The answer to a hold: a refusal, or how much output the budget has room for."""

    refusal: str | None = None
    # Refused only because of other open holds, so it may pass once they close.
    blocked_by_holds: bool = False
    max_output: int | None = None  # None: the budget sets no limit


class Charge(Record):
    """What a held call really spent. It closes the hold."""

    id: str
    spend: Spend
    no_access: str | None = None  # why it failed, if the key, the credit or the name is wrong


def caps_of(limits: Limits) -> Amounts:
    caps: Amounts = {}
    if limits.max_tokens is not None:
        caps["tokens"] = limits.max_tokens
    if limits.max_usd is not None:
        caps["nanodollars"] = round(limits.max_usd * 1e9)
    return caps


def amount_of(spend: Spend, channel: Channel) -> int:
    return spend.tokens.total if channel == "tokens" else round((spend.usd or 0) * 1e9)


def free_of(caps: Amounts, spent: Spend, reserved: Collection[Amounts]) -> Amounts:
    """What is neither spent nor set aside. It is negative if a cap is overdrawn."""
    return {
        channel: cap - amount_of(spent, channel) - sum(share.get(channel, 0) for share in reserved)
        for channel, cap in caps.items()
    }


def all_of(share: Amounts) -> Spend:
    """What is counted for a share whose real spend cannot be read."""
    dollars = share.get("nanodollars")
    usd = None if dollars is None else dollars / 1e9
    return Spend(tokens=Tokens(input=share.get("tokens", 0)), usd=usd, estimated=True)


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
    at_most: dict[str, Spend] = field(default_factory=dict)  # what open calls may cost, by hold

    @property
    def spent(self) -> Spend:
        """An open hold counts as spent, because if its host died the real cost is never known."""
        return sum(self.holds.values(), self.charged + self.reported)

    def free(self, spent: Spend | None = None) -> Amounts:
        return free_of(self.caps, spent or self.spent, self.reserved.values())

    def hold(self, hold: Hold, model: PricedModel) -> Allowance:
        """A call that does not fit in full beside the open ones must wait, and is not cut short."""
        self.holds.pop(hold.id, None)
        others = self.at_most = {
            name: most
            for name, most in self.at_most.items()
            if name in self.holds and name.startswith(hold.live_prefix)
        }
        worst = sum((self.holds | others).values(), self.charged + self.reported)
        room = _output_room(self.free(worst), hold, model)
        needed = max(hold.most_output or 0, LEAST_OUTPUT) if others else LEAST_OUTPUT
        for channel, output in room.items():
            if output < needed:
                without_holds = _output_room(self.free(self.charged + self.reported), hold, model)
                return Allowance(
                    refusal=self._refusal(channel, hold, model),
                    blocked_by_holds=min(without_holds.values()) >= LEAST_OUTPUT,
                )
        max_output = min(room.values(), default=None)
        held = min(max_output or HELD_OUTPUT, HELD_OUTPUT)
        self.holds[hold.id] = model.estimate(hold.input_tokens, held, hold.cached_tokens)
        if max_output and hold.most_output:
            most = min(max_output, hold.most_output)
            self.at_most[hold.id] = model.estimate(hold.input_tokens, most, hold.cached_tokens)
        return Allowance(max_output=max_output)

    def has_plenty_for(self, hold: Hold, model: PricedModel) -> bool:
        """Whether a hold would pass, with room for a much longer reply than it reserves."""
        room = _output_room(self.free(), hold, model)
        return all(output >= 4 * HELD_OUTPUT for output in room.values())

    def charge(self, charge: Charge) -> None:
        """A charge that arrives twice counts once."""
        if self.holds.pop(charge.id, None) is not None:
            self.charged += charge.spend

    def report(self, total: Spend) -> None:
        """Set the total spend of an agent that takes no holds.

        Repeating a total changes nothing.
        """
        if total.tokens.total >= self.reported.tokens.total:
            self.reported = total

    def overdrawn(self) -> str | None:
        for channel, free in self.free().items():
            if free < 0:
                return self._used(channel)
        return None

    def nearly_spent(self) -> str | None:
        """How much is used, if under a twentieth of a cap is left."""
        for channel, free in self.free().items():
            if free < self.caps[channel] / 20:
                return self._used(channel)
        return None

    def _refusal(self, channel: Channel, hold: Hold, model: PricedModel) -> str:
        least = model.estimate(hold.input_tokens, LEAST_OUTPUT, hold.cached_tokens)
        needed = amount_of(least, channel)
        return f"{self._used(channel)}, and the next call needs about {in_words(channel, needed)}"

    def _used(self, channel: Channel) -> str:
        used, cap = self.caps[channel] - self.free()[channel], self.caps[channel]
        return (
            f"the budget is spent ({self.setting}.{KEYS[channel]}): "
            f"{in_words(channel, used)} of {in_words(channel, cap)} are used"
        )


def _output_room(free: Amounts, hold: Hold, model: PricedModel) -> Amounts:
    """For each capped channel, how many output tokens it can pay for after the call's input."""
    room: Amounts = {}
    for channel, amount in free.items():
        left = amount - amount_of(model.estimate(hold.input_tokens, 0, hold.cached_tokens), channel)
        per_million = amount_of(model.estimate(0, 1_000_000), channel)
        if per_million:
            room[channel] = left * 1_000_000 // per_million
        elif left < 0:
            room[channel] = 0
    return room
