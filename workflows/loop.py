"""The agent loop, for the lead and for `cli-base` workers: a turn, its tool calls, and again."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from retinue.activities.messages import AskedCall, Message, TakeTurn, Turn
from retinue.activities.turns import model_turn
from retinue.bridge.calls import Grant, ToolCall, ToolResult
from retinue.bridge.tools import failed
from retinue.graph.budget import Charge, Hold
from retinue.graph.record import BlobRef
from retinue.graph.spend import tokens_in
from retinue.graph.text import SHOWN, Text, cut, json_size
from retinue.workflows.agent import AgentWorkflow
from retinue.workflows.details import literal
from retinue.workflows.steps import Stopped

_ALL_RESULTS = 1_000_000  # one turn's tool results travel in one payload
_TURN_TIMEOUT = 4 * 3600  # the model client has its own, shorter ones


class AgentFailed(Exception):
    """The agent cannot go on, and its message says why."""


@dataclass
class Loop:
    owner: AgentWorkflow
    name: str
    grant: Grant
    max_turns: int
    inbox: Callable[[], list[str]] = list  # takes what people have said since the last turn

    async def run(self, system_prompt: str, task: str) -> Text:
        """Converse until the model replies with no tool call, and give that reply."""
        new: list[BlobRef | Message] = [_said("system", system_prompt), _said("user", task)]
        known = tokens_in(sum(len(tool.model_dump_json()) for tool in self.grant.tools))
        unheard = new[:]
        for number in range(self.max_turns):
            turn = await self._take_turn(number, new, known + tokens_in(json_size(unheard)))
            unheard = await self._answer(turn, number) + [_said("user", m) for m in self.inbox()]
            if turn.reply and not unheard:
                return turn.reply
            assert turn.message is not None
            new, known = [turn.message, *unheard], turn.context_tokens
        setting = f"{self.owner.account.setting}.maxTurns"
        raise self._exhausted(
            f"the budget is spent ({setting}): all {self.max_turns} turns are used"
        )

    async def _take_turn(
        self, number: int, new: list[BlobRef | Message], input_tokens: int
    ) -> Turn:
        owner, hold = self.owner, Hold(id=f"turn-{number}", input_tokens=input_tokens)
        owner.steps.go_on()
        allowance = owner.account.hold(hold, self.grant.model)
        if allowance.refusal:
            raise self._exhausted(allowance.refusal)
        step = TakeTurn(
            turn=number,
            new=tuple(new),
            tools=() if number else self.grant.tools,
            model=self.grant.model,
            input_tokens=input_tokens,
            max_output=allowance.max_output,
            deadline=self.grant.deadline,
        )
        label = f"{literal(self.name)} turn {number + 1}"
        turn = await owner.steps.run(model_turn, step, label, timeout=_TURN_TIMEOUT)
        owner.account.charge(Charge(id=hold.id, spend=turn.spend))
        owner.changed()
        if turn.error:
            raise AgentFailed(turn.error)
        if turn.cut_off and not turn.calls:
            if allowance.max_output and turn.spend.tokens.output >= allowance.max_output * 0.9:
                setting = owner.account.setting
                raise self._exhausted(f"the budget is spent ({setting}): it cut the reply short")
            raise AgentFailed("the model's reply was cut off by its length limit")
        return turn

    async def _answer(self, turn: Turn, number: int) -> list[BlobRef | Message]:
        calls = [self._call(call, f"{number}-{index}") for index, call in enumerate(turn.calls)]
        room = min(SHOWN, _ALL_RESULTS // max(len(calls), 1))
        answers: list[BlobRef | Message] = [
            {"role": "tool", "tool_call_id": call.id, "content": cut(result.text, room)}
            for call, result in zip(turn.calls, await asyncio.gather(*calls), strict=True)
        ]
        if turn.dropped:
            note = f"Only your first {len(calls)} tool calls ran; {turn.dropped} more were dropped."
            answers.append(_said("user", note))
        return answers

    async def _call(self, asked: AskedCall, call_id: str) -> ToolResult:
        if asked.fault:
            return failed(asked.fault)
        # The model's own ids need not be unique from turn to turn.
        call = ToolCall(id=call_id, name=asked.name, arguments=asked.arguments)
        return await self.owner.use_tool(call, self.grant)

    def _exhausted(self, detail: str) -> Stopped:
        self.owner.steps.stop("budget-exhausted", detail)
        return Stopped()


def _said(role: str, text: str) -> Message:
    return {"role": role, "content": text}
