"""Host tools: the user's typed functions, offered to agents."""

from __future__ import annotations

import asyncio
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, Generic, ParamSpec, TypeVar, overload

import pydantic
import pydantic_core
import structlog

from retinue.core.errors import BadInput, RetinueError
from retinue.core.payloads.tools import (
    DEFAULT_TIMEOUT,
    Image,
    ToolResult,
    ToolSchema,
    argument_errors,
    failed,
)
from retinue.core.redaction import redact
from retinue.host.tools.functions import call_function, describe_error
from retinue.host.tools.images import split_images
from retinue.host.tools.parameters import Parameters, docstring_of, layers_of, local_scope
from retinue.host.tools.parameters import ToolContext as ToolContext
from retinue.storage.blobs.store import BlobStore

log = structlog.get_logger()

P = ParamSpec("P")
R = TypeVar("R")
_RESERVED = ("bash", "read_file", "write_file", "edit_file", "spawn_worker")


class Tool(Generic[P, R]):
    """A function made by `@tool`. It can still be called as before."""

    def __init__(
        self,
        function: Callable[P, R],
        name: str | None,
        idempotent: bool,
        approval: bool,
        timeout: float,
        scope: Mapping[str, Any],
    ) -> None:
        layers = list(layers_of(function))
        self.function, self._scope = function, scope
        self.name = name or next(filter(None, map(_name_of, layers)), "")
        self.idempotent, self.timeout = idempotent, timeout
        # A partial or a decorator around a tool must not be a way past its approval.
        self.approval: bool = approval or any(isinstance(t, Tool) and t.approval for t in layers)
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,48}", self.name) or self.name in _RESERVED:
            raise BadInput(
                f'a tool cannot be called "{self.name}": a name is 1 to 48 letters, digits, "_" or '
                f'"-", and none of {", ".join(_RESERVED)}. Give one with tool(..., name="...")'
            )
        if not (isinstance(timeout, int | float) and 0 < timeout < 1e8):
            raise BadInput(
                f'the timeout of tool "{self.name}" must be a positive number of seconds'
            )
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., R]:
        """In a class, it binds as its function would."""
        if not hasattr(self.function, "__get__"):
            return self
        bound = self.function.__get__(instance, owner)
        return Tool(bound, self.name, self.idempotent, self.approval, self.timeout, self._scope)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tool) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self.name)

    @functools.cached_property
    def schema(self) -> ToolSchema:
        return ToolSchema(
            name=self.name,
            description=docstring_of(self.function) or self.name,
            parameters=self._parameters.schema,
            idempotent=self.idempotent,
            approval=self.approval,
            timeout=self.timeout,
        )

    async def invoke(
        self, arguments: str, context: ToolContext, blobs: BlobStore | None = None
    ) -> ToolResult:
        """Validate JSON arguments and run the function. Whatever goes wrong is an error result.

        Images in the result are stored in `blobs`. Without it they are encoded like other bytes.
        """
        limit = asyncio.timeout(self.timeout)
        try:
            try:
                call = self._parameters.bind(arguments, context)
            except pydantic.ValidationError as error:
                return failed(redact(f"Bad arguments for {self.name}: {argument_errors(error)}"))
            async with limit:
                value = await call_function(self.function, *call.args, **call.kwargs)
        except Exception as error:
            if limit.expired():
                return failed(
                    f"{self.name} gave no answer within its timeout of {self.timeout:g} s. "
                    "It may or may not have taken effect."
                )
            log.warning("host tool raised", tool=self.name, exc_info=error)
            return failed(f"{self.name} failed: {describe_error(error)}")
        images: list[Image] = []
        if blobs:
            try:
                value, found = split_images(value)
                for media_type, data in found:
                    stored = await blobs.put(data)
                    images.append(Image(media_type=media_type, data=stored))
            except RetinueError as error:
                return failed(f"{self.name} ran, but its images cannot be shown: {error}")
        try:
            text = redact(value if isinstance(value, str) else _as_json(value))
            return ToolResult(text=text, images=tuple(images))
        except Exception as error:
            return failed(f"{self.name} ran, but its result is not JSON: {describe_error(error)}")

    @property
    def _identity(self) -> tuple[object, ...]:
        return self.function, self.name, self.idempotent, self.approval, self.timeout

    @functools.cached_property
    def _parameters(self) -> Parameters:
        # Not at once: a method is not yet bound, and a type may be defined further down.
        return Parameters(self.function, self.name, self._scope)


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
        if not (callable(function) or isinstance(function, classmethod)):
            raise BadInput(
                f"a tool is made of a function, and not of {function!r:.60}; "
                'to name one, write @tool(name="...")'
            )
        return Tool(function, name, idempotent, approval, timeout, local_scope(function))

    return make if function is None else make(function)


def _name_of(function: object) -> str:
    return function.name if isinstance(function, Tool) else getattr(function, "__name__", "")


def _as_json(value: object) -> str:
    return pydantic_core.to_json(value, fallback=_plain, bytes_mode="base64").decode()


def _plain(value: object) -> object:
    """Row types of database drivers have keys without being dicts."""
    if callable(keys := getattr(value, "keys", None)):
        return {key: value[key] for key in keys()}  # type: ignore[index]
    raise TypeError(f"it holds a {type(value).__name__}")
