"""What the bridge asks of the workflow that it serves."""

from typing import Any, Protocol

from retinue.graph.budget import Allowance as Allowance
from retinue.graph.budget import Charge as Charge
from retinue.graph.budget import Hold as Hold
from retinue.graph.record import BlobRef, Record
from retinue.graph.spend import PricedModel
from retinue.graph.text import Text


class ToolSchema(Record):
    name: str
    description: str
    parameters: dict[str, Any]
    idempotent: bool = False
    approval: bool = False
    timeout: float | None = None
    parallel: bool = False  # it leaves the caller's sandbox alone, so calls need not take turns


class Grant(Record):
    """All that one agent's token opens."""

    run_id: str
    worker_id: str
    model: PricedModel
    tools: tuple[ToolSchema, ...]
    deadline: float | None  # seconds since the epoch

    def tool(self, name: str) -> ToolSchema | None:
        return next((tool for tool in self.tools if tool.name == name), None)


class Meter(Protocol):
    async def hold(self, hold: Hold) -> Allowance:
        """Record the hold durably. A hold that is never charged counts as spent."""

    async def charge(self, charge: Charge) -> None: ...


class ToolCall(Record):
    id: str
    name: str
    arguments: str | BlobRef  # JSON text


class ToolResult(Text):
    is_error: bool = False


class DeskClosed(Exception):
    """The agent has settled, so its token opens nothing any more."""


class Desk(Meter, Protocol):
    """The workflow behind one token. Its methods raise `DeskClosed` once the agent has settled."""

    async def grant(self) -> Grant: ...

    async def call(self, call_id: str, name: str, arguments: str) -> ToolResult:
        """Run a host tool at most once for this id, and give its whole result."""
