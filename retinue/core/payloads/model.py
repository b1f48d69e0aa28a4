"""The built-in agent loop: its state, a model turn, and compaction."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.deployment import ActivityInput
from retinue.core.payloads.sandbox import SandboxRef
from retinue.core.payloads.tools import SandboxToolResult, ToolCall, ToolResult, ToolSchema
from retinue.core.records.record import BlobRef, Record, State
from retinue.core.records.spend import IMAGE_TOKENS, PricedModel, Spend, tokens_in
from retinue.core.records.text import MAX_INLINE_BYTES, Text, cut, json_size

Message = dict[str, Any]  # described in retinue/models/prompt.py
Unfinished = Literal["empty", "call-as-text", "next-step"]

CACHE_SECONDS = 300  # how long providers keep a cached prompt by default
LONG_CACHE_SECONDS = 3600


def size_of(messages: Sequence[Message]) -> int:
    """The estimated tokens that these messages add to a request."""
    images = sum(len(message.get("images", ())) for message in messages)
    return tokens_in(json_size(messages)) + images * IMAGE_TOKENS if messages else 0


def thinking(turn: int) -> str:
    """What an agent is shown to be doing during a model call."""
    return f"thinking (turn {turn + 1})"


class LoopState(State):
    """All that the loop keeps between turns."""

    started: bool = False
    turn: int = 0  # how many it has taken
    conversation: SavedConversation | None = None
    unsent: list[Message] = Field(default_factory=list)  # they follow the conversation
    reply: Text | None = None  # set from the final reply until a follow-up
    cached_tokens: int = 0  # of the conversation, in the provider's cache
    cached_until: float = 0  # seconds since the epoch
    window: int | None = None  # if a server has shown it to be less than the model's
    compacted_tokens: int = 0  # the size after the last compaction
    unfinished_replies: int = 0  # in a row
    recent_calls: list[str] = Field(default_factory=list)  # hashes of calls with their results
    repeated_turns: int = 0  # in a row, with no call or result that was new


class ConversationInput(ActivityInput):
    """The messages `new` follow the page `after`.

    If they start with a system prompt, an agent starts or resumes here, and `tools` is set.
    A history of version 1 has no pages: the earlier turns are in its history.
    """

    turn: int
    after: BlobRef | None = None
    new: tuple[BlobRef | Message, ...]
    tools: tuple[ToolSchema, ...] = ()
    model: PricedModel
    input_tokens: int  # an estimate of the whole


class ModelTurnInput(ConversationInput):
    """The input of the activity that calls the model for one turn."""

    max_output: int | None
    deadline: float | None
    cache_seconds: int = CACHE_SECONDS
    work_id: str = ""  # of the batch, or else of the run


class ModelToolCall(ToolCall):
    """A tool call from the model. If `fault` is set, that error is its result."""

    fault: str | None = None


class ModelTurnResult(Record):
    """A model's answer, or in `error` why there is none."""

    conversation: SavedConversation | None = None  # with this answer in it
    message: BlobRef | Message | None = None  # for the journal
    reply: Text | None = None  # set when there are no calls
    unfinished: Unfinished | None = None  # why the reply does not look final
    calls: tuple[ModelToolCall, ...] = ()
    dropped: int = 0
    cut_off: bool = False
    context_tokens: int = 0  # the size of the conversation with this answer in it
    cached_tokens: int = 0  # how much of that the provider has cached
    window: int | None = None  # if the server has named it
    spend: Spend
    error: str | None = None
    overflow: bool = False  # the error is that the conversation is too long
    no_access: bool = False  # the error is in the key, the credit or the model's name


class CompactInput(ModelTurnInput):
    """The input of the activity that shortens a conversation."""

    window: int
    summarize: bool  # otherwise old tool output is dropped, with no model call
    team: str = ""  # a lead's list of workers


class CompactResult(Record):
    """The shorter conversation, or in `error` why there is none."""

    conversation: SavedConversation | None = None
    tokens_before: int
    summary: str | None = None  # for the journal
    spend: Spend = Field(default_factory=Spend)
    error: str | None = None
    was_empty: bool = False  # the error is that the model wrote no summary


class ToolsAndTurnInput(ModelTurnInput):
    """The results of `calls` follow the messages `new`. `input_tokens` leaves them out."""

    box: SandboxRef
    calls: tuple[ToolCall, ...]
    model_ids: tuple[str, ...]  # the model's own id of each call


class ToolsAndTurnResult(Record):
    """With no `turn`, the calls that have no result are left to activities of their own."""

    results: tuple[SandboxToolResult, ...]
    turn: ModelTurnResult | None = None
    # With no turn: an estimate for earlier attempts, which may have called the model.
    spend: Spend = Field(default_factory=Spend)


def result_message(model_id: str, result: ToolResult, room: int = MAX_INLINE_BYTES) -> Message:
    """A tool's result as the model reads it, cut to `room` bytes."""
    message: Message = {"role": "tool", "tool_call_id": model_id, "content": cut(result.text, room)}
    message |= result.model_dump(include={"images"}, exclude_defaults=True)
    return message | ({"is_error": True} if result.is_error else {})
