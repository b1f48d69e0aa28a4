"""The chat completions API: the agent loop's request, and the reply put together."""

import json
from collections import defaultdict
from typing import Any

from retinue.core.json_values import object_at
from retinue.core.payloads.model import Message
from retinue.core.records.spend import PricedModel
from retinue.models.call import ApiRequest
from retinue.models.families import family_of
from retinue.models.prompt import OWN_KEYS, ModelPrompt
from retinue.models.replies import Draft, DraftCall

_REASONING = ("reasoning_content", "reasoning")


def request(model: PricedModel, prompt: ModelPrompt) -> ApiRequest:
    messages = _messages(prompt)
    if _caches_on_request(model):
        messages = _with_cache_control(messages, prompt)
    body: dict[str, Any] = {
        "model": model.name,
        "messages": messages,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if prompt.tools:
        fields = {"name", "description", "parameters"}
        body["tools"] = [
            {"type": "function", "function": tool.model_dump(include=fields)}
            for tool in prompt.tools
        ]
    if model.reasoning_effort:
        body["reasoning_effort"] = model.reasoning_effort
    if model.temperature is not None:
        body["temperature"] = model.temperature
    return ApiRequest("chat", body, conversation=prompt.cache_key)


def _messages(prompt: ModelPrompt) -> list[Message]:
    """A tool result cannot hold images, so they follow the turn's results in a user message."""
    messages: list[Message] = []
    images: list[dict[str, Any]] = []
    for message in (*prompt.messages, None):
        if images and (message is None or message["role"] != "tool"):
            messages.append({"role": "user", "content": images})
            images = []
        if message is None:
            break
        messages.append({key: message[key] for key in message if key not in OWN_KEYS})
        if "parts" in message:
            messages[-1]["content"] = message["parts"]
        if urls := prompt.image_urls_in(message):
            images.append({"type": "text", "text": f"From tool call {message['tool_call_id']}:"})
            images += ({"type": "image_url", "image_url": {"url": url}} for url in urls)
    return messages


def _caches_on_request(model: PricedModel) -> bool:
    qwen = model.provider == "openrouter" and model.name.startswith("qwen/")
    return model.api is not None and (qwen or family_of(model.name).claude is not None)


def _with_cache_control(messages: list[Message], prompt: ModelPrompt) -> list[Message]:
    """Only a list of parts can be marked. All get that form, so that the prefix stays the same."""
    marked = prompt.cache_breakpoints([message["role"] for message in messages])
    result = []
    for index, message in enumerate(messages):
        if message["role"] != "assistant" and (content := message["content"]):
            parts = [{"type": "text", "text": content}] if isinstance(content, str) else content[:]
            if index in marked:
                parts[-1] = parts[-1] | {"cache_control": {"type": "ephemeral"}}
            message = message | {"content": parts}
        result.append(message)
    return result


class ReplyBuilder:
    """Takes a stream's chunks or a whole reply, whatever their shape."""

    def __init__(self) -> None:
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._details: list[tuple[dict[str, Any], defaultdict[str, list[str]]]] = []
        self._extra: dict[str, Any] = {}
        self._calls: list[DraftCall] = []
        self._by_index: dict[int | None, DraftCall] = {}

    def add(self, data: dict[str, Any]) -> None:
        match data:
            case {"choices": [dict(choice), *_]}:
                piece = object_at(choice, "delta") or object_at(choice, "message")
                for key, value in piece.items():
                    self._add_field(key, value, whole="delta" not in choice)

    def draft(self) -> Draft:
        texts = {key: "".join(pieces) for key, pieces in self._texts.items()}
        fields: dict[str, Any] = {key: texts[key] for key in _REASONING if key in texts}
        if self._details:
            fields["reasoning_details"] = [
                detail | {key: "".join(pieces) for key, pieces in parts.items()}
                for detail, parts in self._details
            ]
        if self._extra:
            fields["extra_content"] = self._extra
        text, chunks = texts.get("content") or texts.get("refusal", ""), []
        if thinking := texts.get("thinking"):  # Mistral's comes as a chunk of the content
            chunks.append({"type": "thinking", "thinking": [{"type": "text", "text": thinking}]})
            chunks += [{"type": "text", "text": text}] if text else []
        return Draft(text, self._calls, parts=chunks, fields=fields)

    def _add_field(self, key: str, value: Any, *, whole: bool) -> None:
        if key == "reasoning_content" and value == "":
            self._texts[key].append("")  # DeepSeek refuses the next call if this field is gone
        elif not value:
            return
        elif key in ("content", "refusal", *_REASONING):
            self._texts[key].append(_text(value))
            for chunk in value if isinstance(value, list) else ():
                if isinstance(chunk, dict) and chunk.get("thinking"):
                    self._texts["thinking"].append(_text(chunk["thinking"]))
        elif key == "tool_calls":
            for position, call in enumerate(value if isinstance(value, list) else [value]):
                self._add_call(call, apart=position > 0, whole=whole)
        elif key == "reasoning_details" and isinstance(value, list):
            for detail in value:
                self._add_detail(detail)
        elif key == "extra_content" and isinstance(value, dict):
            self._extra |= value

    def _add_call(self, piece: Any, *, apart: bool, whole: bool) -> None:
        piece = piece if isinstance(piece, dict) else {}
        function = object_at(piece, "function")
        index = piece.get("index") if isinstance(piece.get("index"), int) else None
        call_id, name = str(piece.get("id") or ""), str(function.get("name") or "")
        call = self._by_index.get(index)
        if index is None and self._calls:
            call = None if apart else self._calls[-1]
        if call is None or whole or _starts_another(call, call_id, name, function):
            call = self._by_index[index] = DraftCall()
            self._calls.append(call)
        call.id = call.id or call_id
        call.name = name if name == call.name else (call.name + name)[:4096]
        call.extra |= object_at(piece, "extra_content")
        if (arguments := function.get("arguments")) not in (None, ""):
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            call.arguments.append(text)

    def _add_detail(self, detail: Any) -> None:
        """Reasoning comes in slices, and a signature holds only for the whole."""
        if not isinstance(detail, dict):
            return
        last = self._details[-1][0] if self._details else None
        same = last is not None and all(last.get(k) == detail.get(k) for k in ("type", "index"))
        if not same or "data" in detail:
            self._details.append(({}, defaultdict(list)))
        fields, parts = self._details[-1]
        for key, value in detail.items():
            if key in ("text", "summary") and isinstance(value, str):
                parts[key].append(value)
            elif value or key not in fields:
                fields[key] = value


def _starts_another(call: DraftCall, call_id: str, name: str, function: dict[str, Any]) -> bool:
    """Some servers give every call the same index, or none, and some repeat names and ids."""
    if not (name and call.name):
        return False
    if call_id and call.id and call_id != call.id:
        return True
    closed = bool(call.arguments) and call.arguments[-1].rstrip().endswith("}")
    return closed and (name != call.name or str(function.get("arguments")).startswith("{"))


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return "".join(str(text) for text in texts if text is not None)
