"""What the bridge asks of the workflow that it serves."""

from typing import Any, Protocol

from retinue.graph.record import BlobRef, Record
from retinue.graph.spend import PricedModel, Spend


class ToolSchema(Record):
    name: str
    description: str
    parameters: dict[str, Any]
    idempotent: bool = False
    approval: bool = False
    timeout: float | None = None


class Grant(Record):
    """All that one agent's token opens."""

    run_id: str
    worker_id: str
    model: PricedModel
    tools: tuple[ToolSchema, ...]
    deadline: float | None  # seconds since the epoch


class Hold(Record):
    """A model call that is about to be forwarded."""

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


class Meter(Protocol):
    async def hold(self, hold: Hold) -> Allowance:
        """Record the hold durably. A hold that is never charged counts as spent."""

    async def charge(self, charge: Charge) -> None: ...


class ToolCall(Record):
    id: str
    name: str
    arguments: str | BlobRef  # JSON text


class ToolResult(Record):
    """`text` is cut in the middle if it is long, and `whole` then holds all of it."""

    text: str
    whole: BlobRef | None = None
    is_error: bool = False
