"""The entries that one agent leaves in a history: its turns, calls, spend and checks."""

import json
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import suppress
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent

from retinue.core.budget.account import Charge
from retinue.core.payloads.agent import AgentResult
from retinue.core.payloads.checks import CheckResult
from retinue.core.payloads.deployment import ActivityInput
from retinue.core.payloads.model import (
    CompactResult,
    ConversationInput,
    Message,
    ModelToolCall,
    ModelTurnResult,
    ToolsAndTurnInput,
    ToolsAndTurnResult,
    result_message,
)
from retinue.core.payloads.tools import ToolCall, ToolResult
from retinue.core.records.outcome import Verdict
from retinue.core.records.record import BlobRef
from retinue.core.records.spend import Spend
from retinue.journal import entries as e
from retinue.journal.decoding import Decoder, Unreadable, attributes_of

_STEPS = {
    "prepare_run": "checking the graph",
    "pin_workspace": "pinning the base commit",
    "install_workspace": "installing",
    "await_seat": "waiting for room for a sandbox",
    "wait_for_capacity": "waiting for room in the cloud account",
    "create_sandbox": "creating a sandbox",
    "join_sandbox": "joining the shared sandbox",
    "furnish_workspace": "preparing the workspace",
    "read_instructions": "reading AGENTS.md",
    "run_agent": "starting the agent",
    "compact_conversation": "shortening the conversation",
    "collect_patch": "collecting the patch",
    "merge_patches": "merging the patches",
    "run_command": "running the command",
    "check_output": "checking the output",
    "check_command": "running the check",
    "delete_sandbox": "deleting a sandbox",
}
WATCHING = "cancel_with_parent"  # open for as long as its workflow, and no step of the work
MODEL_CALLS = ("model_turn", "tools_and_turn", "compact_conversation")
_CONVERSATION_STEPS = ("model_turn", "compact_conversation", "save_conversation")
# These keep a `CommandLog`, under the key `log` of their heartbeats and their result or failure.
_PRINTING = (
    "install_workspace",
    "furnish_workspace",
    "merge_patches",
    "run_command",
    "check_command",
)
Stamp = dict[str, Any]


