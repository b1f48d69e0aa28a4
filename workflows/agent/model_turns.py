"""The agent loop's model calls: their budget holds, their input, and compaction."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from temporalio import workflow

from retinue.activities import COMPACT_CONVERSATION, MODEL_TURN, SAVE_CONVERSATION
from retinue.core.budget.account import Allowance, Charge, Hold
from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.model import (
    CACHE_SECONDS,
    LONG_CACHE_SECONDS,
    CompactInput,
    ConversationInput,
    LoopState,
    ModelTurnInput,
    ModelTurnResult,
    size_of,
)
from retinue.core.payloads.run import SPAWN_TOOL
from retinue.core.payloads.tools import Grant
from retinue.core.records.spend import Spend, tokens_in
from retinue.core.records.text import MAX_INLINE_BYTES, cut
from retinue.workflows.agent import loop_rules
from retinue.workflows.agent.base import AgentWorkflow
from retinue.workflows.agent.loop_rules import AgentFailed
from retinue.workflows.common.cancellation import Stopped
from retinue.workflows.common.ui import literal

_OVERFLOWS = 4  # in one turn
_SUMMARY_TRIES = 4


@dataclass(frozen=True)
class HeldTurn:
    """A model call that the budget has admitted."""

    hold: Hold
    args: ModelTurnInput
    label: str
    began: float


class ModelTurns:
    """Sends one agent's conversation to its model, and keeps it within the model's window."""

    def __init__(
        self,
        owner: AgentWorkflow,
        name: str,
        grant: Grant,
        state: LoopState,
        team_status: Callable[[], str],
    ) -> None:
        self._owner, self._name, self._grant = owner, name, grant
        self._state, self._team_status = state, team_status

    async def save(self) -> None:
        """Move the unsent messages to the blob store, so that the loop's state is small."""
        if self._state.unsent:
            args = ConversationInput(**self._input(self._state.turn))
            self._saved(
                await self._owner.runner.run(SAVE_CONVERSATION, args, "save the conversation")
            )

    async def take(self) -> ModelTurnResult:
        """Take the next turn. Raises `AgentFailed` if the model gives no answer."""
        if (window := self._window()) and self._needs_compaction(self._size()):
            await self._compact(window)
        return await self._answer_in(await self._call_model())

    def has_room_for(self, more_tokens: int) -> bool:
        """Whether the turn after this one could be that much longer, and not be limited by it."""
        hold = self._hold_for(self._state.turn + 1, more_tokens)
        roomy = self._owner.account.has_plenty_for(hold, self._grant.model)
        return roomy and not self._needs_compaction(hold.input_tokens)

    async def hold(self, turn: int, more_tokens: int = 0) -> HeldTurn:
        """Hold budget for a turn. Follow it with `accept` or `release`."""
        hold, began = self._hold_for(turn, more_tokens), workflow.time()
        allowance = await self._admit(hold)
        args = ModelTurnInput(
            **self._input(turn),
            max_output=allowance.max_output,
            deadline=self._grant.deadline,
            work_id=self._grant.batch_id or self._grant.run_id,
            # A lead's turns are as far apart as its workers take, often more than five minutes.
            cache_seconds=LONG_CACHE_SECONDS if self._grant.tool(SPAWN_TOOL) else CACHE_SECONDS,
        )
        return HeldTurn(hold, args, f"{literal(self._name)} turn {turn + 1}", began)

    async def accept(self, held: HeldTurn, turn: ModelTurnResult) -> ModelTurnResult:
        """As `take`, for a turn that another activity has taken."""
        return await self._answer_in(self._record(held, turn))

    def release(self, hold: Hold, spend: Spend, no_access: str | None = None) -> None:
        self._owner.call_ended(Charge(id=hold.id, spend=spend, no_access=no_access))

    def exhausted(self, detail: str) -> Stopped:
        self._owner.scope.stop("budget-exhausted", f"the budget is spent {detail}")
        return Stopped()

    async def _answer_in(self, turn: ModelTurnResult) -> ModelTurnResult:
        """If the conversation was too long, shorten it and ask again."""
        state = self._state
        for _ in range(_OVERFLOWS):
            if not (turn.overflow and state.conversation):
                break
            # The window is at most what was just refused, by our own count.
            refused = self._size()
            state.window = min(self._window() or refused, refused)
            await self._compact(state.window)
            if self._size() >= refused:
                break
            turn = await self._call_model()
        if turn.error:
            raise AgentFailed(turn.error)
        return turn

    async def _call_model(self) -> ModelTurnResult:
        held = await self.hold(self._state.turn)
        return self._record(held, await self._owner.runner.run(MODEL_TURN, held.args, held.label))

    def _record(self, held: HeldTurn, turn: ModelTurnResult) -> ModelTurnResult:
        state, max_output = self._state, held.args.max_output
        self.release(held.hold, turn.spend, turn.error if turn.no_access else None)
        state.window = min(filter(None, (state.window, turn.window)), default=None)
        if turn.error:
            return turn
        self._saved(turn.conversation)
        seconds = held.args.cache_seconds if self._grant.model.api == "messages" else CACHE_SECONDS
        state.cached_tokens, state.cached_until = turn.cached_tokens, held.began + seconds
        if turn.cut_off and not turn.calls:
            if max_output and turn.spend.tokens.output >= max_output * 0.9:
                raise self.exhausted(f"({self._owner.account.setting}): it cut the reply short")
            raise AgentFailed("the model's reply was cut off by its length limit")
        return turn

    def _needs_compaction(self, tokens: int) -> bool:
        state, window = self._state, self._window()
        return bool(
            window and state.conversation and loop_rules.needs_compaction(state, tokens, window)
        )

    async def _compact(self, window: int) -> None:
        await self._run_compaction(window, None)
        if loop_rules.needs_summary(self._size(), window):
            hold = Hold(id=f"summary-{self._state.turn}", input_tokens=self._size())
            await self._run_compaction(window, hold)
        self._state.compacted_tokens, self._state.cached_tokens = self._size(), 0

    async def _run_compaction(self, window: int, hold: Hold | None, tries: int = 1) -> None:
        """With a hold the model writes a summary. Without one, old tool output is dropped."""
        args = CompactInput(
            **self._input(self._state.turn),
            max_output=(await self._admit(hold)).max_output if hold else None,
            deadline=self._grant.deadline,
            work_id=self._grant.batch_id or self._grant.run_id,
            window=window,
            summarize=hold is not None,
            team=cut(self._team_status(), min(MAX_INLINE_BYTES, window // 2)),
        )
        label = "summarize the conversation" if hold else "drop old tool output"
        result = await self._owner.runner.run(COMPACT_CONVERSATION, args, label)
        if hold:
            self.release(hold, result.spend)
        if result.was_empty and tries < _SUMMARY_TRIES:
            return await self._run_compaction(window, hold, tries + 1)
        if result.error:
            raise AgentFailed(result.error)
        return self._saved(result.conversation)

    def _hold_for(self, turn: int, more_tokens: int) -> Hold:
        state = self._state
        cached = state.cached_tokens if workflow.time() < state.cached_until else 0
        return Hold(
            id=f"turn-{turn}", input_tokens=self._size() + more_tokens, cached_tokens=cached
        )

    def _input(self, turn: int) -> dict[str, Any]:
        """The fields of `ConversationInput`."""
        state = self._state
        opens = any(message["role"] == "system" for message in state.unsent[:1])
        return {
            "turn": turn,
            "after": state.conversation and state.conversation.last_page,
            "new": tuple(state.unsent),
            "tools": self._grant.tools if opens else (),
            "model": self._grant.model,
            "input_tokens": self._size(),
        }

    def _size(self) -> int:
        """The estimated tokens of the next request."""
        if self._state.conversation:
            known = self._state.conversation.tokens
        else:
            known = tokens_in(sum(len(tool.model_dump_json()) for tool in self._grant.tools))
        return known + size_of(self._state.unsent)

    def _window(self) -> int | None:
        windows = (self._grant.model.context_window, self._state.window)
        return min(filter(None, windows), default=None)

    def _saved(self, conversation: SavedConversation | None) -> None:
        self._state.conversation, self._state.unsent = conversation, []

    async def _admit(self, hold: Hold) -> Allowance:
        self._owner.scope.raise_if_stopped()
        allowance = await self._owner.admit(hold, self._grant)
        if allowance.refusal:
            self._owner.scope.stop("budget-exhausted", allowance.refusal)
            raise Stopped
        return allowance
