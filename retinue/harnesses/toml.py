"""Writing a CLI's settings as TOML."""

from collections.abc import Mapping
from typing import Any

import tomli_w


def toml_document(settings: Mapping[str, Any]) -> bytes:
    """Keys whose value is None are left out."""
    return tomli_w.dumps(_without_none(settings)).encode()


def _without_none(table: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _without_none(value) if isinstance(value, Mapping) else value
        for key, value in table.items()
        if value is not None
    }
