"""The Responses API, with the whole transcript in each request."""

import re
from collections.abc import Iterator
from itertools import count, groupby
from typing import Any

from retinue.core.records.spend import tokens_in
from retinue.testing.scripted.dialect import (
    REASONED_CALL,
    Json,
    Offer,
    ScriptedTurn,
    named_event,
    past_call,
    pieces,
    text_of,
)
from retinue.testing.scripted.errors import stream_error_body
from retinue.testing.scripted.exchange import Call, Message, Refusal

SMALLEST_LIMIT = 16

# Codex puts lines about the run before a tool's output.
_PREAMBLE = re.compile(
    r"\A(?:(?:Chunk ID|Wall time|Exit code|Process |Original token|Total output|Script ).*\n)+"
    r"Output:\n{0,2}"
)
# How the description of Codex's `exec` tool declares each tool that its JavaScript can call.
_DECLARATION = re.compile(r"declare const tools: \{ (\w+)\(")
_CALL_TYPES = ("function_call", "custom_tool_call")


def transcript(body: Json) -> Iterator[Message]:
    if body.get("instructions"):
        yield Message("system", body["instructions"])
    items = body["input"]
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    for by_model, run in groupby(items, _is_by_model):
        if by_model:
            yield _assistant_turn(list(run))
            continue
        for item in run:
            if item.get("type") in ("function_call_output", "custom_tool_call_output"):
                text = _PREAMBLE.sub("", text_of(item["output"]))
                yield Message("tool", text, call_id=item["call_id"])
            elif "content" in item:
                content = item["content"]
                for part in [content] if isinstance(content, str) else ([p] for p in content):
                    yield Message("user" if item["role"] == "user" else "system", text_of(part))


def offers(body: Json) -> Iterator[Offer]:
    """For current models, Codex sends its tools in an `additional_tools` item."""
    yield from _offers(body.get("tools") or [])
    for item in body["input"] if isinstance(body["input"], list) else ():
        if item.get("type") == "additional_tools":
            yield from _offers(item["tools"])


def _offers(tools: list[Json], namespace: str | None = None) -> Iterator[Offer]:
    for tool in tools:
        if tool.get("type") == "namespace":
            yield from _offers(tool["tools"], tool["name"])
        elif "name" in tool:
            yield Offer(tool["name"], tool.get("parameters") or {}, namespace)
            if (tool.get("type"), tool["name"]) == ("custom", "exec"):
                for name in _DECLARATION.findall(tool.get("description", "")):
                    yield Offer(name, {}, namespace, in_code=True)
        elif "function" in tool:
            raise Refusal("Missing required parameter: 'tools[0].name'.")


def output_limit(body: Json) -> Any:
    limit = body.get("max_output_tokens")
    if limit is not None and limit < SMALLEST_LIMIT:
        raise Refusal(f"max_output_tokens must be at least {SMALLEST_LIMIT}")
    return limit


def whole(turn: ScriptedTurn) -> Json:
    thought = turn.reasoning.text if turn.reasoning else ""
    counts = {
        "input_tokens": turn.tokens.input,
        "input_tokens_details": {
            "cached_tokens": turn.cache.read,
            "cache_write_tokens": turn.cache.write,
        },
        "output_tokens": turn.tokens.output,
        "output_tokens_details": {"reasoning_tokens": tokens_in(len(thought))},
        "total_tokens": turn.tokens.total,
    }
    response = _envelope(turn, "completed") | {"output": list(_items(turn))} | turn.usage(counts)
    if reason := turn.reply.stop_reason or ("max_output_tokens" if turn.cut_off else None):
        reason = "content_filter" if reason == "refusal" else reason
        response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    return response


def stream(turn: ScriptedTurn, body: Json) -> Iterator[str]:
    numbers = count()

    def event(kind: str, **fields: Any) -> str:
        return named_event(f"response.{kind}", sequence_number=next(numbers), **fields)

    response = whole(turn)
    yield event("created", response=_envelope(turn, "in_progress"))
    yield event("in_progress", response=_envelope(turn, "in_progress"))
    for index, item in enumerate(response["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            at["content_index"], part = 0, item["content"][0]
            yield event("output_item.added", output_index=index, item=item | {"content": []})
            yield event("content_part.added", **at, part=part | {"text": ""})
            for piece in pieces(turn.text):
                yield event("output_text.delta", **at, delta=piece)
            yield event("output_text.done", **at, text=turn.text)
            yield event("content_part.done", **at, part=part)
        elif item["type"] == "reasoning":
            yield event("output_item.added", output_index=index, item=item | {"summary": []})
        elif item["type"] == "custom_tool_call":
            yield event("output_item.added", output_index=index, item=item | {"input": ""})
            yield event("custom_tool_call_input.delta", **at, delta=item["input"])
        else:
            yield event("output_item.added", output_index=index, item=item | {"arguments": ""})
            for piece in pieces(item["arguments"]):
                yield event("function_call_arguments.delta", **at, delta=piece)
            yield event("function_call_arguments.done", **at, arguments=item["arguments"])
        yield event("output_item.done", output_index=index, item=item)
    if turn.reply.stream_error:
        error = stream_error_body("responses", turn.reply.stream_error)["error"]
        yield named_event("error", sequence_number=next(numbers), error=error)
        failure = {"code": error["code"], "message": error["message"]}
        response = _envelope(turn, "failed") | {"error": failure, "usage": None}
    yield event(response["status"], response=response)


def _is_by_model(item: Json) -> bool:
    return item.get("role") == "assistant" or item.get("type") in (*_CALL_TYPES, "reasoning")


def _assistant_turn(items: list[Json]) -> Message:
    text = "\n".join(text_of(item["content"]) for item in items if "role" in item)
    calls = tuple(
        past_call(item["call_id"], item["name"], item["arguments"])
        if item["type"] == "function_call"
        else Call(item["name"], item["input"], item["call_id"])
        for item in items
        if item.get("type") in _CALL_TYPES
    )
    reasoned = any(item.get("type") == "reasoning" for item in items)
    return Message("assistant", text, calls, reasoning=reasoned)


def _envelope(turn: ScriptedTurn, status: str) -> Json:
    identity = {"id": f"resp_{turn.id}", "object": "response", "created_at": 0}
    return identity | {"model": turn.model, "status": status, "output": []}


def _items(turn: ScriptedTurn) -> Iterator[Json]:
    if reasoning := turn.reasoning:
        yield {
            "type": "reasoning",
            "id": f"rs_{turn.id}",
            "summary": [{"type": "summary_text", "text": reasoning.text}],
            **({"encrypted_content": reasoning.signature} if reasoning.signature else {}),
        }
    suffix = REASONED_CALL if reasoning else ""
    if turn.text:
        yield {
            "type": "message",
            "id": f"msg_{turn.id}",
            "role": "assistant",
            "status": "completed",
            "content": [{"type": "output_text", "text": turn.text, "annotations": []}],
        }
    for call in turn.calls:
        yield {
            "type": "custom_tool_call" if call.custom else "function_call",
            "id": f"{'ctc' if call.custom else 'fc'}_{call.id}{suffix}",
            "call_id": call.id,
            "name": call.name,
            "input" if call.custom else "arguments": call.arguments,
            "status": "completed",
            **({"namespace": call.namespace} if call.namespace else {}),
        }
