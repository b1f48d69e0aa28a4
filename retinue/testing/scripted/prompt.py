"""A request as the sequence of blocks that a provider counts, caches and binds reasoning to."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from retinue.core.records.spend import tokens_in
from retinue.testing.scripted.dialect import Json
from retinue.testing.scripted.exchange import IMAGE_TYPES, Request

IMAGE_TOKENS = 1600
THINKING_TYPES = ("thinking", "redacted_thinking")


@dataclass(frozen=True)
class Block:
    """A tool, or one part of the system prompt or of a message."""

    role: str  # "tools", "system" for the top-level prompt, or the message's role
    in_messages: bool
    content: Json  # without `cache_control`
    cache_control: Json | None
    digest: bytes
    tokens: int


def blocks_of(request: Request) -> list[Block]:
    return [_block(*part) for part in _parts(request.body)]


def _parts(body: Json) -> Iterator[tuple[str, bool, Json]]:
    for tool in body.get("tools") or ():
        yield "tools", False, tool
    for part in _as_list(body.get("system") or body.get("instructions")):
        yield "system", False, part
    messages = body.get("messages") or body["input"]
    for message in [{"content": messages}] if isinstance(messages, str) else messages:
        role = message.get("role", "")
        for part in _as_list(message.get("content")):
            yield role, True, part
        if rest := {k: v for k, v in message.items() if k not in ("role", "content")}:
            yield role, True, rest


def _as_list(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _block(role: str, in_messages: bool, part: Json) -> Block:
    content = {key: value for key, value in part.items() if key != "cache_control"}
    text = _encoded([role, content])
    inner = content.get("content") or content.get("output")
    images = [
        each
        for each in (content, *(inner if isinstance(inner, list) else ()))
        if each.get("type") in IMAGE_TYPES
    ]
    size = len(text) - sum(len(_encoded(image)) for image in images)
    tokens = tokens_in(size) + IMAGE_TOKENS * len(images)
    digest = hashlib.sha256(text).digest()
    return Block(role, in_messages, content, part.get("cache_control"), digest, tokens)


def _encoded(value: object) -> bytes:
    text = json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="replace")
