"""How much of a batch's budget an item's run may spend.

Nobody knows what an item costs until one has passed. Equal shares of a small cap would stop every
item half way, so until then the first items get the most.
"""

from retinue.core.budget.account import KEYS, Amounts, Channel, amount_of, free_of, in_words
from retinue.core.budget.shares import share_of
from retinue.core.payloads.batch import BatchState, ItemState, Shortage
from retinue.core.records.spend import Spend


def ceiling_left(state: BatchState, item: ItemState) -> Amounts:
    """What the graph's own budget still allows the item."""
    ceiling, before = (
        state.plan.ceilings.get(item.index, state.plan.ceiling),
        item.spent_before_retry,
    )
    return {
        channel: most
        - amount_of(item.spent, channel)
        + (amount_of(before, channel) if before else 0)
        for channel, most in ceiling.items()
    }


def free(state: BatchState) -> Amounts:
    return free_of(state.plan.caps, state.spent, state.reserved.values())


def share_for(state: BatchState, item: ItemState, *, may_wait: bool) -> Amounts | None:
    """None if too little is free, and it `may_wait` for other items to return some."""
    ceiling, left, least = ceiling_left(state, item), free(state), Amounts()
    for channel, amount in left.items():
        least[channel], most = _range(state, item, channel, amount, ceiling.get(channel))
        ceiling[channel] = max(most, 1)
    share = share_of(left, ceiling, least=least)
    return None if share.lacking and may_wait else share.amounts


def _range(
    state: BatchState, item: ItemState, channel: Channel, amount: int, ceiling: int | None
) -> tuple[int, int]:
    """The least share that is worth starting on, and the most that it gets."""
    at_once = min(state.plan.parallel, len(state.reserved) + state.stages.count("waiting"))
    least = 2 * item.shortage.share.get(channel, 0) if item.shortage else 0
    if state.passed_count:
        usual = amount_of(state.spent_to_pass, channel) // state.passed_count
        least = max(least, 2 * usual - amount_of(item.spent, channel))
        most = (state.plan.caps[channel] - amount_of(state.spent, channel)) // at_once
    elif ceiling is not None:
        least, most = max(least, ceiling // 2), ceiling
    elif at_once == 1:
        most = amount
    else:  # a half, a quarter, and then equal parts of the rest, with one part kept back
        running = len(state.reserved)
        most = amount // (2 if running < 2 else max(at_once - running, 1) + 1)
    most = max(most, least)
    return (least, most) if ceiling is None else (min(least, ceiling), min(most, ceiling))


def shortage(state: BatchState, item: ItemState, share: Amounts, spent: Spend) -> Shortage | None:
    """For a run that used up `share`, before it is charged. None if that was its own ceiling."""
    ceiling, total = ceiling_left(state, item), item.spent + spent

    def room(channel: Channel) -> float:
        return (share[channel] - amount_of(spent, channel)) / amount_of(total, channel)

    # It stopped in the unit in which it had least left, beside what it had used.
    used = [channel for channel in share if amount_of(total, channel)]
    channels = [min(used, key=room)] if used else list(share)
    lacking = {
        channel: share[channel] for channel in channels if share[channel] != ceiling.get(channel)
    }
    return Shortage(share=lacking, spent=spent) if lacking else None


def used_up(state: BatchState, item: ItemState) -> Channel | None:
    """With no run open: the cap that has too little left for this item, if any."""
    left, short = free(state), item.shortage
    if not left:
        return None
    lowest = min(left, key=lambda channel: left[channel] / state.plan.caps[channel])
    if left[lowest] <= 0:
        return lowest
    if short is None:
        return None
    spent = {channel: amount_of(short.spent, channel) for channel in short.share}
    if any(left[channel] > share - spent[channel] for channel, share in short.share.items()):
        return None  # more is free than it had when it stopped
    # A lead's worker gets only a part of a run's budget, so a run can stop with much of it left.
    has_much = all(0 < 2 * amount <= left[channel] for channel, amount in spent.items())
    return None if has_much else next(iter(short.share))


def spent_in_words(state: BatchState, channel: Channel) -> str:
    used, cap = amount_of(state.spent, channel), state.plan.caps[channel]
    return (
        f"the batch's budget is spent ({KEYS[channel]}): "
        f"{in_words(channel, used)} of {in_words(channel, cap)} are used"
    )
