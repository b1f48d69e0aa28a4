"""The one line that says what a run waits on outside itself, and since when."""

from datetime import UTC, datetime
from typing import Literal

from retinue.core.records.record import Record
from retinue.core.records.text import one_line

WAITING_MEMO = "waiting"  # a run has it while a model provider refuses a key that has worked


Need = Literal["credit", "key"]


class ModelWait(Record):
    """A provider refuses a key that has worked. `message` is from `describe_wait`."""

    provider: str
    needs: Need
    message: str

    @property
    def wanted(self) -> str:
        return wanted_at(self.provider, self.needs)


def wanted_at(provider: str, needs: Need) -> str:
    return f"{'credit' if needs == 'credit' else 'a valid key'} at {provider}"


def describe_wait(on: str, since: float, reason: str) -> str:
    """`since` is in seconds since the epoch. `reason` must already be redacted."""
    began = datetime.fromtimestamp(since, UTC)
    return f"waiting for {on} since {began:%H:%M:%S} UTC: {one_line(reason, 200)}"
