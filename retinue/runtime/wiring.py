"""Building a host's registry and context from settings and the user's arguments."""

import functools
import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import pydantic

from retinue.checks import decorator as function_checks
from retinue.core.errors import BadInput, RetinueError
from retinue.core.graph.tokens import protect_variables
from retinue.core.payloads.deployment import HistoryLimits
from retinue.core.payloads.sandbox import Labels
from retinue.core.payloads.tools import argument_errors
from retinue.core.redaction import protect
from retinue.host.bridge.app import BridgeApp
from retinue.host.bridge.gateway import Gateway
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.host.context import HostContext, HostRegistry
from retinue.host.executions import has_tasks_due
from retinue.host.notifier import Notifier
from retinue.host.run_queue import RunQueue
from retinue.host.slots import SandboxSlots
from retinue.host.store_outage import WaitingStore
from retinue.host.tools.decorator import Tool, tool
from retinue.host.workflow_client import WorkflowSession
from retinue.models.connections import new_http_client
from retinue.models.endpoints import BUILT_IN, Endpoint, resolve_endpoint
from retinue.runtime.client.connection import Temporal, heartbeat_timeout
from retinue.runtime.client.search import searchable
from retinue.runtime.options import (
    HostOptions,
)
from retinue.runtime.public_bridge import PublicBridge
from retinue.sandboxes.protocol import SandboxProvider
from retinue.sandboxes.registry import default_backend, provider_named

T = TypeVar("T")

_QUICK = ("local", "process")


async def build_registry(home: Home, options: HostOptions, bridge: PublicBridge) -> HostRegistry:
    settings = home.settings
    made = [each if isinstance(each, Tool) else tool(each) for each in options.tools]
    configured = configured_endpoints(settings, options)
    endpoint = functools.cache(lambda name: resolve_endpoint(name, configured))
    secrets = {name.lower(): value.get_secret_value() for name, value in settings.secrets.items()}
    _protect_known(endpoint, [*BUILT_IN, *configured], secrets.values())
    chosen = options.backend or settings.backend or await _usual_backend(home)
    provider = provider_of(chosen, home)
    return HostRegistry(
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


def configured_endpoints(settings: Settings, options: HostOptions) -> dict[str, Endpoint]:
    given = options.providers or {}
    return settings.providers | {name: _endpoint(name, each) for name, each in given.items()}


def key_fingerprints(home: Home, options: HostOptions) -> dict[str, str]:
    """For each model provider that has a key here."""
    configured, found = configured_endpoints(home.settings, options), {}
    for name in (*BUILT_IN, *configured):
        with suppress(BadInput):
            if key := resolve_endpoint(name, configured).api_key:
                found[name] = _fingerprint(home.secret(), key.get_secret_value())
    return found


def provider_of(backend: str | SandboxProvider, home: Home) -> SandboxProvider:
    if not isinstance(backend, str):
        return backend
    root, settings = home.folder("sandboxes") / backend, home.settings
    return provider_named(backend, root=root, mounts=settings.mounts, path=settings.path)


def slots_of(home: Home) -> SandboxSlots:
    return SandboxSlots(home.folder("seats"), home.settings.max_sandboxes)


def label_of(home: Home) -> str:
    return _fingerprint(home.secret(), "sandboxes")


def labels_of(home: Home, temporal: Temporal) -> dict[str, str]:
    """The labels that mark a sandbox as belonging to this deployment and Temporal namespace."""
    return {Labels.DEPLOYMENT: label_of(home), Labels.NAMESPACE: temporal.namespace_id}


async def close_providers(providers: Mapping[str, SandboxProvider]) -> None:
    for provider in providers.values():
        if close := getattr(provider, "aclose", None):
            await close()


async def build_context(
    home: Home, temporal: Temporal, registry: HostRegistry, machine_queue: str | None
) -> HostContext:
    settings, client, blobs, http = home.settings, temporal.client, home.blobs(), new_http_client()
    await blobs.register_namespace(temporal.namespace_id)
    gateway = Gateway(http, registry.endpoint, answered=home.folder("answered"))
    return HostContext(
        registry=registry,
        client=client,
        blobs=WaitingStore(blobs),
        http=http,
        gateway=gateway,
        bridge_app=BridgeApp(
            home.secret(), gateway, functools.partial(WorkflowSession, client, blobs)
        ),
        slots=slots_of(home),
        run_queue=RunQueue(
            settings.max_runs or max(64, 2 * settings.max_sandboxes),
            functools.partial(has_tasks_due, client),
        ),
        notifier=Notifier(settings.notify_url) if settings.notify_url else None,
        answered=home.folder("answered"),
        scratch=home.folder("scratch"),
        install_cache=home.folder("installs"),
        install_cache_bytes=int(settings.install_cache_gb * 1e9),
        deployment=_fingerprint(home.secret(), await blobs.identity()),
        labels=labels_of(home, temporal),
        machine_queue=machine_queue,
        machine_timeout=settings.machine_timeout_seconds,
        heartbeat_timeout=heartbeat_timeout(
            settings.heartbeat_timeout_seconds, client.service_client.config.target_host
        ),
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
        return "local"  # its check explains the problem, if a run needs it


def _endpoint(name: str, given: Endpoint | Mapping[str, Any]) -> Endpoint:
    try:
        return Endpoint.model_validate(given)
    except pydantic.ValidationError as error:
        raise BadInput(f'the provider "{name}" is not valid: {argument_errors(error)}') from None


def _protect_known(
    endpoint: Callable[[str], Endpoint], names: Iterable[str], secrets: Iterable[str]
) -> None:
    """A tool may leak a key that the run does not use, so register every key for redaction."""
    for name in names:
        with suppress(BadInput):
            endpoint(name)
    keys = (
        value for name, value in os.environ.items() if name.endswith(("_API_KEY", "_AUTHTOKEN"))
    )
    for secret in (*secrets, *keys):
        protect(secret)
    protect_variables(os.environ)


def _by_name(kind: str, named: list[tuple[str, T]]) -> dict[str, T]:
    found: dict[str, T] = {}
    for name, each in named:
        if found.setdefault(name, each) != each:
            raise BadInput(f'two {kind} are called "{name}"; rename one')
    return found


def _fingerprint(secret: bytes, of: str) -> str:
    return hashlib.sha256(secret + b"/" + of.encode()).hexdigest()[:16]
