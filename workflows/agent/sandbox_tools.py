"""The calls that run in a worker's sandbox: those of `cli-base`, and `install_dependencies`."""

import asyncio
from collections.abc import Sequence

from temporalio.exceptions import FailureError

from retinue.activities import SANDBOX_TOOL, TOOLS_AND_TURN
from retinue.core.payloads.builtin_tools import INSTALL_TOOL, TOOLS_BY_NAME, EditFile, ReadFile
from retinue.core.payloads.model import (
    ModelToolCall,
    ModelTurnInput,
    ToolsAndTurnInput,
    ToolsAndTurnResult,
)
from retinue.core.payloads.tools import SandboxToolInput, ToolCall, ToolResult
from retinue.workflows.agent.base import AgentWorkflow
from retinue.workflows.common import ui
from retinue.workflows.common.cancellation import Stopped
from retinue.workflows.common.failures import reason_of
from retinue.workflows.sandbox.owned import MOVED, OwnedSandbox

_MOST_CALLS = 8  # in a turn that may share an activity with the next


class SandboxTools:
    """Runs calls in activities of their own, or in the activity of the next model turn."""

    def __init__(self, owner: AgentWorkflow, sandbox: OwnedSandbox) -> None:
        self._owner, self._sandbox = owner, sandbox
        self._one_at_a_time = asyncio.Lock()

    async def call(self, call: ToolCall) -> ToolResult:
        async with self._one_at_a_time:  # in the order asked: a later call may need an earlier one
            base = self._sandbox.base if call.name == INSTALL_TOOL.name else None
            args = SandboxToolInput(box=self._sandbox.box, call=call, base=base)
            try:
                result = await self._sandbox.run(SANDBOX_TOOL, args, ui.call_label(call))
            except FailureError as error:
                self._owner.scope.stop("failed", reason_of(error))
                raise Stopped from None
        self._sandbox.warn(*result.warnings)
        if self._sandbox.box != args.box:
            return result.model_copy(update={"text": f"{result.text}\n\n[{MOVED}]"})
        return result

    def sharing_a_turn(self, calls: Sequence[ModelToolCall]) -> int:
        """How many of a turn's last calls can run in the next turn's activity."""
        sandbox = self._sandbox
        # A slow call moves to another activity, which would close its connections to the proxy.
        if sandbox.box.egress or not sandbox.delegation.backend.on_this_machine:
            return 0
        if len(calls) > _MOST_CALLS or any(c.fault or c.name not in TOOLS_BY_NAME for c in calls):
            return 0
        return repeatable_tail([call.name for call in calls])

    async def with_turn(
        self, asked: Sequence[ModelToolCall], turn: ModelTurnInput, label: str
    ) -> tuple[ToolsAndTurnResult, list[ToolCall]]:
        """Also returns the calls that the activity did not finish."""
        calls = [
            self._owner.begin_call(ToolCall(id=call.id, name=call.name, arguments=call.arguments))
            for call in asked
        ]
        args = ToolsAndTurnInput(
            **dict(turn),
            box=self._sandbox.box,
            calls=tuple(calls),
            model_ids=tuple(call.id for call in asked),
        )
        label = f"{ui.calls_label(calls)}, then {label}"
        done = await self._sandbox.run(TOOLS_AND_TURN, args, label)
        self._sandbox.warn(*(warning for result in done.results for warning in result.warnings))
        return done, calls[len(done.results) :]


def repeatable_tail(names: Sequence[str]) -> int:
    """How many calls, counted from the last, give the same results if all are made again.

    A retry attaches to a command, a write or an edit that was made. A read, or an edit that was
    refused, really runs again, so no call after it may change a file.
    """
    changes = False
    for count, name in enumerate(reversed(names)):
        if changes and name in (ReadFile.name, EditFile.name):
            return count
        changes |= name != ReadFile.name
    return len(names)
