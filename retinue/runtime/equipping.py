"""From settings and a user's arguments to what activities work with."""

import functools
import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TypedDict, TypeVar

import pydantic
from temporalio.converter import PayloadCodec

from retinue.activities.desk import WorkflowDesk
from retinue.activities.labels import Labels
from retinue.activities.messages import HistoryLimits
from retinue.activities.seats import Seats
from retinue.activities.services import CheckFunction, Equipment, Services
from retinue.bridge.door import Door
from retinue.bridge.gateway import Gateway
from retinue.bridge.tools import Tool, argument_faults, tool
from retinue.bridge.tunnel import Tunnel
from retinue.errors import BadInput, RetinueError
from retinue.graph.faults import nearest
from retinue.models.chat import new_http_client
from retinue.models.endpoints import BUILT_IN, Endpoint, resolve_endpoint
from retinue.redaction import protect
from retinue.runtime import checks as function_checks
from retinue.runtime import tenancy
from retinue.runtime.home import Home
from retinue.runtime.public_bridge import PublicBridge
from retinue.runtime.search import searchable
from retinue.runtime.temporal import Temporal
from retinue.sandboxes.protocol import SandboxProvider
from retinue.sandboxes.registry import default_backend, provider_named

T = TypeVar("T")

_QUICK = ("local", "process")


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


@dataclass(frozen=True, kw_only=True)
class HostOptions:
    tools: Sequence[Callable[..., Any]] = ()
    checks: Sequence[CheckFunction] = ()
    backend: str | SandboxProvider | None = None
    driver_backend: str | SandboxProvider | None = None
    providers: Providers | None = None
    task_queue: str | None = None
    tunnel: Tunnel | None = None
    codec: PayloadCodec | None = None

    @classmethod
    def of(cls, arguments: HostArguments) -> Self:
        """Options from a user's keyword arguments, which no type checker may have seen."""
        for name, value in arguments.items():
            if name not in _ARGUMENTS:
                raise BadInput(f'a host takes no argument "{name}".{nearest(name, _ARGUMENTS)}')
            rule, holds = _ARGUMENTS[name]
            if value is not None and not holds(value):
                raise BadInput(f'the argument "{name}" must be {rule}')
        given: dict[str, Any] = {name: v for name, v in arguments.items() if v is not None}
        return cls(**given)


def _are_functions(value: Any) -> bool:
    return isinstance(value, Collection) and all(map(callable, value))


def _is_backend(value: Any) -> bool:
    return isinstance(value, str) or (hasattr(value, "create") and not isinstance(value, type))


_ARGUMENTS: Mapping[str, tuple[str, Callable[[Any], bool]]] = {
    "tools": ("a list of functions", _are_functions),
    "checks": ("a list of functions", _are_functions),
    "backend": ("a backend's name or a sandbox provider object", _is_backend),
    "driver_backend": ("a backend's name or a sandbox provider object", _is_backend),
    "providers": ("a dict of model endpoints by name", lambda value: isinstance(value, Mapping)),
    "task_queue": ("a name", lambda value: isinstance(value, str) and bool(value)),
    "tunnel": ("a function from a port to an async context manager", callable),
    "codec": ("a PayloadCodec object", lambda value: isinstance(value, PayloadCodec)),
}


async def equip(home: Home, options: HostOptions, bridge: PublicBridge) -> Equipment:
    settings = home.settings
    made = [each if isinstance(each, Tool) else tool(each) for each in options.tools]
    configured = settings.providers | {
        name: _endpoint(name, e) for name, e in (options.providers or {}).items()
    }
    endpoint = functools.cache(lambda name: resolve_endpoint(name, configured))
    secrets = {name.lower(): value.get_secret_value() for name, value in settings.secrets.items()}
    _protect_known(endpoint, [*BUILT_IN, *configured], secrets.values())
    chosen = options.backend or settings.backend or await _usual_backend(home)
    provider = provider_of(chosen, home)
    return Equipment(
        tools=_by_name("tools", [(each.schema.name, each) for each in made]),
        checks=_by_name(
            "checks", [(function_checks.name_of(each), each) for each in options.checks]
        ),
        endpoint=endpoint,
        endpoint_names=[*BUILT_IN, *configured],
        backend=provider,
        providers={provider.name: provider},
        quick={provider.name} if isinstance(chosen, str) and chosen in _QUICK else set(),
        secrets=secrets,
        allowed_repos=settings.allowed_repos if options.task_queue else None,
        reachable=bridge.possible,
        bridge_url=bridge.url,
    )


