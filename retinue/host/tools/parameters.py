"""A function's parameters as an agent sees them: a JSON schema, and arguments that fit it."""

import functools
import inspect
import re
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated, Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from retinue.core.errors import BadInput

# How Sphinx, Google and NumPy docstrings begin the entry of a parameter.
_ENTRIES = (r":param (?:[^:\n]+ )?{}:", r"{}(?: \(.*?\))?:", r"{}(?: : .*)?$")


@dataclass(frozen=True, kw_only=True)
class ToolContext:
    """Give a tool a parameter of this type to learn who calls it. The agent does not see it."""

    run_id: str
    worker_id: str
    call_id: str  # the same when a call is retried, and different for every other call


class Parameters:
    """`scope` holds the local names that annotations written as text may use."""

    def __init__(self, function: Callable[..., Any], tool: str, scope: Mapping[str, Any]) -> None:
        self._tool, self._scope = tool, scope
        self._globals = getattr(source_of(function), "__globals__", {})
        # What a partial has fixed by keyword stays in its signature, but is not the agent's to set.
        fixed = {name for layer in layers_of(function) for name in getattr(layer, "keywords", ())}
        every = inspect.signature(function).parameters.values()
        self._signature = inspect.Signature([p for p in every if p.name not in fixed])
        try:
            self._model = self._model_of_arguments()
            self.schema = self._model.model_json_schema(schema_generator=_Untitled)
        except (pydantic.PydanticUserError, NameError, TypeError, AttributeError) as error:
            raise BadInput(
                f'the parameters of tool "{tool}" cannot be described as JSON: '
                f"{str(error).splitlines()[0].partition('. Set ')[0]}. Use types that pydantic "
                "knows, and give the tool anything else by a closure or functools.partial"
            ) from None
        self.schema.pop("title", None)
        docstring = docstring_of(function)
        for name, schema in self.schema["properties"].items():
            if described := _entry_of(name, docstring):
                schema.setdefault("description", described)

    def bind(self, arguments: str, context: ToolContext) -> inspect.BoundArguments:
        """Raises `pydantic.ValidationError` unless the JSON text fits the schema."""
        given = self._model.model_validate_json(arguments)
        call = self._signature.bind_partial()
        for index, name in enumerate(self._signature.parameters):
            call.arguments[name] = getattr(given, f"p{index}", context)
        return call

    def _model_of_arguments(self) -> type[pydantic.BaseModel]:
        # Fields go by position, since a parameter may be called `json`, `schema` or `_hidden`.
        fields: dict[str, Any] = {}
        for index, (name, parameter) in enumerate(self._signature.parameters.items()):
            kind = self._type_of(parameter)
            if ToolContext not in (kind, *typing.get_args(kind)):
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"p{index}"] = (Annotated[kind, pydantic.Field(alias=name)], default)
        config = pydantic.ConfigDict(extra="forbid")
        model = pydantic.create_model(self._tool, __config__=config, **fields)
        model.model_rebuild(_types_namespace=self._scope)  # for the fields of local dataclasses
        return model

    def _type_of(self, parameter: inspect.Parameter) -> Any:
        if parameter.annotation is parameter.empty or parameter.kind.name.startswith("VAR_"):
            raise BadInput(
                f'parameter "{parameter.name}" of tool "{self._tool}" must be a plain one with a '
                "type annotation, from which its schema is made"
            )
        # One at a time, since the return type may be imported only for type checkers.
        lone = SimpleNamespace(__annotations__={"it": parameter.annotation})
        hints = typing.get_type_hints(lone, self._globals, self._scope, include_extras=True)
        return hints["it"]


class _Untitled(GenerateJsonSchema):
    """A title would only repeat the name, in every request to the model."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def layers_of(function: Any) -> Iterator[Any]:
    """A callable and what it wraps, outermost first."""
    while function is not None:
        yield function
        partial = isinstance(function, functools.partial)
        function = function.func if partial else getattr(function, "__wrapped__", None)


def source_of(function: Callable[..., Any]) -> Any:
    """The function whose text has the annotations."""
    *_, innermost = layers_of(function)
    plain = inspect.isroutine(innermost) or inspect.isclass(innermost)
    return innermost if plain else innermost.__call__


def docstring_of(function: Callable[..., Any]) -> str:
    own = (each for each in layers_of(function) if each.__doc__ != functools.partial.__doc__)
    return next(filter(None, map(inspect.getdoc, own)), None) or source_of(function).__doc__ or ""


def local_scope(function: Callable[..., Any]) -> dict[str, Any]:
    """The names of the functions and classes that enclose its definition, while they run."""
    source, scope = source_of(function), dict[str, Any]()
    if (code := getattr(source, "__code__", None)) is None or "." not in code.co_qualname:
        return scope
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        encloses = code.co_qualname.startswith(f"{frame.f_code.co_qualname}.")
        if encloses and frame.f_globals is source.__globals__:
            scope = dict(frame.f_locals) | scope
    return scope


def _entry_of(name: str, docstring: str) -> str:
    for start in _ENTRIES:
        pattern = rf"^( *){start.format(re.escape(name))}(.*(?:\n\1 +\S.*)*)"
        if found := re.search(pattern, docstring, re.MULTILINE):
            return " ".join(found[2].split())
    return ""
