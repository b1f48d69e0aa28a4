"""A provider that forwards to another, to be subclassed."""

from collections.abc import Mapping, Sequence

from retinue.core.payloads.sandbox import SandboxInfo
from retinue.sandboxes.protocol import (
    Capabilities,
    Command,
    KeepsSnapshots,
    Output,
    RestartsSandboxes,
    RunsAgents,
    SandboxProvider,
    SandboxSpec,
)

_OPTIONAL_PARTS: dict[type, tuple[str, ...]] = {
    RunsAgents: ("runs", "run_agent", "stop_agent"),
    RestartsSandboxes: ("restart",),
    KeepsSnapshots: ("fingerprint", "save_snapshot", "has_snapshot", "delete_snapshot"),
}


class ProviderWrapper:
    """Override what should differ:

    class Tagged(ProviderWrapper):
        async def create(self, spec):
            return await super().create(replace(spec, labels={**spec.labels, "team": "search"}))
    """

    def __init__(self, inner: SandboxProvider) -> None:
        self.inner = inner
        # Real attributes, because `isinstance` on a protocol does not ask `__getattr__`.
        for protocol, methods in _OPTIONAL_PARTS.items():
            for method in methods if isinstance(inner, protocol) else ():
                if not hasattr(self, method):
                    setattr(self, method, getattr(inner, method))

    @property
    def name(self) -> str:
        return self.inner.name

    @property
    def capabilities(self) -> Capabilities:
        return self.inner.capabilities

    async def aclose(self) -> None:
        if close := getattr(self.inner, "aclose", None):
            await close()

    async def check(self, spec: SandboxSpec) -> None:
        await self.inner.check(spec)

    async def create(self, spec: SandboxSpec) -> SandboxInfo:
        return await self.inner.create(spec)

    async def delete(self, key: str) -> None:
        await self.inner.delete(key)

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        return await self.inner.list(labels)

    async def start(self, key: str, name: str, command: Command) -> None:
        await self.inner.start(key, name, command)

    async def attach(
        self, key: str, name: str, *, stdout_at: int = 0, stderr_at: int = 0, wait: float = 0
    ) -> Output:
        return await self.inner.attach(
            key, name, stdout_at=stdout_at, stderr_at=stderr_at, wait=wait
        )

    async def stop(self, key: str, name: str) -> None:
        await self.inner.stop(key, name)

    async def read(self, key: str, path: str, *, offset: int = 0, limit: int) -> bytes:
        return await self.inner.read(key, path, offset=offset, limit=limit)

    async def write(self, key: str, path: str, data: bytes, *, append: bool = False) -> None:
        await self.inner.write(key, path, data, append=append)
