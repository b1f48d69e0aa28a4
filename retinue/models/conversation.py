"""The built-in loop's conversation as a value, and the pages in which it is stored."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from retinue.core.payloads.ending_tools import ENDING_TOOLS, PASSED_ON
from retinue.core.payloads.model import Message
from retinue.core.payloads.tools import ToolSchema
from retinue.core.records.record import BlobRef, Record
from retinue.core.records.spend import IMAGE_TOKENS, Api, PricedModel, tokens_in
from retinue.models.families import family_of

_PORTABLE_KEYS = ("role", "content", "tool_calls", "tool_call_id", "images", "is_error", "kind")
_THINKING_BLOCKS = ("thinking", "redacted_thinking")
_NO_RESULT = "The result of this call was not recorded. It may or may not have run."


class Header(Record):
    """What holds for a whole chain of pages."""

    provider: str
    model: str
    api: Api
    tools: tuple[ToolSchema, ...]


class ConversationPage(Record):
    """One blob of a chain. The first page has the header, and each later one adds messages."""

    before: BlobRef | None = None
    header: Header | None = None
    messages: tuple[Message, ...]


@dataclass(frozen=True)
class Conversation:
    """`prompt.py` describes the messages. The first `saved` of them are in `last_page`'s chain."""

    header: Header
    messages: tuple[Message, ...] = ()
    last_page: BlobRef | None = None
    saved: int = 0

    def appended(self, messages: Iterable[Message]) -> Self:
        return replace(self, messages=(*self.messages, *messages))

    def rewritten(self, messages: Iterable[Message]) -> Self:
        """The conversation with other messages. It starts a new chain.

        From version 5, Claude refuses a thinking block if anything before it has changed.
        """
        if (family_of(self.header.model).claude or (0, 0)) >= (5, 0):
            messages = map(_without_thinking, messages)
        return replace(self, messages=tuple(messages), last_page=None, saved=0)

    def resumed(self, header: Header, system: Message, *, takes_images: bool) -> "Conversation":
        """Ready for a new task. The agent may have another model, prompt or set of tools."""
        earlier = self.messages[1:]
        if (header.provider, header.model, header.api) != (
            self.header.provider,
            self.header.model,
            self.header.api,
        ):
            earlier = tuple(map(_portable, earlier))
            earlier = earlier if takes_images else tuple(map(without_images, earlier))
        resumed = self
        if (header, system) != (self.header, self.messages[0]):
            resumed = Conversation(header).rewritten((system, *earlier))
        return resumed.appended(_missing_results(self.messages))

    def next_page(self) -> ConversationPage:
        return ConversationPage(
            before=self.last_page,
            header=None if self.last_page else self.header,
            messages=self.messages[self.saved :],
        )

    def estimated_tokens(self) -> int:
        tools = sum(len(tool.model_dump_json()) for tool in self.header.tools)
        return tokens_in(tools) + sum(map(estimated_tokens, self.messages))


def header_for(model: PricedModel, tools: tuple[ToolSchema, ...]) -> Header:
    return Header(provider=model.provider, model=model.name, api=model.api or "chat", tools=tools)


def estimated_tokens(message: Message) -> int:
    size = len(json.dumps(message.get("parts") or message, ensure_ascii=False).encode())
    return tokens_in(size) + IMAGE_TOKENS * len(message.get("images", ()))


def images_in(messages: Iterable[Message]) -> Iterator[BlobRef]:
    for message in messages:
        for image in message.get("images", ()):
            yield BlobRef.model_validate(image["data"])


def without_images(message: Message, why: str = "this model does not take images") -> Message:
    if not message.get("images"):
        return message
    rest = {key: value for key, value in message.items() if key != "images"}
    return rest | {"content": f"{message['content']}\n[An image is not shown: {why}.]"}


def _missing_results(messages: Sequence[Message]) -> Iterator[Message]:
    """An agent that is stopped while its tools run leaves a reply with no results after it."""
    for call in messages[-1].get("tool_calls", ()):
        ended = call["function"]["name"] in ENDING_TOOLS
        result = {"content": PASSED_ON} if ended else {"content": _NO_RESULT, "is_error": True}
        yield {"role": "tool", "tool_call_id": call["id"], **result}


def _portable(message: Message) -> Message:
    """Without what only the model that wrote it can read."""
    return {key: message[key] for key in _PORTABLE_KEYS if key in message}


def _without_thinking(message: Message) -> Message:
    if "parts" not in message:
        return _portable(message)
    parts = [part for part in message["parts"] if part.get("type") not in _THINKING_BLOCKS]
    return message | {"parts": parts}
