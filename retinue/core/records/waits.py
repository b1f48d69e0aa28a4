"""The one line that says what a run waits on outside itself, and since when."""

from datetime import UTC, datetime

from retinue.core.records.text import one_line

WAITING_MEMO = "waiting"  # a run has it while a model provider refuses a key that has worked


def describe_wait(on: str, since: float, reason: str) -> str:
    """`since` is in seconds since the epoch. `reason` must already be redacted."""
    began = datetime.fromtimestamp(since, UTC)
    return f"waiting for {on} since {began:%H:%M:%S} UTC: {one_line(reason, 200)}"
