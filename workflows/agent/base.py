"""The base of the run and delegation workflows: one agent's spend and host tool calls."""

import asyncio
import copy
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from temporalio import workflow
from temporalio.exceptions import FailureError

from retinue.activities import HOST_TOOL
from retinue.core.budget.account import Account, Allowance, Charge, Hold
from retinue.core.payloads.run import SPAWN_TOOL
from retinue.core.payloads.state import AgentState
from retinue.core.payloads.status import Approval, ApprovalResult
from retinue.core.payloads.tools import (
    DEFAULT_TIMEOUT,
    Grant,
    HostToolInput,
    ToolCall,
    ToolResult,
    ToolSchema,
    failed,
    no_such_tool,
)
from retinue.core.records.text import json_size, one_line
from retinue.core.records.waits import ModelWait
from retinue.workflows.common.activity_runner import ActivityRunner
from retinue.workflows.common.cancellation import Stopped, StopScope, wait_until
from retinue.workflows.common.continuation import Continuation
from retinue.workflows.common.failures import reason_of
from retinue.workflows.common.ui import literal

# A lead waits for its workers' reservations sooner than take a reply that would be cut this short.
_SHORT_REPLY = 1024
_NEWS_BYTES = 100_000  # that an agent is given at once

# What is kept of ended tool calls across continue-as-new, so that a repeated one is not run again.
_KEPT_CALLS, _KEPT_BYTES = 1000, 200_000


