"""Reading JSON data that may have any shape: a server's reply, an agent's event, a user's file."""

import json
from collections.abc import Mapping
from typing import Any


def json_object(data: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def object_at(parent: Mapping[str, Any], key: str) -> dict[str, Any]:
    """`parent[key]` if it is a JSON object, and otherwise an empty one."""
    value = parent.get(key)
    return value if isinstance(value, dict) else {}


def at(value: Any, *path: str) -> Any:
    """What lies under these keys, or None."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def items(value: Any) -> list[Any]:
    """A list, or an empty one in place of any other value."""
    return value if isinstance(value, list) else []


def text(value: Any) -> str:
    """Any JSON value as text that UTF-8 can hold: JSON allows half a surrogate pair."""
    if value is None:
        return ""
    try:
        shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except RecursionError:
        return "(nested too deeply to show)"
    return shown.encode(errors="replace").decode()
