"""Payloads, as the client's data converter reads them."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent
from temporalio.converter import DataConverter

from retinue.core.errors import Unavailable
from retinue.core.records.ids import lead_id, run_of

T = TypeVar("T")


class Unreadable(Unavailable):
    """A payload is not what Retinue wrote, or needs a codec that this process lacks."""


class Decoder:
    """Reads the payloads of one workflow."""

    def __init__(self, converter: DataConverter, workflow_id: str) -> None:
        self._converter, self._workflow_id = converter, workflow_id
        self.agent = lead_id(workflow_id) if run_of(workflow_id) == workflow_id else workflow_id

    async def value(self, payloads: Sequence[Payload], kind: type[T]) -> T:
        try:
            value: T = (await self._converter.decode(payloads[:1], [kind]))[0]
        except Exception as error:  # a user's codec may raise anything
            raise Unreadable(
                f'cannot read the history of "{self._workflow_id}": {str(error)[:300]}. '
                "If its hosts have a payload codec, set RETINUE_CODEC here too"
            ) from None
        return value

    async def reason(self, failure: Failure) -> str:
        error = await self._converter.decode_failure(failure)
        return str(getattr(error, "message", error))

    def stamp(self, event: HistoryEvent) -> dict[str, Any]:
        """The fields that every entry has."""
        return {"at": time_of(event), "worker_id": self.agent}


def time_of(event: HistoryEvent) -> datetime:
    return event.event_time.ToDatetime(UTC)


def attributes_of(event: HistoryEvent) -> tuple[str, Any]:
    """An event's kind, such as `timer_fired`, and what it says."""
    field = event.WhichOneof("attributes")
    return (field.removesuffix("_event_attributes"), getattr(event, field)) if field else ("", None)
