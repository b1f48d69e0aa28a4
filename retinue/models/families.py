"""What a model's name tells about it: its own API, its limits and the settings that it takes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from retinue.core.records.spend import Api, ReasoningEffort

_CLAUDE = re.compile(r"claude-(?:[a-z]+-)?(\d)(?:[-.](\d)(?!\d))?")
_GPT = re.compile(r"gpt-(\d)(?:\.(\d+))?(?!\d)")
_OTHERS_WITH_IMAGES = re.compile(r"gemini|grok-[4-9]|pixtral|llava|vision|[-\d]vl\b")
_OTHERS_THAT_REASON = re.compile(r"gemini-(2\.5|[3-9])|gpt-oss|deepseek-(r|v[4-9])|thinking")


@dataclass(frozen=True, kw_only=True)
class Family:
    """The facts about one model. The defaults describe a model that Retinue does not know."""

    api: Api = "chat"
    claude: tuple[int, int] | None = None  # the version, if it is a Claude model
    needs_responses: bool = False  # OpenAI refuses its tool calls on chat completions
    max_output: int | None = None
    images: bool = False
    reasoning: bool = False
    # The efforts that it refuses, each with the nearest that it takes.
    refused_efforts: Mapping[ReasoningEffort, ReasoningEffort] = field(default_factory=dict)

    def effort_for(self, asked: ReasoningEffort | None) -> ReasoningEffort | None:
        return asked and self.refused_efforts.get(asked, asked)


def family_of(name: str) -> Family:
    """`name` may have a router's prefix, as in `anthropic/claude-sonnet-5.5`."""
    bare = name.lower().rpartition("/")[2]
    if found := _CLAUDE.search(bare):
        return _claude(_version(found))
    if (found := _GPT.match(bare)) and (version := _version(found)) >= (5, 0):
        return Family(
            api="responses",
            needs_responses=version >= (5, 4),
            max_output=16_384 if "chat" in bare else 128_000,
            images=True,
            reasoning=True,
            refused_efforts=_refused_by_gpt(version, bare),
        )
    if re.match(r"o[134](-|$)|codex-", bare):
        images = not bare.startswith(("o1-mini", "o3-mini"))
        return Family(api="responses", max_output=100_000, images=images, reasoning=True)
    if bare.startswith(("gpt-4o", "gpt-4.1")):
        return Family(max_output=16_384, images=True)
    return Family(
        images=bool(_OTHERS_WITH_IMAGES.search(bare)),
        reasoning=bool(_OTHERS_THAT_REASON.search(bare)),
    )


def _refused_by_gpt(version: tuple[int, int], name: str) -> dict[ReasoningEffort, ReasoningEffort]:
    refused: dict[ReasoningEffort, ReasoningEffort] = {}
    if version == (5, 0) or "astra" in name or ("sol" in name and version >= (6, 1)):
        refused["none"] = "low"
    if version >= (5, 1):
        refused["minimal"] = "low"
    if version < (5, 2):
        refused |= {"xhigh": "high", "max": "high"}
    elif version < (6, 0):
        refused["max"] = "xhigh"
    return refused


def _claude(version: tuple[int, int]) -> Family:
    limits = {(4, 6): 128_000, (4, 5): 64_000, (3, 7): 32_000, (3, 5): 8192, (0, 0): 4096}
    return Family(
        api="messages",
        claude=version,
        max_output=next(limit for since, limit in limits.items() if version >= since),
        images=True,
        reasoning=version >= (3, 7),
    )


def _version(found: re.Match[str]) -> tuple[int, int]:
    return int(found[1]), int(found[2] or 0)
