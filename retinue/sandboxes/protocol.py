"""What a sandbox provider does. `retinue.testing.check_provider` is the full specification."""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

from retinue.core.errors import RetinueError, Unavailable
from retinue.core.graph.models.sandbox import EgressMode, EgressPolicy, Resources
from retinue.core.payloads.sandbox import SandboxInfo
from retinue.core.records.agent import AgentEvent, AgentTask
from retinue.core.records.spend import PricedModel, Spend


class SandboxLimitReached(Unavailable):
    """`create` was refused because the account or the service has no room. The worker waits."""


class SandboxGone(RetinueError):
    """The sandbox was deleted, reached its lifetime or died. Trying again will not help."""


class SnapshotMissing(RetinueError):
    """`create` was given a `SandboxSpec.snapshot` that does not exist."""


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a provider can do. A graph that asks for more is refused before it runs.

    `bridge` says how a sandbox reaches the host. With `socket`, it sees `SandboxSpec.bridge_dir`
    and connects to the unix sockets there. With `tcp`, the host listens on loopback and writes
    `<name>.port` files to that folder, and the provider shows each as `<name>.sock` inside. With
    `url`, it dials the bridge's public address.
    """

    egress: frozenset[EgressMode] = frozenset()
    proxied: bool = False  # it has no network, and egress goes through the bridge's proxy
    bridge: Literal["socket", "tcp", "url"] = "url"
    on_this_machine: bool = False  # only a host on the creating machine can reach it
    programs: Literal["native", "linux"] | None = None  # the builds that it can take from the host
    images: bool = False
    resources: frozenset[str] = frozenset()  # field names of `Resources`
    lifetime: Literal["deletes", "stops"] = "deletes"
    mounts: tuple[Path, ...] = ()  # folders of the host that every sandbox can read


@dataclass(frozen=True, kw_only=True)
class SandboxSpec:
    """The sandbox that a provider is asked to create."""

    key: str  # at most 40 lowercase letters, digits and hyphens; unique for ever
    labels: Mapping[str, str] = field(default_factory=dict)
    lifetime_seconds: int = 3600
    keeps_files: bool = False  # until it is deleted; set only for a `RestartsSandboxes` provider
    egress: EgressPolicy | None = None  # None: no egress, where the provider can block it
    resources: Resources = field(default_factory=Resources)
    image: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    programs: tuple[Path, ...] = ()  # host folders of executables: read-only, and on PATH
    bridge_dir: Path | None = None  # the caller creates and removes it
    bridge_url: str | None = None  # reachable whatever the egress policy says
    agent: str | None = None  # the harness that the provider's own service will run, if any
    snapshot: str | None = None  # to start from; set only for a `KeepsSnapshots` provider
    options: Mapping[str, Any] = field(default_factory=dict)  # the provider's own, for wrappers


@dataclass(frozen=True, kw_only=True)
class Command:
    """A program to run in a sandbox."""

    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict, repr=False)  # never on a command line
    stdin: bytes = field(default=b"", repr=False)  # then closed
    timeout: float | None = None  # kills the whole tree, also while no host is attached


@dataclass(frozen=True, kw_only=True)
class Output:
    """Part of a command's output. `exit_code` is set only with the last part."""

    stdout: bytes = b""
    stderr: bytes = b""
    exit_code: int | None = None  # 128 + n after signal n; 127 if there is no such program
    timed_out: bool = False


class SandboxProvider(Protocol):
    """Creates and runs sandboxes. Each is named by the caller's key, so any process can use it.

    Methods raise `SandboxGone` for a sandbox that no longer exists, `BadInput` for what cannot work
    until something is changed, and any other exception for what may work on a retry. A provider may
    also have `async def aclose(self)`, which a host calls as it closes.
    """

    @property
    def name(self) -> str: ...

    @property
    def capabilities(self) -> Capabilities: ...

    async def check(self, spec: SandboxSpec) -> None:
        """Install what is needed, and raise if such a sandbox could not be made. Leaves none."""

    async def create(self, spec: SandboxSpec) -> SandboxInfo:
        """Make the sandbox, or return the one that has this key."""

    async def delete(self, key: str) -> None:
        """End every process and remove every trace. A missing or half-made sandbox is no error."""

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        """Every sandbox with all of these labels of which anything is left to delete."""

    async def start(self, key: str, name: str, command: Command) -> None:
        """Start a command that outlives the caller, unless one of this name was ever started.

        A name is at most 64 letters, digits and hyphens.
        """

    async def attach(
        self, key: str, name: str, *, stdout_at: int = 0, stderr_at: int = 0, wait: float = 0
    ) -> Output:
        """At most 1 MiB of each stream, from the given byte offsets.

        Returns as soon as the command has ended or 1 MiB is ready, and otherwise after `wait`
        seconds. Raises `LookupError` if no command of this name was started.
        """

    async def stop(self, key: str, name: str) -> None:
        """Kill the command's whole tree. One that has ended or never started is no error."""

    async def read(self, key: str, path: str, *, offset: int = 0, limit: int) -> bytes:
        """Up to `limit` bytes, fewer only at the end. A relative path is in the workspace.

        Raises `FileNotFoundError`, or another `OSError` as the sandbox's own user would get it.
        """

    async def write(self, key: str, path: str, data: bytes, *, append: bool = False) -> None:
        """Write a file, making its folders."""


@runtime_checkable
class RestartsSandboxes(Protocol):
    """Retinue restarts a sandbox only to collect its work, and then deletes it."""

    async def restart(self, key: str) -> bool:
        """Start a sandbox again on its files, with none of its commands. False if they are gone."""


@runtime_checkable
class KeepsSnapshots(Protocol):
    """A provider that has these methods stores the result of `workspace.install` itself.

    For any other, Retinue copies the files through the blob store. A snapshot's name is 32
    lowercase hex digits. A sandbox created with `SandboxSpec.snapshot` has the snapshot's workspace
    and home, at the same paths, and none of its processes, commands or temporary files.
    """

    async def fingerprint(self, spec: SandboxSpec) -> str:
        """Text that differs when files built in one sandbox may not work in another.

        It covers the image's id, the mounts and the platform, and is part of the cache key.
        """

    async def save_snapshot(self, key: str, name: str) -> int:
        """Keep the sandbox's workspace and home, whole or not at all. Returns their size in bytes.

        The sandbox is only deleted afterwards, so this may end it. An existing snapshot is kept.
        """

    async def has_snapshot(self, name: str) -> bool: ...

    async def delete_snapshot(self, name: str) -> bool:
        """False if a sandbox still needs it, so that it was kept. A missing one is no error."""


@runtime_checkable
class RunsAgents(Protocol):
    """The extra methods of a provider whose service runs agent CLIs itself."""

    def runs(self, harness: str, model_provider: str) -> bool:
        """Whether this pair goes through `run_agent`, and so needs no gateway."""

    def run_agent(
        self, key: str, harness: str, model: PricedModel, job: AgentTask
    ) -> AsyncIterator[AgentEvent | Spend]:
        """Start the sandbox's one agent turn, or attach to it, and yield its events from the start.

        Each `Spend` is the total so far. The turn goes on when the caller stops listening.
        """

    async def stop_agent(self, key: str) -> None: ...