class AgentReader:
    """Turns one workflow's history events, fed in order, into an agent's journal entries."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._running: dict[int, str] = {}  # activities, by the event that scheduled them
        self._printing: dict[int, str] = {}  # the ids of running activities with a log, by event
        self._calls: dict[int, list[e.Call]] = {}
        self._shared_turn: ToolsAndTurnInput | None = None  # of the last `tools_and_turn`
        self._tools: dict[str, str] = {}  # the last turn's, by the model's own call ids
        self._turn = self._continued = 0
        self._told: tuple[e.Said, ...] = ()
        self._charges: set[str] = set()
        self._charged, self._reported = Spend(), Spend()

    @property
    def runs_a_cli(self) -> bool:
        return "run_agent" in self._running.values()

    @property
    def has_pending_activities(self) -> bool:
        return any(name != WATCHING for name in self._running.values())

    @property
    def printing(self) -> Collection[str]:
        """The ids of the running activities whose commands' output is logged."""
        return self._printing.values()

    def step(self, activity_id: str) -> str:
        """A name for an activity that is unique across continue-as-new, as its id is not."""
        return f"{self._continued}.{activity_id}" if self._continued else activity_id

    async def read(self, event: HistoryEvent) -> AsyncIterator[e.Entry]:
        (kind, said), stamp = attributes_of(event), self._decoder.stamp(event)
        found: Sequence[e.Entry] = ()
        if printed := await self._printed(kind, said, event.event_id, stamp):
            yield printed
        match kind:
            case "activity_task_scheduled":
                name = self._running[event.event_id] = said.activity_type.name
                found = await self._began(name, said.input.payloads, event.event_id, stamp)
            case "activity_task_completed":
                name = self._running.pop(said.scheduled_event_id, "")
                calls = self._calls.pop(said.scheduled_event_id, [])
                found = await self._finished(name, said.result.payloads, calls, stamp)
            case "activity_task_failed" | "activity_task_timed_out" | "activity_task_canceled":
                found = await self._broke_off(said, stamp)
            case "marker_recorded" if "result" in said.details and "data" in said.details:
                name = json.loads(said.details["data"].payloads[0].data).get("activity_type")
                found = await self._finished(name, said.details["result"].payloads, [], stamp)
            case "workflow_execution_continued_as_new":
                self._continued += 1
                self._running.clear()
            case "workflow_execution_signaled":
                with suppress(Unreadable):  # anyone may send one, and the workflow drops it too
                    found = await self._signalled(said.signal_name, said.input.payloads, stamp)
        for entry in found:
            yield entry

    async def _printed(self, kind: str, said: Any, event_id: int, stamp: Stamp) -> e.Printed | None:
        """The whole log of an activity that has just ended."""
        match kind:
            case "activity_task_scheduled" if said.activity_type.name in _PRINTING:
                self._printing[event_id] = said.activity_id
                return None
            case "activity_task_completed":
                payloads = said.result.payloads
            case "activity_task_failed":
                payloads = said.failure.application_failure_info.details.payloads
            case "activity_task_timed_out":
                payloads = said.failure.timeout_failure_info.last_heartbeat_details.payloads
            case "activity_task_canceled":
                payloads = said.details.payloads
            case _:
                return None
        if (step := self._printing.pop(said.scheduled_event_id, None)) and payloads:
            value = await self._decoder.value(payloads, object)
            if isinstance(value, dict) and value.get("log"):
                return e.Printed(
                    **stamp, step=self.step(step), log=BlobRef.model_validate(value["log"])
                )
        return None

    async def _began(
        self, name: str, payloads: Sequence[Payload], event_id: int, stamp: Stamp
    ) -> Sequence[e.Entry]:
        if name in _CONVERSATION_STEPS:
            step = await self._decoder.value(payloads, ConversationInput)
            compacting = [e.Step(**stamp, doing=_STEPS[name])] if name in _STEPS else []
            return [*self._tell(step.turn, step.new, stamp), *compacting]
        if name in ("host_tool", "sandbox_tool", "tools_and_turn"):
            # A slow call moves from `tools_and_turn` to an activity of its own.
            known = {call.id for call in self._shared_turn.calls} if self._shared_turn else ()
            if name == "tools_and_turn":
                self._shared_turn = await self._decoder.value(payloads, ToolsAndTurnInput)
                calls = self._shared_turn.calls
            else:
                calls = ((await self._decoder.value(payloads, _Use)).call,)
            self._calls[event_id] = [_call(it, stamp, on_host=name == "host_tool") for it in calls]
            return [call for call in self._calls[event_id] if call.call_id not in known]
        if name == "run_agent" and (await self._decoder.value(payloads, dict)).get("continued"):
            return []
        return [e.Step(**stamp, doing=_STEPS[name])] if name in _STEPS else []

    def _tell(self, turn: int, new: Sequence[BlobRef | Message], stamp: Stamp) -> list[e.Entry]:
        said = tuple(self._said(message) for message in new if _is_news(message))
        # An activity that was declined, or that overflowed, is followed by one with the same input.
        again = (self._turn, self._told) == (turn + 1, said)
        self._turn, self._told = turn + 1, said
        return [] if again else [e.Told(**stamp, number=self._turn, messages=said)]

    async def _finished(
        self, name: str, payloads: Sequence[Payload], calls: Sequence[e.Call], stamp: Stamp
    ) -> Sequence[e.Entry]:
        value = self._decoder.value
        match name:
            case "host_tool" | "sandbox_tool":
                return [_result(call, await value(payloads, ToolResult), stamp) for call in calls]
            case "tools_and_turn":
                return self._went_on(calls, await value(payloads, ToolsAndTurnResult), stamp)
            case "model_turn":
                return self._answered(await value(payloads, ModelTurnResult), stamp)
            case "compact_conversation":
                return self._compacted(await value(payloads, CompactResult), stamp)
            case "prepare_run" if payloads:
                models = (await value(payloads, dict)).get("models", {}).values()
                if models and all(model.get("scripted") for model in models):
                    return [e.Scripted(**stamp)]
            case "run_agent":
                end = await value(payloads, AgentResult)
                return [e.Progress(**stamp, doing="", log=end.log)]
            case "check_output":
                return [e.Checked(**stamp, **dict(await value(payloads, Verdict)))]
            case "check_command":
                checked = await value(payloads, CheckResult)
                return [
                    e.Checked(
                        **stamp,
                        **dict(checked.verdict),
                        stage=checked.stage,
                        evidence=checked.evidence,
                    )
                ]
        return []

    async def _broke_off(self, said: Any, stamp: Stamp) -> Sequence[e.Entry]:
        self._running.pop(said.scheduled_event_id, None)
        if calls := self._calls.pop(said.scheduled_event_id, None):
            failure = getattr(said, "failure", None)
            why = await self._decoder.reason(failure) if failure else "cancelled"
            return [_result(call, ToolResult(text=why, is_error=True), stamp) for call in calls]
        return []

    async def _signalled(
        self, name: str, payloads: Sequence[Payload], stamp: Stamp
    ) -> Sequence[e.Entry]:
        if name == "charge":
            charge = await self._decoder.value(payloads, Charge)
            if charge.id not in self._charges:
                self._charges.add(charge.id)
                self._charged += charge.spend
                return [self._spent(stamp)]
        elif name == "report":
            total = await self._decoder.value(payloads, Spend)
            if total.tokens.total >= self._reported.tokens.total:
                self._reported = total
                return [self._spent(stamp)]
        return []

    def _went_on(
        self, calls: Sequence[e.Call], done: ToolsAndTurnResult, stamp: Stamp
    ) -> Sequence[e.Entry]:
        step = self._shared_turn
        assert step is not None
        results = [_result(*pair, stamp) for pair in zip(calls, done.results, strict=False)]
        if done.turn is None:
            self._charged += done.spend
            return [*results, self._spent(stamp)]
        new = (*step.new, *map(result_message, step.model_ids, done.results))
        return [*results, *self._tell(step.turn, new, stamp), *self._answered(done.turn, stamp)]

    def _answered(self, turn: ModelTurnResult, stamp: Stamp) -> Sequence[e.Entry]:
        if not turn.error:
            self._tools = {call.id: call.name for call in turn.calls}
        self._charged += turn.spend
        content = turn.message.get("content") if isinstance(turn.message, dict) else None
        entry = e.Turn(
            **stamp,
            number=self._turn,
            text=turn.reply.text if turn.reply else str(content or ""),
            message=turn.message if isinstance(turn.message, BlobRef) else None,
            calls=tuple(e.Asked(tool=call.name, arguments=call.arguments) for call in turn.calls),
            spend=turn.spend,
            error=turn.error,
        )
        return [entry, self._spent(stamp)]

    def _compacted(self, result: CompactResult, stamp: Stamp) -> Sequence[e.Entry]:
        self._charged += result.spend
        if result.conversation is None:
            return [self._spent(stamp)]
        entry = e.Compacted(
            **stamp,
            tokens_before=result.tokens_before,
            tokens_after=result.conversation.tokens,
            summary=result.summary,
            spend=result.spend,
        )
        return [entry, self._spent(stamp)]

    def _said(self, message: Any) -> e.Said:
        tool = self._tools.get(message.get("tool_call_id"))
        return e.Said(role=message["role"], text=message["content"], tool=tool)

    def _spent(self, stamp: Stamp) -> e.Spent:
        return e.Spent(**stamp, total=self._charged + self._reported)


class _Use(ActivityInput):
    """What the inputs of the two kinds of tool call have in common."""

    call: ModelToolCall


def _is_news(message: BlobRef | Message) -> bool:
    """Whether a message is new. A turn's input also repeats the model's own last message."""
    return isinstance(message, dict) and message.get("role") in ("system", "user", "tool")


def _call(call: ToolCall, stamp: Stamp, *, on_host: bool) -> e.Call:
    return e.Call(
        **stamp, call_id=call.id, tool=call.name, arguments=call.arguments, on_host=on_host
    )


def _result(call: e.Call, result: ToolResult, stamp: Stamp) -> e.Result:
    fields = {name: getattr(result, name) for name in ToolResult.model_fields}
    return e.Result(**stamp, **fields, call_id=call.call_id, tool=call.tool, on_host=call.on_host)
