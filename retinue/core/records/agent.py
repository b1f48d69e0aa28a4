"""What an agent CLI is asked to do, and what it is seen doing, whichever CLI it is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic import field_validator

from retinue.core.records.record import Record
from retinue.core.records.spend import Api, PricedModel, ReasoningEffort

RepoExtension = Literal["skills", "subagents"]


@dataclass(frozen=True, kw_only=True)
class McpLink:
    """An MCP server with its secrets filled in: a `command` to start, or a `url`."""

    command: tuple[str, ...] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    url: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, kw_only=True)
class AgentTask:
    """What an agent CLI is to do, and with which model. None leaves a setting to the CLI."""

    system_prompt: str
    task: str
    model: str
    mcp: Mapping[str, McpLink]  # host tools are the server named `retinue`
    seconds: int  # the sandbox's lifetime: no timeout of the CLI's own may be shorter
    provider: str = ""  # the model provider's name, such as `openrouter`
    api: Api | None = None
    reasoning_effort: ReasoningEffort | None = None
    temperature: float | None = None
    context_window: int | None = None  # tokens
    max_output: int | None = None  # tokens of one reply
    images: bool = False  # whether the model takes images
    reasoning: bool = False  # whether the model can reason
    from_repo: tuple[RepoExtension, ...] = ()  # what to load besides the repository's instructions

    @classmethod
    def for_model(cls, model: PricedModel, **fields: Any) -> Self:
        return cls(
            model=model.name,
            provider=model.provider,
            api=model.api,
            reasoning_effort=model.reasoning_effort,
            temperature=model.temperature,
            context_window=model.context_window,
            max_output=model.max_output,
            images=model.images,
            reasoning=model.reasoning,
            **fields,
        )


class AgentEvent(Record):
    """One line of an agent's transcript.

    `say` is its text, `call` and `result` are the two halves of a tool use, `error` is why it
    failed, and `note` is anything else. `end` means that it has finished well, and holds its reply.
    """

    kind: Literal["say", "call", "result", "note", "error", "end"]
    text: str
    tool: str | None = None

    @field_validator("text", "tool", mode="before")
    @classmethod
    def _encodable(cls, value: object) -> object:
        """JSON allows half a surrogate pair, which UTF-8 cannot hold."""
        return value.encode(errors="replace").decode() if isinstance(value, str) else value
