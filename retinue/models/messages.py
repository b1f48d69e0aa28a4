"""Anthropic's Messages API: the agent loop's request, and the reply put together."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from retinue.core.json_values import object_at
from retinue.core.payloads.model import CACHE_SECONDS, Message
from retinue.core.records.spend import PricedModel, ReasoningEffort
from retinue.models.call import ApiRequest
from retinue.models.families import family_of
from retinue.models.prompt import ModelPrompt
from retinue.models.replies import Draft, DraftCall

Block = dict[str, Any]

VERSION_HEADER = {"anthropic-version": "2023-06-01"}

_THINKING_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384}
_DELTA_FIELDS = ("text", "thinking", "signature", "partial_json")


def request(model: PricedModel, prompt: ModelPrompt) -> ApiRequest:
    turns, cache_control = _turns(prompt), {"type": "ephemeral"}
    if (prompt.cache_seconds or 0) > CACHE_SECONDS and family_of(model.name).claude:
        cache_control["ttl"] = "1h"
    for index in prompt.cache_breakpoints([turn["role"] for turn in turns]):
        blocks = turns[index]["content"]
        blocks[-1] = blocks[-1] | {"cache_control": cache_control}
    body: dict[str, Any] = {"model": model.name, "stream": True}
    if "ttl" in cache_control and model.provider == "openrouter":
        # OpenRouter forgets a conversation's upstream after 10 idle minutes. Others stay fallbacks.
        body["provider"] = {"order": ["anthropic"]}
    if turns[0]["role"] == "system":
        body["system"] = turns.pop(0)["content"]
    body["messages"] = turns
    if prompt.tools:
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in prompt.tools
        ]
    if model.temperature is not None:
        body["temperature"] = model.temperature
    body |= thinking_settings(model.name, model.reasoning_effort)
    return ApiRequest("messages", body, VERSION_HEADER, conversation=prompt.cache_key)


def thinking_settings(name: str, effort: ReasoningEffort | None) -> dict[str, Any]:
    """The request fields that give the model `name` this reasoning effort."""
    version = family_of(name).claude or (0, 0)
    if effort is None or (effort == "none" and version < (5, 0)):
        return {}
    if version < (4, 6):
        budget = _THINKING_BUDGETS.get(effort, 24_576)
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}
    if effort in ("none", "minimal"):  # most of Claude 5 cannot turn thinking off
        effort = "low"
    elif effort == "xhigh" and version < (4, 7):
        effort = "max"
    return {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}}


def _turns(prompt: ModelPrompt) -> list[dict[str, Any]]:
    """Tool results and the user's messages between two replies make one turn."""
    turns: list[dict[str, Any]] = []
    foreign_ids: set[str] = set()  # of calls that another API made
    for message in prompt.messages:
        role = "user" if message["role"] == "tool" else message["role"]
        if "parts" not in message:
            foreign_ids.update(call["id"] for call in message.get("tool_calls", ()))
        if not (blocks := list(_blocks(message, prompt, foreign_ids))):
            continue
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    return turns


def _blocks(message: Message, prompt: ModelPrompt, foreign_ids: set[str]) -> Iterator[Block]:
    def valid(call_id: str) -> str:
        return re.sub(r"[^A-Za-z0-9_-]", "_", call_id) if call_id in foreign_ids else call_id

    content = message["content"] or ""
    text = [{"type": "text", "text": content}] if content.strip() else []  # blank text is refused
    if "parts" in message:
        yield from message["parts"]
    elif message["role"] == "tool":
        images = [
            {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}
            for kind, data in prompt.images_in(message)
        ]
        yield {
            "type": "tool_result",
            "tool_use_id": valid(message["tool_call_id"]),
            "content": [*text, *images] if images else content,
        } | ({"is_error": True} if message.get("is_error") else {})
    else:
        yield from text
        for call in message.get("tool_calls", ()):
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            yield {"type": "tool_use", "id": valid(call["id"]), "name": name, "input": arguments}


class ReplyBuilder:
    """Takes a stream's content blocks and their deltas, or a whole reply."""

    def __init__(self) -> None:
        self._blocks: dict[str, Block] = {}  # by index
        self._deltas: defaultdict[tuple[str, str], list[str]] = defaultdict(list)

    def add(self, data: dict[str, Any]) -> None:
        index = str(data.get("index"))
        match data:
            case {"type": "content_block_start", "content_block": dict(block)}:
                self._blocks[index] = block
            case {"type": "content_block_delta"}:
                for name, piece in object_at(data, "delta").items():
                    if name in _DELTA_FIELDS and isinstance(piece, str):
                        self._deltas[index, name].append(piece)
            case {"content": list(blocks)}:
                self._blocks = {str(i): b for i, b in enumerate(blocks) if isinstance(b, dict)}

    def draft(self) -> Draft:
        parts, calls, texts = [], [], []
        for index, start in self._blocks.items():
            streamed = {name: "".join(self._deltas[index, name]) for name in _DELTA_FIELDS}
            arguments = streamed.pop("partial_json")
            block = start | {k: f"{start.get(k) or ''}{v}" for k, v in streamed.items() if v}
            if block.get("type") == "tool_use":
                whole = json.dumps(block["input"]) if block.get("input") else ""
                call_id, name = str(block.get("id") or ""), str(block.get("name") or "")
                calls.append(DraftCall(call_id, name, [arguments or whole], part=block))
            elif block.get("type") == "text":
                texts.append(str(block.get("text") or ""))
                if not texts[-1].strip():
                    continue
            parts.append(block)
        return Draft("".join(texts), calls, parts=parts)
