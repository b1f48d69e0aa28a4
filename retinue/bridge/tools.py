"""Host tools: the user's typed functions, offered to agents."""

from __future__ import annotations

import asyncio
import functools
import inspect
import re
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, overload

import pydantic
import pydantic_core
import structlog

from retinue.bridge.calls import ToolResult, ToolSchema
from retinue.bridge.functions import call_function, describe_error
from retinue.errors import BadInput
from retinue.redaction import redact

P = ParamSpec("P")
R = TypeVar("R")

DEFAULT_TIMEOUT = 600.0
_RESERVED = ("bash", "read_file", "write_file", "edit_file", "spawn_worker")

log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True)
class ToolContext:
    """Give a tool a parameter of this type to learn who calls it. The agent does not see it."""

    run_id: str
    worker_id: str
    call_id: str  # the same when a call is retried, and different for every other call


class Tool(Generic[P, R]):
    """A function made by `@tool`. It can still be called as before."""

    def __init__(
        self,
        function: Callable[P, R],
        name: str | None,
        idempotent: bool,
        approval: bool,
        timeout: float,
    ) -> None:
        self.function = function
        self.name = name or getattr(function, "__name__", "")
        self.idempotent, self.approval, self.timeout = idempotent, approval, timeout
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,48}", self.name) or self.name in _RESERVED:
            raise BadInput(
                f'a tool cannot be called "{self.name}": a name is 1 to 48 letters, digits, "_" or '
                f'"-", and none of {", ".join(_RESERVED)}. Give one with tool(..., name="...")'
            )
        if not 0 < timeout < 1e8:
            raise BadInput(
                f'the timeout of tool "{self.name}" must be a positive number of seconds'
            )
        functools.update_wrapper(self, function, updated=())

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., R]:
        """As a method, it binds to its instance like a plain function."""
        if instance is None:
            return self
        bound = self.function.__get__(instance, owner)
        return Tool(bound, self.name, self.idempotent, self.approval, self.timeout)

    @functools.cached_property
    def schema(self) -> ToolSchema:
        try:
            parameters = self._arguments.model_json_schema()
        except (pydantic.PydanticUserError, NameError) as error:
            raise BadInput(
                f'the parameters of tool "{self.name}" cannot be described as JSON: '
                f"{str(error).splitlines()[0]}"
            ) from None
        parameters.pop("title", None)
        return ToolSchema(
            name=self.name,
            description=inspect.getdoc(self.function) or self.name,
            parameters=parameters,
            idempotent=self.idempotent,
            approval=self.approval,
            timeout=self.timeout,
        )

    async def invoke(self, arguments: str, context: ToolContext) -> ToolResult:
        """Validate JSON arguments and run the function. Whatever goes wrong is an error result."""
        limit = asyncio.timeout(self.timeout)
        try:
            try:
                call = self._bind(arguments, context)
            except pydantic.ValidationError as error:
                return failed(f"Bad arguments for {self.name}: {argument_faults(error)}")
            async with limit:
                value = await call_function(self.function, *call.args, **call.kwargs)
            return ToolResult(text=redact(value if isinstance(value, str) else _as_json(value)))
        except Exception as error:
            if limit.expired():
                return failed(
                    f"{self.name} gave no answer within its timeout of {self.timeout:g} s. "
                    "It may or may not have taken effect."
                )
            log.warning("host tool raised", tool=self.name, exc_info=error)
            return failed(f"{self.name} failed: {describe_error(error)}")

    def _bind(self, arguments: str, context: ToolContext) -> inspect.BoundArguments:
        given = self._arguments.model_validate_json(arguments)
        call = self._signature.bind_partial()
        for index, name in enumerate(self._signature.parameters):
            call.arguments[name] = getattr(given, f"p{index}", context)
        return call

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function, eval_str=True)

    @functools.cached_property
    def _arguments(self) -> type[pydantic.BaseModel]:
        # Fields go by position, since a parameter may be called `json`, `schema` or `_hidden`.
        fields: dict[str, Any] = {}
        for index, (name, parameter) in enumerate(self._signature.parameters.items()):
            kind = parameter.annotation
            if kind is parameter.empty or parameter.kind.name.startswith("VAR_"):
                raise BadInput(
                    f'parameter "{name}" of tool "{self.name}" must be a plain one with a type '
                    "annotation, from which its schema is made"
                )
            if ToolContext not in (kind, *typing.get_args(kind)):
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"p{index}"] = (Annotated[kind, pydantic.Field(alias=name)], default)
        config = pydantic.ConfigDict(extra="forbid")
        return pydantic.create_model(self.name, __config__=config, **fields)


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str | None = None,
    idempotent: bool = False,
    approval: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
) -> Tool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    idempotent: bool = False,
    approval: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Callable[P, R] | None = None,
    /,
    *,
    name: str | None = None,
    idempotent: bool = False,
    approval: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
) -> Tool[P, R] | Callable[[Callable[P, R]], Tool[P, R]]:
    """Make a host tool of a typed function. Its docstring tells the agent what it is for.

    A call that a crash cuts off is run again only if the tool is `idempotent`. With `approval`,
    each call waits for a person. `timeout` is in seconds, and starts after any approval.
    """

    def make(function: Callable[P, R]) -> Tool[P, R]:
        return Tool(function, name, idempotent, approval, timeout)

    return make if function is None else make(function)


def failed(text: str) -> ToolResult:
    return ToolResult(text=text, is_error=True)


def argument_faults(error: pydantic.ValidationError) -> str:
    faults = error.errors(include_url=False, include_input=False)[:10]
    return "; ".join(f"{'.'.join(map(str, f['loc'])) or 'arguments'}: {f['msg']}" for f in faults)


def _as_json(value: object) -> str:
    return pydantic_core.to_json(value, fallback=_plain, bytes_mode="base64").decode()


def _plain(value: object) -> object:
    """Row types of database drivers have keys without being dicts."""
    if callable(keys := getattr(value, "keys", None)):
        return {key: value[key] for key in keys()}  # type: ignore[index]
    raise TypeError(f"it ran, but its result holds a {type(value).__name__}, which is not JSON")
