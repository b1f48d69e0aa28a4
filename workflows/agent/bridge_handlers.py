"""The updates, signals and queries that the bridge sends for an agent CLI."""

import asyncio
from itertools import islice

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from retinue.core.budget.account import Allowance, Charge, Hold
from retinue.core.payloads.deployment import BUSY
from retinue.core.payloads.tools import Grant, ToolCall, ToolResult, failed
from retinue.core.records.spend import Spend
from retinue.core.records.waits import ModelWait
from retinue.workflows.agent.base import AgentWorkflow
from retinue.workflows.common.cancellation import Stopped, wait_until

# Temporal allows a workflow ten updates in flight. So only this many of each kind may wait.
_WAITING_CALLS = 4  # beyond this, `call_tool` returns at once and `wait_for_call` is used
_WAITING_HOLDS = 1
_WAITING_FOR_CALL = 2

_NOT_KEPT = failed("This call has already run, and its result is no longer kept.")


class BridgeHandlers(AgentWorkflow):
    """The workflow's side of `host.workflow_client.WorkflowSession`."""

    def _require_agent(self) -> None:
        if self._grant is None or self.scope.reasons:
            raise _closed()

    def _require_room(self, update: str, most: int) -> None:
        if self._waiting[update] >= most:
            raise ApplicationError("too many updates are waiting; send it again", type=BUSY)

    def _require_history_room(self) -> None:
        """An agent whose calls always overlap must pause at last, for continue-as-new."""
        if self._busy() and self.continuation.overdue:
            raise ApplicationError("the workflow must continue as new; send it again", type=BUSY)

    def _agent_update(self) -> Grant:
        """Count an update from the agent. Returns its grant, unless the agent has ended."""
        self.count_update()
        self.state.last_use, self.heard_from_agent = workflow.time(), True
        self.scope.watch_history()
        self._require_agent()
        assert self._grant is not None
        return self._grant

    @workflow.query(name="grant")
    def grant(self) -> Grant | None:
        return None if self.scope.reasons else self._grant

    @workflow.update(name="hold")
    async def hold(self, hold: Hold) -> Allowance:
        self._result_awaited = False  # an agent that calls its model has its tools' results
        try:
            return await self.admit(hold, self._agent_update())
        except Stopped:
            raise _closed() from None

    @hold.validator
    def _may_hold(self, hold: Hold) -> None:
        self._require_agent()
        self._require_room("hold", _WAITING_HOLDS)
        self._require_history_room()

    @workflow.signal(name="charge")
    def charge(self, charge: Charge) -> None:
        self.state.last_use = workflow.time()
        self.call_ended(charge)

    @workflow.signal(name="model_waits")
    def model_waits(self, wait: ModelWait) -> None:
        """The built-in loop's activity sends this too."""
        if self._grant:
            self.set_model_wait(wait)
            self.changed()

    @workflow.signal(name="report")
    def report(self, total: Spend) -> None:
        """Record the spend of an agent that its provider runs. It is known only afterwards."""
        self.account.report(total)
        self.heard_from_agent, self._result_awaited = True, self._busy()
        if overdrawn := self.account.overdrawn():
            self.scope.stop("budget-exhausted", overdrawn)
        self.scope.watch_history()
        self.changed()

    @workflow.update(name="call_tool")
    async def call_tool(self, call: ToolCall) -> ToolResult | None:
        """None means that the call is still running, and `tool_results` will have its result."""
        grant = self._agent_update()
        if call.id in self.state.ended_calls:
            return self.state.ended_calls[call.id] or _NOT_KEPT
        if call.id not in self._calls:
            self._calls[call.id] = asyncio.create_task(self.use_tool(call, grant))
            self._calls[call.id].add_done_callback(self._call_ended)
        if self._waiting["call_tool"] >= _WAITING_CALLS:
            self._result_awaited = True
            return None
        with self._in_flight("call_tool"):
            return await self._calls[call.id]

    def _call_ended(self, _: object) -> None:
        self.state.calls_ended += 1
        self.state.last_use = workflow.time()

    @call_tool.validator
    def _may_call(self, call: ToolCall) -> None:
        self._require_agent()
        if call.id not in self._calls:
            self._require_history_room()

    @workflow.update(name="wait_for_call")
    async def wait_for_call(self, seen: int) -> int:
        """Wait until more than `seen` tool calls have ended, or none runs.

        Returns how many ended.
        """
        self.count_update()
        with self._in_flight("wait_for_call"):
            await wait_until(lambda: self.state.calls_ended > seen or not self._busy())
        return self.state.calls_ended

    @wait_for_call.validator
    def _may_wait(self, seen: int) -> None:
        self._require_room("wait_for_call", _WAITING_FOR_CALL)

    @workflow.query(name="tool_results")
    def tool_results(self, call_ids: list[str]) -> dict[str, ToolResult]:
        """The results of those calls that have ended, as many as surely fit in one payload."""
        found: dict[str, ToolResult] = {}
        for name in call_ids:
            if name in self.state.ended_calls:
                found[name] = self.state.ended_calls[name] or _NOT_KEPT
            elif name in self._calls and self._calls[name].done():
                found[name] = self._calls[name].result()
        return dict(islice(found.items(), 12))

    @workflow.query(name="quiet_since")
    def quiet_since(self) -> float | None:
        """None while a tool call or the latest model call is running."""
        working = self._busy() or self.state.last_hold in self.account.holds
        return None if working else self.state.last_use


def _closed() -> ApplicationError:
    return ApplicationError("no agent is running here", type="Closed")
