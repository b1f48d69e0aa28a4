"""The host's shared objects that activities use."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
from temporalio.client import Client

from retinue.core.errors import BadInput, RetinueError
from retinue.core.payloads.deployment import HistoryLimits
from retinue.core.payloads.sandbox import SandboxRef
from retinue.core.records.record import BlobRef
from retinue.core.records.text import Text, cut
from retinue.host.bridge.app import BridgeApp
from retinue.host.bridge.gateway import Gateway
from retinue.host.notifier import Notifier
from retinue.host.run_queue import RunQueue
from retinue.host.slots import SandboxSlots
from retinue.host.tools.decorator import Tool
from retinue.models.endpoints import Endpoint
from retinue.sandboxes.member import MemberProvider
from retinue.sandboxes.protocol import RestartsSandboxes, SandboxProvider
from retinue.sandboxes.sandbox import Sandbox
from retinue.storage.blobs.store import BlobStore

CheckFunction = Callable[..., Any]


class WrongHost(RetinueError):
    """This host is configured differently from the run's first host.

    The activity is rescheduled.
    """


@dataclass(kw_only=True)
class HostRegistry:
    """A host's tools, checks, harnesses and providers, which decide whether it can run a graph.

    None of it needs Temporal.
    """

    tools: Mapping[str, Tool[..., Any]]
    checks: Mapping[str, CheckFunction]
    endpoint: Callable[[str], Endpoint]
    endpoint_names: Sequence[str]
    backend: SandboxProvider
    providers: dict[str, SandboxProvider]  # `backend`, and any that a lead or an old run uses
    quick: set[str]
    secrets: Mapping[str, str] = field(repr=False)
    allowed_repos: Sequence[Path] | None
    reachable: bool  # whether a remote sandbox can be given a `bridge_url`
    bridge_url: Callable[[], Awaitable[str | None]]  # its first call opens the tunnel, if any
    # By run and name.
    run_checks: dict[tuple[str, str], CheckFunction] = field(default_factory=dict)
    passed_preflight: dict[object, float] = field(default_factory=dict)  # what passed, and when

    def provider(self, name: str) -> SandboxProvider:
        if name not in self.providers:
            raise WrongHost(f'the run uses the backend "{name}"; start this host with it')
        return self.providers[name]

    def endpoint_of_run(self, name: str) -> Endpoint:
        try:
            return self.endpoint(name)
        except BadInput as error:
            raise WrongHost(str(error)) from None

    def tool(self, name: str) -> Tool[..., Any]:
        if name not in self.tools:
            raise WrongHost(f'the run uses the tool "{name}", which this host does not have')
        return self.tools[name]

    def check(self, run_id: str, name: str) -> CheckFunction:
        function = self.run_checks.get((run_id, name)) or self.checks.get(name)
        if function is None:
            raise WrongHost(f'the run uses the check "{name}", which this host does not have')
        return function


@dataclass(kw_only=True)
class HostContext:
    """What every activity on a host uses: the registry, clients, blob store and gateway."""

    registry: HostRegistry
    client: Client
    blobs: BlobStore
    http: httpx.AsyncClient
    gateway: Gateway
    bridge_app: BridgeApp
    slots: SandboxSlots
    run_queue: RunQueue
    notifier: Notifier | None
    answered: Path  # records which work has had an answer from which model provider
    scratch: Path
    install_cache: Path
    install_cache_bytes: int
    deployment: str
    labels: Mapping[str, str]  # these mark the sandboxes of this deployment and Temporal namespace
    machine_queue: str | None  # None where all hosts of the queue are on one machine
    machine_timeout: float
    heartbeat_timeout: float
    agent_idle: float
    history: HistoryLimits
    searchable: bool

    def sandbox(self, box: SandboxRef) -> Sandbox:
        provider = self.registry.provider(box.backend)
        if box.member:
            provider = MemberProvider(provider, box.member, box.info.workspace)
        return Sandbox(provider, box.info, box.path)

    def bridge_dir(self, box: SandboxRef) -> Path:
        """The folder of the sandbox's sockets. Each worker of a shared one has its own."""
        return self.slots.bridge_dir(box.info.key) / (box.member.id if box.member else "")

    async def restart(self, box: SandboxRef) -> bool:
        """Start a sandbox that has stopped, to read its files. False if they are gone."""
        provider, key = self.registry.provider(box.backend), box.info.key
        if not isinstance(provider, RestartsSandboxes):
            return False
        if provider.capabilities.on_this_machine:  # its slot was freed at the lifetime
            self.slots.take(key, box.info.labels, always=True, waits=box.member is not None)
            self.slots.expire_in(key, box.lifetime)
        if not (restarted := await provider.restart(key)):
            self.slots.release(key)  # the owner of a shared one may have deleted it already
        return restarted

    async def store_text(self, text: str) -> Text:
        shown = cut(text)
        return Text(
            text=shown, whole=None if shown == text else await self.blobs.put(text.encode())
        )

    async def load_text(self, text: str | BlobRef) -> str:
        return text if isinstance(text, str) else (await self.blobs.get(text)).decode()


_current: ContextVar[HostContext] = ContextVar("host")
current_host = _current.get
set_current_host = _current.set
