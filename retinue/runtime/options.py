"""The keyword arguments of `Host`, `run_graph` and `serve`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self, TypedDict

from temporalio.converter import PayloadCodec

from retinue.core.errors import BadInput
from retinue.core.graph.errors import nearest
from retinue.host.bridge.tunnel import Tunnel
from retinue.host.context import CheckFunction
from retinue.models.endpoints import Endpoint
from retinue.sandboxes.protocol import SandboxProvider

Providers = Mapping[str, Endpoint | Mapping[str, Any]]


class HostArguments(TypedDict, total=False):
    """The keyword arguments of `Host`, `run_graph` and `serve`."""

    tools: Sequence[Callable[..., Any]]  # made by `@tool`, or plain typed functions
    checks: Sequence[CheckFunction]  # a graph names one as `{ref: its_name}`
    backend: str | SandboxProvider | None  # where workers run
    driver_backend: str | SandboxProvider | None  # where a lead on an agent CLI runs
    providers: Providers | None  # model endpoints by name, in place of settings
    task_queue: str | None
    tunnel: Tunnel | None  # in place of ngrok
    codec: PayloadCodec | None


def _must_be(rule: str, holds: Callable[[Any], bool]) -> dict[str, Any]:
    return {"rule": rule, "holds": holds}


_FUNCTIONS = _must_be(
    "a list of functions", lambda value: isinstance(value, Collection) and all(map(callable, value))
)
_BACKEND = _must_be(
    "a backend's name or a sandbox provider object",
    lambda v: isinstance(v, str) or (hasattr(v, "create") and not isinstance(v, type)),
)
_PROVIDERS = _must_be("a dict of model endpoints by name", lambda v: isinstance(v, Mapping))
_NAME = _must_be("a name", lambda value: isinstance(value, str) and bool(value))
_TUNNEL = _must_be("a function from a port to an async context manager", callable)
_CODEC = _must_be("a PayloadCodec object", lambda value: isinstance(value, PayloadCodec))


@dataclass(frozen=True, kw_only=True)
class HostOptions:
    """`HostArguments` with their defaults. Only a TypedDict can type `**arguments`."""

    tools: Sequence[Callable[..., Any]] = field(default=(), metadata=_FUNCTIONS)
    checks: Sequence[CheckFunction] = field(default=(), metadata=_FUNCTIONS)
    backend: str | SandboxProvider | None = field(default=None, metadata=_BACKEND)
    driver_backend: str | SandboxProvider | None = field(default=None, metadata=_BACKEND)
    providers: Providers | None = field(default=None, metadata=_PROVIDERS)
    task_queue: str | None = field(default=None, metadata=_NAME)
    tunnel: Tunnel | None = field(default=None, metadata=_TUNNEL)
    codec: PayloadCodec | None = field(default=None, metadata=_CODEC)

    @classmethod
    def of(cls, arguments: HostArguments) -> Self:
        """Options from a user's keyword arguments, which no type checker may have seen."""
        rules = {each.name: each.metadata for each in fields(cls)}
        for name, value in arguments.items():
            if name not in rules:
                raise BadInput(f'a host takes no argument "{name}".{nearest(name, rules)}')
            if value is not None and not rules[name]["holds"](value):
                raise BadInput(f'the argument "{name}" must be {rules[name]["rule"]}')
        given: dict[str, Any] = {name: v for name, v in arguments.items() if v is not None}
        return cls(**given)
