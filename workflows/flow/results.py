"""A node's result: reading it from a reply, and testing it against a `when`."""

import json
import re
from collections.abc import Mapping
from typing import Any

from retinue.core.graph.models.routing import Equals, Exists, In
from retinue.core.records.text import unfenced

MISSING: Any = object()

_MAX_DEPTH = 64
_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def result_of(reply: str) -> Any:
    """The reply's value if it is JSON, bare or in one code fence. Otherwise the reply itself."""
    try:
        value = json.loads(unfenced(reply))
        to_json(value).encode()  # refuses NaN, infinity and half of a surrogate pair
    except (ValueError, RecursionError):
        return reply
    return reply if _too_deep(value) else value


def _too_deep(value: Any) -> bool:
    """Python's own limit depends on the caller's stack, so it could differ in a replay."""
    level = [value]
    for _ in range(_MAX_DEPTH):
        containers = (each for each in level if isinstance(each, list | dict))
        level = [
            x for each in containers for x in (each.values() if isinstance(each, dict) else each)
        ]
    return bool(level)


def select(value: Any, pointer: str) -> Any:
    """The value at a JSON Pointer (RFC 6901), or `MISSING`."""
    for token in pointer.split("/")[1:]:
        key = token.replace("~1", "/").replace("~0", "~")
        if isinstance(value, Mapping) and key in value:
            value = value[key]
        elif isinstance(value, list) and _INDEX.fullmatch(key) and int(key) < len(value):
            value = value[int(key)]
        else:
            return MISSING
    return value


def matches(condition: Equals | In | Exists, reply: str) -> bool:
    value = select(result_of(reply), condition.pointer)
    if isinstance(condition, Exists):
        return (value is not MISSING) == condition.exists
    wanted = (condition.equals,) if isinstance(condition, Equals) else condition.in_
    # As in JSON, and unlike in Python, true is not 1.
    return any(
        value == each and isinstance(value, bool) == isinstance(each, bool) for each in wanted
    )
