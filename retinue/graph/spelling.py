"""The two spellings of a graph's keys: camelCase, which is ours, and snake_case."""

from collections.abc import Mapping
from typing import Any

from retinue.graph import shape

# Under these keys the names are the user's own, and any key of ours is a single word.
VERBATIM = frozenset({"env", "tools", "jsonSchema", "mcp", "prompts"})

CAMEL: dict[str, str] = {
    name: field.alias
    for part in vars(shape).values()
    if isinstance(part, type) and issubclass(part, shape.Part)
    for name, field in part.model_fields.items()
    if field.alias and field.alias != name
} | {"input_per_m_tok": "inputPerMTok", "output_per_m_tok": "outputPerMTok"}


def camel_keyed(source: Mapping[Any, Any] | shape.Part) -> dict[Any, Any]:
    """A shallow copy in camelCase. A second spelling of one key stays, to be refused later."""
    if isinstance(source, shape.Part):
        source = {name: value for name, value in source if value or name in source.model_fields_set}
    copy: dict[Any, Any] = {}
    for key, value in source.items():
        camel = CAMEL.get(key, key)
        copy[key if camel in source or camel in copy else camel] = value
    return copy
