"""What the Temporal UI and a notification say about a batch."""

from collections import Counter

from retinue.core.payloads.batch import BatchState


def tally(state: BatchState) -> str:
    good = "landed" if state.plan.merge else "passed"
    return f"{Counter[str](state.stages)[good]}/{len(state.stages)} {good}"


def counts(state: BatchState) -> str:
    return ", ".join(f"{count} {stage}" for stage, count in Counter(state.stages).items())