def provider_of(backend: str | SandboxProvider, home: Home) -> SandboxProvider:
    if not isinstance(backend, str):
        return backend
    root, settings = home.folder("sandboxes") / backend, home.settings
    return provider_named(backend, root=root, mounts=settings.mounts, path=settings.path)


def seats_of(home: Home) -> Seats:
    return Seats(home.folder("seats"), home.settings.max_sandboxes)


def label_of(home: Home) -> str:
    return _fingerprint(home.secret(), "sandboxes")


def labels_of(home: Home, temporal: Temporal) -> dict[str, str]:
    """Sandboxes that bear them may be judged by asking this Temporal about their owners."""
    return {Labels.DEPLOYMENT: label_of(home), Labels.NAMESPACE: temporal.namespace_id}


async def close_providers(providers: Mapping[str, SandboxProvider]) -> None:
    for provider in providers.values():
        if close := getattr(provider, "aclose", None):
            await close()


async def services_of(
    home: Home, temporal: Temporal, equipment: Equipment, machine_queue: str | None
) -> Services:
    settings, client, blobs, http = home.settings, temporal.client, home.blobs(), new_http_client()
    await tenancy.claim(blobs, temporal.namespace_id)
    gateway = Gateway(http, equipment.endpoint)
    return Services(
        equipment=equipment,
        client=client,
        blobs=blobs,
        http=http,
        gateway=gateway,
        door=Door(home.secret(), gateway, functools.partial(WorkflowDesk, client, blobs)),
        seats=seats_of(home),
        scratch=home.folder("scratch"),
        deployment=_fingerprint(home.secret(), await blobs.identity()),
        labels=labels_of(home, temporal),
        machine_queue=machine_queue,
        machine_timeout=settings.machine_timeout_seconds,
        agent_idle=settings.agent_idle_seconds,
        history=HistoryLimits(
            events=settings.history_events,
            bytes=settings.history_bytes,
            updates=settings.history_updates,
        ),
        searchable=await searchable(client),
    )


async def _usual_backend(home: Home) -> str:
    try:
        return await default_backend(home.folder("sandboxes") / "local")
    except RetinueError:
        return "local"  # whose check gives the reason, if a run turns out to need it


def _endpoint(name: str, given: Endpoint | Mapping[str, Any]) -> Endpoint:
    try:
        return Endpoint.model_validate(given)
    except pydantic.ValidationError as error:
        raise BadInput(f'the provider "{name}" is not valid: {argument_faults(error)}') from None


def _protect_known(
    endpoint: Callable[[str], Endpoint], names: Iterable[str], secrets: Iterable[str]
) -> None:
    """A tool may leak a key that the run does not even use, so all are made known at once."""
    for name in names:
        with suppress(BadInput):
            endpoint(name)
    keys = (
        value for name, value in os.environ.items() if name.endswith(("_API_KEY", "_AUTHTOKEN"))
    )
    for secret in (*secrets, *keys):
        protect(secret)


def _by_name(kind: str, named: list[tuple[str, T]]) -> dict[str, T]:
    found: dict[str, T] = {}
    for name, each in named:
        if found.setdefault(name, each) != each:
            raise BadInput(f'two {kind} are called "{name}"; rename one')
    return found


def _fingerprint(secret: bytes, of: str) -> str:
    return hashlib.sha256(secret + b"/" + of.encode()).hexdigest()[:16]
