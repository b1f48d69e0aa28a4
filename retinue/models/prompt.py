"""What the agent loop sends to a model, in a form that suits every API.

Messages have the shape of the chat completions API, with these further keys:

    parts      of an assistant message: the reply's items or blocks, as the provider sent them
    images     of a tool result: a list of `Image`, as JSON
    is_error   of a tool result
    kind       of a user message: "task", or "team" for a lead's list of workers
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from retinue.core.payloads.model import CACHE_SECONDS, Message
from retinue.core.payloads.tools import ToolSchema

OWN_KEYS = ("parts", "images", "is_error", "kind")


@dataclass(frozen=True)
class ModelPrompt:
    """The messages, tools and images of one model request, in no particular API's format."""

    messages: Sequence[Message]
    tools: Sequence[ToolSchema] = ()
    images: Mapping[str, str] = field(default_factory=dict)  # in base64, by digest
    # How long the provider should cache the prompt. None: it will not be sent again.
    cache_seconds: int | None = CACHE_SECONDS

    def images_in(self, message: Message) -> Iterator[tuple[str, str]]:
        """The media type and base64 data of each image."""
        for image in message.get("images", ()):
            yield image["mediaType"], self.images[image["data"]["digest"]]

    def image_urls_in(self, message: Message) -> list[str]:
        return [f"data:{kind};base64,{data}" for kind, data in self.images_in(message)]

    @property
    def cache_key(self) -> str:
        """The same at every turn of one conversation, so that OpenAI routes it to one cache."""
        start = json.dumps([message["content"] for message in self.messages[:2]])
        return hashlib.sha256(start.encode()).hexdigest()[:32]

    def cache_breakpoints(self, roles: Sequence[str]) -> set[int]:
        """Which messages to mark with `cache_control`, given the roles of all.

        The last mark writes the cache. The one before the last reply reads the previous turn's
        entry, which Anthropic would not find from over 20 blocks away. The system prompt is
        shared with other workers.
        """
        if not self.cache_seconds:
            return set()
        replies = [index for index, role in enumerate(roles) if role == "assistant"]
        system = [0] if roles[0] == "system" else []
        return {*system, *(index - 1 for index in replies[-1:]), len(roles) - 1}
