"""OpenAI's Responses API: the agent loop's request, and the reply put together."""

import json
from collections.abc import Iterator
from typing import Any

from retinue.core.json_values import object_at
from retinue.core.payloads.model import Message
from retinue.core.records.spend import PricedModel
from retinue.models.call import ApiRequest
from retinue.models.prompt import ModelPrompt
from retinue.models.replies import Draft, DraftCall

Item = dict[str, Any]


def request(model: PricedModel, prompt: ModelPrompt) -> ApiRequest:
    body: dict[str, Any] = {
        "model": model.name,
        # The system prompt is an item too: some models put `instructions` outside the cached part.
        "input": [item for message in prompt.messages for item in _items(message, prompt)],
        "stream": True,
        "store": False,
        "prompt_cache_key": prompt.cache_key,
    }
    if not model.name.rpartition("/")[2].startswith("gpt-4"):  # these refuse it
        body["include"] = ["reasoning.encrypted_content"]
    if prompt.tools:
        fields = {"name", "description", "parameters"}
        # In strict mode, which is the default, every parameter becomes a required one.
        body["tools"] = [
            {"type": "function", **tool.model_dump(include=fields), "strict": False}
            for tool in prompt.tools
        ]
    if model.reasoning_effort:
        body["reasoning"] = {"effort": model.reasoning_effort}
    if model.temperature is not None:
        body["temperature"] = model.temperature
    return ApiRequest("responses", body, conversation=prompt.cache_key)


def _items(message: Message, prompt: ModelPrompt) -> Iterator[Item]:
    content = message["content"]
    if "parts" in message:
        yield from message["parts"]
    elif message["role"] == "tool":
        images = [
            {"type": "input_image", "image_url": url, "detail": "auto"}
            for url in prompt.image_urls_in(message)
        ]
        output = [{"type": "input_text", "text": content}, *images] if images else content
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": output}
    else:
        if content is not None:
            yield {"type": "message", "role": message["role"], "content": content}
        for call in message.get("tool_calls", ()):
            yield {"type": "function_call", "call_id": call["id"], **call["function"]}


class ReplyBuilder:
    """Takes whole output items. The deltas before each one only repeat its content."""

    def __init__(self) -> None:
        self._streamed: list[tuple[int, Item]] = []
        self._final: list[Item] = []

    def add(self, data: dict[str, Any]) -> None:
        if data.get("type") == "response.output_item.done":
            index = data.get("output_index")
            position = index if isinstance(index, int) else len(self._streamed)
            self._streamed.append((position, object_at(data, "item")))
        elif data.get("type") in (None, "response.completed", "response.incomplete"):
            self._final = _objects((object_at(data, "response") or data).get("output"))

    def draft(self) -> Draft:
        items = self._final or [item for _, item in sorted(self._streamed, key=lambda at: at[0])]
        while items and items[-1].get("type") == "reasoning":  # the API refuses one at the end
            items = items[:-1]
        said = [item for item in items if item.get("type") == "message"]
        answers = [item for item in said if item.get("phase") != "commentary"]
        calls = [_call(item) for item in items if item.get("type") == "function_call"]
        text = "\n\n".join(_text(item) for item in answers or said)
        return Draft(text, calls, parts=items, interim=bool(said) and not answers)


def _call(item: Item) -> DraftCall:
    arguments = item.get("arguments") or ""
    return DraftCall(
        id=str(item.get("call_id") or ""),
        name=str(item.get("name") or ""),
        arguments=[arguments if isinstance(arguments, str) else json.dumps(arguments)],
        part=item,
    )


def _text(item: Item) -> str:
    parts = _objects(item.get("content"))
    return "".join(str(part.get("text") or part.get("refusal") or "") for part in parts)


def _objects(value: Any) -> list[Item]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
