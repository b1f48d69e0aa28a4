import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retinue.core.redaction import protect
from retinue.models import wire
from retinue.models.chat import ReplyBuilder
from retinue.models.replies import MAX_CALLS, repair
from retinue.testing.scripted import chat
from retinue.testing.scripted.dialect import check_transcript


def assembled(*deltas, finish="stop", taken=()):
    builder = ReplyBuilder()
    for piece in deltas:
        builder.add({"choices": [{"delta": piece}]})
    return repair(builder.draft(), set(taken), cut_off=finish == "length")


def call(name=None, arguments=None, **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}


@pytest.mark.parametrize(
    "deltas",
    [
        [call("a", '{"x"', index=0), call("b", "{}", index=1), call(None, ":1}", index=0)],
        [call("a", '{"x":1}', index=0, id="1"), call("b", "{}", index=0, id="2")],
        [call("a", '{"x":', id="1"), call(None, "1}"), call("b", "", id="2")],
        [call("a", '{"x":', index=0, id="1"), call("a", "1}", index=0, id="1"), call("b", index=1)],
        [call("a", {"x": 1}), call("b", {})],
    ],
    ids=["interleaved", "one index", "no index", "repeated names", "objects"],
)
def test_calls_are_told_apart_however_a_server_numbers_them(deltas):
    calls = [(c.name, c.arguments, c.fault) for c in assembled(*deltas).calls]
    assert calls == [("a", '{"x": 1}', None), ("b", "{}", None)]


@pytest.mark.parametrize("arguments", ['{"a":', "[1]", '"{}"', '{"a": NaN}', "{}{}"])
def test_malformed_arguments_become_a_fault(arguments):
    (made,) = assembled(call("a", arguments)).calls
    assert made.arguments == "{}"
    assert "must be one JSON object" in made.fault


def test_a_bad_name_becomes_a_fault_that_quotes_it():
    assert "'spawn worker' is not the name" in assembled(call("spawn worker", "{}")).calls[0].fault


@pytest.mark.parametrize("arguments", ["", '{"a": "b'])
def test_a_call_cut_by_the_output_limit_says_so(arguments):
    turn = assembled(call("a", "{}", index=0), call("a", arguments, index=1), finish="length")
    assert turn.calls[0].fault is None
    assert "cut off" in turn.calls[1].fault


def test_an_id_from_an_earlier_turn_is_replaced():
    turn = assembled(call("a", index=0, id="old"), call("a", index=1, id="new"), taken=["old"])
    assert turn.calls[0].id not in ("", "old")
    assert turn.calls[1].id == "new"


def test_calls_beyond_the_limit_are_dropped_from_the_message_too():
    turn = assembled(*(call("a", index=index) for index in range(MAX_CALLS + 7)))
    assert (len(turn.calls), len(turn.message["tool_calls"]), turn.dropped) == (200, 200, 7)


def test_what_a_provider_wants_back_is_kept():
    detail, signed = {"type": "reasoning.text", "index": 0}, {"google": {"thought_signature": "s"}}
    message = assembled(
        {"reasoning_content": "h", "reasoning_details": [detail | {"text": "h", "signature": ""}]},
        {"reasoning_content": "m", "reasoning_details": [detail | {"text": "m", "signature": "z"}]},
        call("a", "{}", extra_content=signed),
    ).message
    assert message["reasoning_content"] == "hm"
    assert message["reasoning_details"] == [detail | {"text": "hm", "signature": "z"}]
    assert message["tool_calls"][0]["extra_content"] == signed


def test_empty_reasoning_is_kept_because_deepseek_requires_the_field():
    assert assembled({"reasoning_content": ""}, call("a", "{}")).message["reasoning_content"] == ""


def test_a_secret_is_redacted_when_split_or_escaped():
    protect("reply-canary")
    turn = assembled(
        {"content": "reply-"}, {"content": "canary"}, call("a", '{"k":"\\u0072eply-canary"}')
    )
    assert "canary" not in turn.model_dump_json()


ANY = st.recursive(
    st.sampled_from([None, 0, 1, True, 1.5, "", " ", "a", "{}", '{"a": "\\ud800"}', "\ud800", "{"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("text"), inner),
    max_leaves=3,
)
FUNCTION = st.fixed_dictionaries({}, optional={"name": ANY, "arguments": ANY})
CALL = st.fixed_dictionaries({}, optional={"id": ANY, "index": ANY, "function": FUNCTION | ANY})
DELTA = st.fixed_dictionaries(
    {"tool_calls": st.lists(CALL | ANY, max_size=3) | ANY},
    optional={"content": ANY, "reasoning_details": ANY, "extra_content": ANY},
)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.lists(DELTA, max_size=4))
def test_whatever_a_server_emits_the_transcript_stays_valid(deltas):
    turn = assembled(*deltas)
    results = [{"role": "tool", "tool_call_id": c.id, "content": ""} for c in turn.calls]
    recorded = json.loads(turn.model_dump_json())["message"]
    check_transcript(list(chat.transcript({"messages": [recorded, *results]})))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", [1, 2, 7, 1000])
async def test_events_are_the_same_however_the_stream_is_cut(end, size):
    text = "\n: hello\n\nevent: a\ndata: é\n\ndata:1\ndata:2\n\ndata: last".replace(
        "\n", end
    ).encode()

    async def chunks():
        for start in range(0, len(text), size):
            yield text[start : start + size]

    data = [wire.data_of(event).decode() async for event in wire.events(chunks())]
    assert data == ["", "é", "1\n2", "last"]
