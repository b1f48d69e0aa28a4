"""What the bridge asks of the workflow that it serves."""

from typing import Protocol

from retinue.core.budget.account import Allowance, Charge, Hold
from retinue.core.payloads.tools import Grant, Image, ToolResult
from retinue.core.records.waits import ModelWait


class Meter(Protocol):
    """Records the budget hold before a model call, and the charge after it."""

    async def hold(self, hold: Hold) -> Allowance:
        """Record the hold durably. A hold that is never charged counts as spent."""

    async def charge(self, charge: Charge) -> None: ...

    async def waits(self, wait: ModelWait) -> None:
        """The call waits for credit or a key, until it is charged."""


class SessionClosed(Exception):
    """The agent has ended, so its token is no longer valid."""


class AgentSession(Meter, Protocol):
    """The workflow behind one token. Its methods raise `SessionClosed` after the agent ends."""

    async def grant(self) -> Grant: ...

    async def call(self, call_id: str, name: str, arguments: str) -> ToolResult:
        """Run a host tool at most once for this id, and return its whole result."""

    async def image_data(self, image: Image) -> bytes: ...
