"""The kinds of single value that a graph holds. None is coerced from another kind.

A validator's message follows the value's path in a sentence.
"""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, StrictStr

from retinue.core.graph.errors import quoted

LONGEST_NAME = 128
HANDLE = r"[A-Za-z0-9_.-]{1,64}(/[A-Za-z0-9_.-]{1,64}){0,7}/v(0|[1-9][0-9]{0,8})"

_TEN_YEARS = 10 * 365 * 86_400


class HandleParts(BaseModel, extra="forbid", defer_build=True):
    surface: str
    version: int


def as_handle(value: object) -> object:
    match value:
        case {"surface": str(surface), "version": int(version), **rest} if not rest:
            return f"{surface}/v{version}"
    return value


def is_remote(repo: str) -> bool:
    """Whether git reads `repo` as a URL or an scp-style address, rather than as a path."""
    return ":" in repo.partition("/")[0]


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _scalar(value: object) -> object:
    if not isinstance(value, str | int | float | None):
        raise ValueError("must be text, a number, true, false or null")
    return value


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("is blank; give it a value")
    return text


def _one_line(text: str) -> str:
    if not text.isprintable() or text != text.strip():
        raise ValueError("must be one line of printable text, with no space at either end")
    return text


def _no_option(text: str) -> str:
    if text.startswith("-"):
        raise ValueError('starts with "-", so it would be read as an option; remove the dash')
    return text


def _matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(rule.format(quoted(text)))
        return text

    return AfterValidator(check)


Text = StrictStr
Filled = Annotated[Text, Field(min_length=1), AfterValidator(_filled)]
_LINE = AfterValidator(_filled), AfterValidator(_one_line)
NodeId = Annotated[Text, Field(min_length=1, max_length=64), *_LINE]
Name = Annotated[Text, Field(min_length=1, max_length=LONGEST_NAME), *_LINE]
Address = Annotated[Text, Field(min_length=1, max_length=4096), *_LINE, AfterValidator(_no_option)]
Commands = Annotated[
    tuple[Filled, ...], BeforeValidator(_as_list, json_schema_input_type=str | list[str])
]

ToolName = Annotated[
    Text, _matching(r"[A-Za-z0-9_-]{1,48}", 'is a bad name; use 1 to 48 of A-Z a-z 0-9 "_" "-"')
]
EnvName = Annotated[
    Text,
    _matching(
        r"[A-Za-z_][A-Za-z0-9_]*",
        'must be the name of a variable: A-Z a-z 0-9 "_", with no digit first',
    ),
]
HeaderName = Annotated[
    Text, _matching(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", "is not a name that an HTTP header may have")
]
Handle = Annotated[
    Text, _matching(HANDLE, 'is not a prompt handle: write {} like "team/review/v1"')
]
Directive = Annotated[Handle, BeforeValidator(as_handle, json_schema_input_type=str | HandleParts)]
Pointer = Annotated[
    Text,
    Field(max_length=1000),
    _matching(
        r"(/([^~/]|~[01])*)*", 'is {}, which is not a JSON Pointer; write it like "/approve"'
    ),
]
Scalar = Annotated[Any, BeforeValidator(_scalar, json_schema_input_type=str | float | bool | None)]

# Each ceiling keeps a value exact in any client's JSON, and in range as bytes or as a timer.
_WHOLE = BeforeValidator(_whole)
Count = Annotated[int, Field(strict=True, gt=0, le=2**31 - 1), _WHOLE]
ItemCount = Annotated[int, Field(strict=True, gt=0, le=1000), _WHOLE]
TokenCount = Annotated[int, Field(strict=True, gt=0, le=2**53 - 1), _WHOLE]
Seconds = Annotated[int, Field(strict=True, gt=0, le=_TEN_YEARS), _WHOLE]
Milliseconds = Annotated[int, Field(strict=True, gt=0, le=_TEN_YEARS * 1000), _WHOLE]
Amount = Annotated[float, Field(strict=True, gt=0, le=10**9)]
Rate = Annotated[float, Field(strict=True, ge=0, le=10**9)]
