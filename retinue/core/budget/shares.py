"""The one rule by which a budget is shared: among a run's workers, and among a batch's items."""

from collections.abc import Collection
from dataclasses import dataclass

from retinue.core.budget.account import Amounts, Channel


@dataclass(frozen=True)
class Share:
    """What a worker or an item may spend, if it starts now."""

    amounts: Amounts
    lacking: Channel | None  # a cap of which it gets too little to be worth starting


def share_of(
    free: Amounts,
    ceiling: Amounts,
    *,
    starting: int = 1,
    running: Collection[Amounts] = (),
    least: Amounts | None = None,
) -> Share:
    """It gets its ceiling, as far as that is free. A ceiling of 0 means that it needs none.

    With no ceiling, the `starting` workers divide what is free, and each is due an equal part of
    that and of the shares of the `running` ones. Under half of what it is due is too little,
    unless `least` says what it needs.
    """
    amounts, lacking = dict(ceiling), None
    for channel, amount in free.items():
        if channel in ceiling:
            due, offered = ceiling[channel], min(ceiling[channel], amount)
        else:
            held = [share[channel] for share in running if share[channel]]
            due, offered = (amount + sum(held)) // (starting + len(held)), amount // starting
        amounts[channel] = max(offered, 0)
        needed = least[channel] if least else due / 2
        if ceiling.get(channel) != 0 and offered < max(needed, 1):
            lacking = lacking or channel
    return Share(amounts, lacking)
