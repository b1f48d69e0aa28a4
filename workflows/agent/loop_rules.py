"""The agent loop's decisions: when to compact, when to ask again, and when an agent is stuck."""

import hashlib
from collections.abc import Sequence

from retinue.core.payloads.model import LoopState, ModelToolCall, Unfinished
from retinue.core.payloads.tools import ToolResult
from retinue.core.records.text import gist

MAX_UNFINISHED_REPLIES = 4
MAX_REPEATED_TURNS = 20

_WARN_AT = (3, 8, 14)  # repeated turns
_RECENT_CALLS = 16

# For each kind of reply: what the model is told, and the reason if it keeps happening.
_UNFINISHED: dict[Unfinished, tuple[str, str]] = {
    "empty": (
        "Your reply was empty. Call a tool to go on, or give your final answer if you are done.",
        "was empty",
    ),
    "call-as-text": (
        "Your reply has a tool call written as text, so it did not run. Make a real tool call, "
        "or give your final answer if you are done.",
        "had a tool call written as text; check that the server supports tools for this model",
    ),
    "next-step": (
        "You said what you would do next, but called no tool. Call it now, or give your final "
        "answer if you are done.",
        "",
    ),
}


class AgentFailed(Exception):
    """The agent cannot continue, and the message says why."""


def needs_compaction(state: LoopState, tokens: int, window: int) -> bool:
    """Whether a conversation of `tokens` leaves too little of the window for the next reply.

    One that compaction could not shorten must grow before it is tried again.
    """
    return tokens > max(window * 0.75, state.compacted_tokens + window * 0.1)


def needs_summary(tokens: int, window: int) -> bool:
    """Whether dropping old tool output freed too little."""
    return tokens > window * 0.55


def ask_again(state: LoopState, unfinished: Unfinished | None) -> str | None:
    """What to tell a model whose reply is not final, or None to accept the reply."""
    # A reply that announces a next step is recognized by a guess, so a second one is accepted.
    if unfinished is None or (unfinished == "next-step" and state.unfinished_replies):
        state.unfinished_replies = 0
        return None
    state.unfinished_replies += 1
    request, problem = _UNFINISHED[unfinished]
    if state.unfinished_replies >= MAX_UNFINISHED_REPLIES:
        raise AgentFailed(
            f"the model gave no answer in {state.unfinished_replies} tries: its reply {problem}"
        )
    return request


def warn_of_repeats(
    state: LoopState, calls: Sequence[ModelToolCall], results: Sequence[ToolResult]
) -> str:
    """Count a turn whose calls and results all occurred recently. Returns a warning, if due."""
    hashes = [_hash(call, result) for call, result in zip(calls, results, strict=True)]
    repeated = set(hashes) <= set(state.recent_calls)
    state.repeated_turns = state.repeated_turns + 1 if repeated else 0
    recent = dict.fromkeys(reversed([*state.recent_calls, *hashes]))
    state.recent_calls = list(recent)[: max(_RECENT_CALLS, len(hashes))][::-1]
    turns = state.repeated_turns + 1
    if turns >= MAX_REPEATED_TURNS:
        raise AgentFailed(
            f"the model repeated the same calls with the same results for {turns} turns, "
            f"most recently {calls[-1].name}: {gist(calls[-1].arguments)}"
        )
    if state.repeated_turns not in _WARN_AT:
        return ""
    return (
        f"\n\n[You have repeated the same calls with the same results for {turns} turns. Try "
        f"something else, or give your final answer. You will be stopped at {MAX_REPEATED_TURNS}.]"
    )


def may_warn(state: LoopState) -> bool:
    """Whether one more repeated turn would bring a warning or a stop."""
    return state.repeated_turns + 1 in (*_WARN_AT, MAX_REPEATED_TURNS - 1)


def _hash(call: ModelToolCall, result: ToolResult) -> str:
    arguments = call.arguments if isinstance(call.arguments, str) else call.arguments.digest
    blobs = (result.whole, *(image.data for image in result.images))
    parts = (call.name, arguments, result.text, *(blob.digest for blob in blobs if blob))
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:16]
