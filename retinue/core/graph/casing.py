"""The two spellings of a graph's keys: camelCase, which is ours, and snake_case."""

from collections.abc import Iterator, Mapping
from typing import Any

from retinue.core.graph.models import graph  # noqa: F401 - it imports every model
from retinue.core.graph.models.part import Part

# Under these keys the names are the user's own, and any key of ours is a single word.
VERBATIM = frozenset({"env", "tools", "jsonSchema", "mcp", "prompts", "output", "params", "task"})


def parts(base: type[Part] = Part) -> Iterator[type[Part]]:
    """Every model of the graph file."""
    for subclass in base.__subclasses__():
        yield subclass
        yield from parts(subclass)


CAMEL: dict[str, str] = {
    name: field.alias
    for part in parts()
    for name, field in part.model_fields.items()
    if field.alias and field.alias != name
} | {"input_per_m_tok": "inputPerMTok", "output_per_m_tok": "outputPerMTok"}


def camel_keyed(source: Mapping[Any, Any] | Part) -> dict[Any, Any]:
    """A shallow copy in camelCase. A second spelling of one key stays, to be refused later."""
    if isinstance(source, Part):
        source = {name: value for name, value in source if value or name in source.model_fields_set}
    copy: dict[Any, Any] = {}
    for key, value in source.items():
        camel = CAMEL.get(key, key)
        copy[key if camel in source or camel in copy else camel] = value
    return copy
