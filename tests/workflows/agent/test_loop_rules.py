import pytest

from retinue.core.payloads.model import LoopState, ModelToolCall
from retinue.core.payloads.tools import ToolResult
from retinue.workflows.agent.loop_rules import (
    AgentFailed,
    ask_again,
    needs_compaction,
    warn_of_repeats,
)


def warnings_in(turns):
    state = LoopState()
    for command, output in turns:
        call = ModelToolCall(id="1", name="bash", arguments=command)
        yield warn_of_repeats(state, [call], [ToolResult(text=output)])


def test_polling_whose_result_changes_is_not_a_loop():
    assert not any(warnings_in(("status", f"{n}% done") for n in range(100)))


def test_the_same_test_run_between_different_edits_is_not_a_loop():
    turns = [turn for n in range(50) for turn in ((f"edit {n}", "ok"), ("pytest", "1 failed"))]
    assert not any(warnings_in(turns))


def test_a_cycle_of_several_calls_is_a_loop():
    with pytest.raises(AgentFailed, match="repeated the same calls"):
        list(warnings_in([("ls", "a"), ("cat b", "missing"), ("pwd", "/")] * 8))


def test_a_reply_that_only_looks_like_a_next_step_is_accepted_the_second_time():
    state = LoopState()
    assert [bool(ask_again(state, "next-step")) for _ in range(2)] == [True, False]


def test_a_conversation_that_cannot_be_shortened_is_not_compacted_at_every_turn():
    state = LoopState(compacted_tokens=8000)
    assert [needs_compaction(state, size, 10_000) for size in (8100, 9100)] == [False, True]
