"""When an activity has been tried often enough.

Temporal's attempt number also rises with each host that dies or restarts. So errors and lost
attempts are counted apart, in a record that travels in the activity's heartbeat details.
"""

from collections.abc import Sequence
from typing import Any, Self

from retinue.core.records.record import State

MAX_LOST = 20  # attempts in a row whose host gave no answer
HEALTHY_SECONDS = 60  # an attempt that lasts this long has made progress


class Attempts(State):
    """What became of an activity's earlier attempts."""

    errors: int = 0  # in a row, each within `HEALTHY_SECONDS` of its attempt's start
    last_answered: int = 0  # the last attempt that did not take its host down

    @classmethod
    def from_heartbeat(cls, details: Sequence[Any]) -> Self:
        return cls.model_validate(details[1]) if len(details) > 1 else cls()

    def lost_before(self, attempt: int) -> int:
        return attempt - 1 - self.last_answered

    def count_error(self, lasted: float) -> None:
        self.errors = self.errors + 1 if lasted < HEALTHY_SECONDS else 1
