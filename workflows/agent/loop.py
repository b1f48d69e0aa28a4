"""The agent loop, for the lead and for `cli-base` workers: a turn, its tool calls, and again."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.model import (
    LoopState,
    Message,
    ModelToolCall,
    ModelTurnResult,
    result_message,
)
from retinue.core.payloads.tools import Grant, ToolCall, ToolResult, failed
from retinue.core.records.spend import tokens_in
from retinue.core.records.text import MAX_INLINE_BYTES, Text
from retinue.workflows.agent import loop_rules
from retinue.workflows.agent.base import AgentWorkflow
from retinue.workflows.agent.loop_rules import AgentFailed as AgentFailed
from retinue.workflows.agent.model_turns import ModelTurns
from retinue.workflows.agent.sandbox_tools import SandboxTools
from retinue.workflows.common.cancellation import never

_ALL_RESULTS = 1_000_000  # one turn's tool results travel in one payload
_RESULT_TOKENS = tokens_in(MAX_INLINE_BYTES + 200)  # the most that one result adds to a request


def no_team() -> str:
    return ""


@dataclass
class AgentLoop:
    """Runs one agent. All that it keeps between turns is in `state`."""

    owner: AgentWorkflow
    name: str
    grant: Grant
    max_turns: int
    state: LoopState = field(default_factory=LoopState)
    sandbox_tools: SandboxTools | None = None  # a worker's
    # Awaited before it stops the workflow for lack of turns. A lead lets its workers finish.
    before_last_stop: Callable[[], Awaitable[None]] | None = None
    team_status: Callable[[], str] = no_team  # a lead's list of workers, added after compaction
    # Whether a reply only means that a lead waits for its workers, so that it may be empty.
    is_waiting: Callable[[], bool] = never

    def __post_init__(self) -> None:
        self._turns = ModelTurns(self.owner, self.name, self.grant, self.state, self.team_status)

    async def run(
        self, system_prompt: str, task: str, resume: SavedConversation | None = None
    ) -> Text:
        """Run turns until the model gives its final reply. A loop that has started is resumed."""
        state, turn = self.state, None
        if not state.started:
            state.started = True
            state.conversation = resume if resume and resume.last_page else None
            marked = _said("user", task) | {"kind": "task"}
            state.unsent = [_said("system", system_prompt), marked]
        while state.reply is None:
            turn = await self._answer(turn or await self._take_turn())
        return state.reply

    async def follow_up(self, message: str) -> Text:
        """Go on after the final reply, with the same conversation and turn count."""
        self.state.reply = None
        self.state.unsent.append(_said("user", message))
        return await self.run("", "")

    async def _take_turn(self) -> ModelTurnResult:
        if self.state.turn >= self.max_turns:
            if self.before_last_stop:
                await self.before_last_stop()
            setting = f"{self.owner.account.setting}.maxTurns"
            raise self._turns.exhausted(f"({setting}): all {self.max_turns} turns are used")
        await self.owner.continuation.checkpoint(save=self._turns.save)
        return await self._turns.take()

    async def _answer(self, turn: ModelTurnResult) -> ModelTurnResult | None:
        """Prepare the next turn's messages, or accept the reply as final.

        Returns the next turn if it was taken in the activity that made this turn's calls.
        """
        state = self.state
        if turn.calls:
            state.unfinished_replies = 0
            if next_turn := await self._run_calls(turn):
                return next_turn
        state.turn += 1
        state.unsent += [_said("user", message) for message in self.owner.take_unread()]
        if not state.unsent:
            unfinished = None if self.is_waiting() else turn.unfinished
            if request := loop_rules.ask_again(state, unfinished):
                state.unsent.append(_said("user", request))
            else:
                state.reply = turn.reply
        return None

    async def _run_calls(self, turn: ModelTurnResult) -> ModelTurnResult | None:
        calls, tools = turn.calls, self.sandbox_tools
        alone = len(calls) - (tools.sharing_a_turn(calls) if tools else 0)
        results = await self._call_each(calls, range(alone))
        more_tokens = (len(calls) - alone) * _RESULT_TOKENS
        self.state.unsent = list(map(result_message, (call.id for call in calls), results))
        if not (tools and more_tokens and self._may_go_straight_on(turn, more_tokens)):
            results += await self._call_each(calls, range(alone, len(calls)))
            self._tell(turn, results)
            return None
        held = await self._turns.hold(self.state.turn + 1, more_tokens)
        done, unfinished = await tools.with_turn(calls[alone:], held.args, held.label)
        if done.turn is None:
            self._turns.release(held.hold, done.spend)
        results += [*done.results, *await asyncio.gather(*map(tools.call, unfinished))]
        self._tell(turn, results)
        if done.turn is None:
            return None
        self.state.turn += 1
        return await self._turns.accept(held, done.turn)

    def _may_go_straight_on(self, turn: ModelTurnResult, more_tokens: int) -> bool:
        """Whether the workflow has nothing to do or to say before the next turn."""
        owner = self.owner
        return (
            self.state.turn + 1 < self.max_turns
            and not (turn.dropped or owner.has_messages or loop_rules.may_warn(self.state))
            and not owner.continuation.is_due()
            and self._turns.has_room_for(more_tokens)
        )

    def _tell(self, turn: ModelTurnResult, results: Sequence[ToolResult]) -> None:
        """Make the calls' results the next turn's messages."""
        room = min(MAX_INLINE_BYTES, _ALL_RESULTS // len(results))
        answers = [
            result_message(call.id, result, room)
            for call, result in zip(turn.calls, results, strict=True)
        ]
        if not self.owner.scope.reasons:
            answers[-1]["content"] += loop_rules.warn_of_repeats(self.state, turn.calls, results)
        if turn.dropped:
            note = (
                f"Only your first {len(results)} tool calls ran; {turn.dropped} more were dropped."
            )
            answers.append(_said("user", note))
        self.state.unsent = answers

    async def _call_each(self, calls: Sequence[ModelToolCall], indexes: range) -> list[ToolResult]:
        if not indexes:
            return []
        return await asyncio.gather(*(self._call(calls[index], index) for index in indexes))

    async def _call(self, asked: ModelToolCall, index: int) -> ToolResult:
        if asked.fault:
            return failed(asked.fault)
        # The model's own ids need not be unique from turn to turn.
        call = ToolCall(id=f"{self.state.turn}-{index}", name=asked.name, arguments=asked.arguments)
        return await self.owner.use_tool(call, self.grant)


def _said(role: str, text: str) -> Message:
    return {"role": role, "content": text}
