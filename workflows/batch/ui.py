"""What the Temporal UI shows of a batch."""

from collections import Counter

from retinue.core.budget.account import amount_of, in_words
from retinue.core.payloads.batch import BatchState, Stage
from retinue.workflows.common.ui import literal

_ROWS = 20


def tally(state: BatchState) -> str:
    good: Stage = "landed" if state.plan.merge else "passed"
    return f"{state.stages.count(good)}/{len(state.stages)} {good}"


def details(state: BatchState) -> str:
    counts = [f"{count} {stage}" for stage, count in Counter(state.stages).items()]
    spent = [
        f"spent: {in_words(channel, amount_of(state.spent, channel))} of {in_words(channel, cap)}"
        for channel, cap in state.plan.caps.items()
    ]
    active = [
        f"{literal(item.id)} is {item.stage}" for item in list(state.active.values())[-_ROWS:]
    ]
    lines = [", ".join(counts), *spent, *active]
    return "**Batch**\n\n" + "\n".join(f"- {line}" for line in lines)
