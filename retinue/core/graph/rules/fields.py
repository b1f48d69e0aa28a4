"""Turn pydantic's validation errors into messages for the graph's author."""

from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import Tag, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from retinue.core.graph.casing import CAMEL
from retinue.core.graph.errors import JsonPath, Problem, listed, nearest, problem_at, quoted
from retinue.core.graph.models.budget import Budget, Limits
from retinue.core.graph.models.check import CHECK_KINDS, Check
from retinue.core.graph.models.graph import CommandNode, Deliverable, Graph, Node, Subgraph
from retinue.core.graph.models.model import Model
from retinue.core.graph.models.part import Part
from retinue.core.graph.models.profile import McpServer, Profile
from retinue.core.graph.models.routing import Match
from retinue.core.graph.models.sandbox import EgressPolicy
from retinue.core.graph.rules.cursor import Cursor
from retinue.core.graph.rules.walk import all_edges

_FOREIGN = "is not supported by Retinue; remove it"
_FOREIGN_KEYS: dict[type[Part], str] = {
    Graph: "triggerBindings",
    Profile: "version tags permissions connections subagents resources hooks modes "
    "confidential metadata extensions seats",
    Model: "small maxVisibleOutputTokens maxReasoningTokens maxTotalOutputTokens metadata",
    McpServer: "cwd",
    Deliverable: "checkState feedback sealed when",
    Budget: "resources",
    Limits: "resources",
    EgressPolicy: "includeImplicitDomains",
}
_FIXES = {
    (Node, "command"): "a node has a profile or a command, so keep one",
    (CommandNode, "output"): "a command's result is always {exitCode, output}, so remove it",
    (Subgraph, "gates"): "a map's graph cannot wait for a person, so put the gate after the join",
    (Deliverable, "checkRef"): "write check: {ref: NAME}",
    (Deliverable, "command"): "write check: {command: COMMAND}",
    (Model, "apiKey"): "the host holds each provider's key, so remove it",
    (Model, "baseUrl"): "the host holds each provider's address, so remove it",
}
_EDGE_KINDS = ("delegates", "routes", "maps")
_WANTED = {
    "string_type": "text",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "tuple_type": "a list",
    "dict_type": "a mapping",
    "model_type": "a mapping",
}
_BOUNDS = {"greater_than": "above", "greater_than_equal": "at least", "less_than_equal": "at most"}


def field_problems(error: ValidationError, graph: Cursor) -> Iterator[Problem]:
    # An edge of an unknown kind has no known keys, so only its kind is reported.
    unknown = [e for e in all_edges(graph) if e.at("kind").text not in ("", *_EDGE_KINDS)]
    for kind in (edge.at("kind") for edge in unknown):
        if kind.text == "analyzes":
            yield kind.problem(
                f'is "analyzes", which {_FOREIGN}; make the analyst a readOnly node in a flow'
            )
        else:
            yield kind.problem(f"is {quoted(kind.text)}; it must be one of {listed(_EDGE_KINDS)}")
    for details in error.errors(include_url=False):
        of_a_name = details["type"] == "value_error" and details["loc"][-1] == "[key]"
        steps, part = _locate(details["loc"][:-1] if of_a_name else details["loc"])
        if any(steps[: len(edge.steps)] == edge.steps for edge in unknown):
            continue
        if details["type"] == "extra_forbidden":
            yield problem_at(steps, _unknown_key(str(steps[-1]), part))
        else:
            yield problem_at(steps, _explain(details))


def _locate(loc: JsonPath) -> tuple[JsonPath, type[Part]]:
    """The path without the segments that pydantic adds, and the last model on it."""
    steps: list[str | int] = []
    kind: Any = Graph
    part: type[Part] = Graph
    for step in loc:
        if get_origin(kind) in (Union, UnionType):
            kind = _bare(next(arg for arg in get_args(kind) if Tag(str(step)) in get_args(arg)))
            continue
        steps.append(step)
        if get_origin(kind) in (tuple, dict):
            kind = _bare(get_args(kind)[get_origin(kind) is dict])
        else:
            part, kind = kind, _bare(_keys(kind).get(str(step)))
    return tuple(steps), part


def _bare(kind: Any) -> Any:
    """`kind` without `Annotated` and `| None`."""
    if get_origin(kind) is Annotated or NoneType in get_args(kind):
        return _bare(get_args(kind)[0])
    return kind


def _keys(part: type[Part]) -> dict[str, Any]:
    part.model_rebuild()  # a map and its graph refer to each other
    return {field.alias or name: field.annotation for name, field in part.model_fields.items()}


def _unknown_key(key: str, part: type[Part]) -> str:
    keys = _keys(part)
    camel = CAMEL.get(key) or to_camel(key)
    if CAMEL.get(key) in keys:
        return f"is a duplicate of {quoted(camel)}; keep one spelling"
    if camel in _FOREIGN_KEYS.get(part, "").split():
        return f"{_FOREIGN}; remove it"
    if fix := _FIXES.get((part, camel)):
        return f"is not a known key; {fix}"
    if camel in CHECK_KINDS and issubclass(part, Check):
        return "is a second kind of check; keep one, or combine them in a command or a function"
    if camel in ("equals", "in", "exists") and issubclass(part, Match):
        return "is a second test; keep one, or list both under all"
    return "is not a known key." + (nearest(key, keys) or f" The keys here are {listed(keys)}.")


def _explain(error: ErrorDetails) -> str:
    kind, value, context = error["type"], error["input"], error.get("ctx", {})
    if kind in _WANTED:
        return _wrong_kind(value, _WANTED[kind])
    if kind in _BOUNDS:
        (bound,) = context.values()
        return f"is {quoted(value)}; it must be {_BOUNDS[kind]} {int(bound):,}"
    match kind:
        case "missing":
            return "is missing; add it"
        case "value_error":
            return str(context["error"])
        case "string_too_short":
            return "is blank; give it a value"
        case "too_short":
            return "is empty; give it at least one entry"
        case "too_long":
            return f"is over the limit of {context['max_length']} entries; shorten it"
        case "string_too_long":
            return f"is over the limit of {context['max_length']} characters; shorten it"
        case "literal_error":
            return f"is {quoted(value)}; it must be " + str(context["expected"]).replace("'", '"')
        case "check_kind" if isinstance(value, dict) and value:
            return f"{error['msg']}.{nearest(next(iter(value)), CHECK_KINDS)}"
    return error["msg"]


def _wrong_kind(value: object, wanted: str) -> str:
    """Never quote a string, or what was meant as one: it may be a misplaced secret."""
    if value is None:
        return f"is empty; it must be {wanted}"
    if isinstance(value, int | float):
        if wanted == "text":
            found = "a boolean" if isinstance(value, bool) else "a number"
            return f"is {found} but must be text; quote it"
        return f"is {quoted(value)} but must be {wanted}"
    if isinstance(value, str):
        if wanted.endswith("number"):
            return f"is text but must be {wanted}; write it with no quotes, commas or units"
        return f"is text but must be {wanted}"
    return f"is {'a list' if isinstance(value, list) else 'a mapping'} but must be {wanted}"