class AgentWorkflow:
    """The base of `GraphRun` and `Delegation`: one agent's budget, tool calls and messages."""

    state: AgentState

    def __init__(self) -> None:
        self.scope = StopScope()
        self.runner = ActivityRunner(self.scope)
        self.account = Account({}, "budget")
        # The tools that the workflow answers itself, by name. Any other is a host tool.
        self.tools: dict[str, Callable[[ToolCall], Awaitable[ToolResult]]] = {}
        # An agent CLI has no turn to put a message in, so it gets them with a tool's result.
        self.messages_in_results = False
        self.refusal: str | None = None  # of the last model call that asked for a hold
        self._grant: Grant | None = None  # set while an agent's token is valid
        self._calls: dict[str, asyncio.Task[ToolResult]] = {}
        self._approval_results: dict[str, ApprovalResult] = {}
        self.continuation = Continuation(self)
        self.updates, self.heard_from_agent = 0, False  # in this execution
        # Whether a tool result may still have to be fetched by the query `tool_results`.
        self._result_awaited = False
        self._waiting: Counter[str] = Counter()  # updates in flight, by name

    def changed(self) -> None:
        """Called when something that the Temporal UI shows has changed."""
        raise NotImplementedError

    def set_model_wait(self, wait: ModelWait | None) -> None:
        self.state.model_wait = wait

    def call_ended(self, charge: Charge) -> None:
        """Close the hold of a model call, of the loop or of an agent CLI."""
        self.account.charge(charge)
        self.state.no_access = charge.no_access
        if self.state.model_wait:
            self.set_model_wait(None)
        self.changed()

    async def ask(self, approval: Approval) -> None:
        """Ask a person to approve a call. The answer comes through `record_approval_result`."""
        raise NotImplementedError

    async def detach(self, give_up: Callable[[], bool]) -> None:
        await wait_until(lambda: give_up() or workflow.all_handlers_finished())

    def next_input(self) -> list[Any]:
        raise NotImplementedError

    def is_idle(self) -> bool:
        return not (self._busy() or self._result_awaited or self._waiting["hold"])

    def save_state(self) -> None:
        """Complete `state` for continue-as-new."""
        calls = self.state.ended_calls | {name: call.result() for name, call in self._calls.items()}
        kept, room = dict[str, ToolResult | None](), _KEPT_BYTES
        for name, result in islice(reversed(calls.items()), _KEPT_CALLS):
            room -= json_size(result.text) if result else 0
            kept[name] = result if room >= 0 else None
        self.state.grant = self._grant
        self.state.account, self.state.ended_calls = self.account, dict(reversed(kept.items()))

    def restore_state(self) -> None:
        """Call it in `__init__`: the agent's next update may be handled before `run` starts."""
        self._grant = self.state.grant
        if self.state.account:
            vars(self.account).update(vars(self.state.account))

    @contextmanager
    def granting(self, grant: Grant) -> Iterator[None]:
        self._grant = grant
        try:
            yield
        finally:
            self._grant = None

    def begin_call(self, call: ToolCall) -> ToolCall:
        """The call with an id of its own, under which it runs at most once."""
        return call.model_copy(update={"id": self._call_id()})

    async def use_tool(self, call: ToolCall, grant: Grant) -> ToolResult:
        """Run one of the agent's tools, whether its loop or its CLI asks. Never raises."""
        if (tool := grant.tool(call.name)) is None:
            return no_such_tool(call.name, grant)
        call = self.begin_call(call)
        try:
            built_in = self.tools.get(call.name)
            result = await (built_in(call) if built_in else self._host_tool(tool, call, grant))
        except Stopped:
            return failed("The call was cancelled.")
        has_room = call.name == SPAWN_TOOL or result.whole is None
        if self.messages_in_results and has_room and not self.scope.reasons:
            said = "".join(f"\n\n{text}" for text in self.take_unread())
            return result.model_copy(update={"text": result.text + said})
        return result

    @property
    def has_messages(self) -> bool:
        return bool(self.state.news or self.state.unread)

    def take_unread(self) -> list[str]:
        """News of workers, as much as is reasonable at once, and then what the agent was told."""
        state, taken = self.state, list[str]()
        while state.news and json_size(taken) < _NEWS_BYTES:
            taken.append(state.news.pop(0))
        taken, state.unread = taken + state.unread, []
        return taken

    def unread_warnings(self, reader: str) -> list[str]:
        """For the result: a warning of each message that came too late to be read."""
        unread = self.state.unread
        return [f'{reader} ended before it read: "{one_line(text, 100)}"' for text in unread]

    def _call_id(self) -> str:
        """After a reset, calls from before it keep their ids, and later ones get new ids."""
        return workflow.uuid4().hex[-16:]

    async def admit(self, hold: Hold, grant: Grant) -> Allowance:
        """Hold budget for a model call, of the loop or of an agent CLI. A final refusal stops.

        A lead that cannot pay waits for its workers, which return what they do not spend.
        """
        while self.account.reserved and self._too_little_for(hold, grant):
            with self._in_flight("hold"):
                await self._next_worker_end()
            if self.scope.reasons or self._grant is None:
                raise Stopped
        allowance = self._allow(hold, grant)
        self.refusal = allowance.refusal
        if allowance.refusal and not allowance.blocked_by_holds:
            self.scope.stop("budget-exhausted", allowance.refusal)
        return allowance

    async def _host_tool(self, tool: ToolSchema, call: ToolCall, grant: Grant) -> ToolResult:
        if (
            tool.approval
            and not (approval_result := await self._wait_for_approval(call, grant)).approved
        ):
            return failed(f"The call was denied, and did not run. {approval_result.reason}".strip())
        args = HostToolInput(
            run_id=grant.run_id, worker_id=grant.worker_id, call=call, idempotent=tool.idempotent
        )
        timeout = (tool.timeout or DEFAULT_TIMEOUT) + 60
        try:
            return await self.runner.run(
                HOST_TOOL, args, f"tool {literal(tool.name)}", timeout=timeout
            )
        except FailureError as error:
            return failed(f"The outcome of this call is unknown: {reason_of(error)}")

    async def drain(self) -> None:
        """Wait until running calls have finished and their results are sent."""
        await wait_until(lambda: not self._busy() and workflow.all_handlers_finished())

    def record_approval_result(self, approval_result: ApprovalResult) -> None:
        self._approval_results.setdefault(approval_result.call_id, approval_result)

    async def _wait_for_approval(self, call: ToolCall, grant: Grant) -> ApprovalResult:
        await self.ask(
            Approval(
                call_id=call.id, worker_id=grant.worker_id, tool=call.name, arguments=call.arguments
            )
        )
        await wait_until(
            lambda: (
                call.id in self._approval_results or bool(self.scope.reasons) or self._grant is None
            )
        )
        if call.id not in self._approval_results:
            raise Stopped
        return self._approval_results[call.id]

    def _busy(self) -> bool:
        return not all(call.done() for call in self._calls.values())

    def count_update(self) -> None:
        """Every update's handler calls this: Temporal limits how many an execution may have."""
        self.updates += 1
        if (limits := self.scope.history_limits) and self.updates > limits.updates:
            most = limits.updates
            detail = f"the agent made {most:,} model and tool calls, all that one history can hold"
            self.scope.stop("history-limit", detail)

    @contextmanager
    def _in_flight(self, update: str) -> Iterator[None]:
        self._waiting[update] += 1
        try:
            yield
        finally:
            self._waiting[update] -= 1

    def _too_little_for(self, hold: Hold, grant: Grant) -> bool:
        trial = copy.deepcopy(self.account).hold(hold, grant.model)
        if trial.blocked_by_holds and self.account.at_most:
            return False  # the gateway waits for the lead's other calls
        short = (trial.max_output or _SHORT_REPLY) < _SHORT_REPLY
        return self.state.calls_left == 0 or trial.refusal is not None or short

    def _allow(self, hold: Hold, grant: Grant) -> Allowance:
        if self.state.calls_left == 0:
            return Allowance(refusal="the budget is spent (budget.maxTurns): no turn is left")
        allowance, self.state.last_hold = self.account.hold(hold, grant.model), hold.id
        if self.state.calls_left and not allowance.refusal:
            self.state.calls_left -= 1
        return allowance

    async def _next_worker_end(self) -> None:
        running = set(self.account.reserved)
        await wait_until(
            lambda: not running <= self.account.reserved.keys() or bool(self.scope.reasons)
        )
