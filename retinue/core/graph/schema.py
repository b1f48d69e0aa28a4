"""The graph file's JSON Schema, for editors."""

from typing import Any

from retinue.core.graph.casing import CAMEL
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.models.param import Param

_REFERENCE = {"type": "string", "pattern": r"^\$\{params\.[^{}]+\}$"}


def graph_schema() -> dict[str, Any]:
    """The schema of a graph, in camelCase and snake_case. Only `parse_graph` checks the rules."""
    schema = Graph.model_json_schema()
    schema["properties"]["$schema"] = {"type": "string"}
    schema["$defs"]["Param"] = Param.model_json_schema()
    param = {"anyOf": [{"$ref": "#/$defs/Param"}, {"type": "null"}]}
    schema["properties"]["params"] = {"type": "object", "additionalProperties": param}
    for part in (schema, *schema["$defs"].values()):
        _allow_references(part)
        _add_snake_case(part)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _allow_references(part: dict[str, Any]) -> None:
    """`${params.NAME}` may stand for a number, a boolean or one of a set of words."""
    for key, field in part.get("properties", {}).items():
        kinds = field.get("anyOf", [field])
        if any(k.get("type") in ("integer", "number", "boolean") or "enum" in k for k in kinds):
            notes = {name: field.pop(name) for name in ("description", "default") if name in field}
            part["properties"][key] = {**notes, "anyOf": [field, _REFERENCE]}


def _add_snake_case(part: dict[str, Any]) -> None:
    for key, field in list(part.get("properties", {}).items()):
        field.pop("title", None)
        others = [name for name, camel in CAMEL.items() if camel == key]
        part["properties"] |= dict.fromkeys(others, field)
        if others and key in part.get("required", ()):
            part["required"].remove(key)
            either = [{"required": [name]} for name in (key, *others)]
            part.setdefault("allOf", []).append({"oneOf": either})
