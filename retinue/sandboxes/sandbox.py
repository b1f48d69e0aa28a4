"""One sandbox, with helper methods built on the provider protocol."""

import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace

from retinue.core.payloads.sandbox import SandboxInfo
from retinue.sandboxes.protocol import Command, Output, SandboxProvider
from retinue.sandboxes.version import check_protocol_version

_WITH_PATH = 'export PATH="$1:$PATH"; shift; exec "$@"'


@dataclass(frozen=True, kw_only=True)
class Finished:
    """The output and exit code of a command that has ended."""

    stdout: bytes
    stderr: bytes
    exit_code: int
    timed_out: bool


@dataclass(frozen=True)
class Sandbox:
    """An existing sandbox and its provider, for running commands and accessing files."""

    provider: SandboxProvider
    info: SandboxInfo
    path: tuple[str, ...] = ()  # folders that come first on every command's PATH

    def __post_init__(self) -> None:
        check_protocol_version(self.info)

    async def start(self, name: str, command: Command) -> None:
        if self.path:
            argv = ("/bin/sh", "-c", _WITH_PATH, "sh", ":".join(self.path), *command.argv)
            command = replace(command, argv=argv)
        await self.provider.start(self.info.key, name, command)

    async def follow(self, name: str, *, wait: float = 5) -> AsyncIterator[Output]:
        """A command's output from its first byte to its end: a part at least every `wait` s."""
        stdout_at = stderr_at = 0
        while True:
            part = await self.provider.attach(
                self.info.key, name, stdout_at=stdout_at, stderr_at=stderr_at, wait=wait
            )
            yield part
            if part.exit_code is not None:
                return
            stdout_at += len(part.stdout)
            stderr_at += len(part.stderr)

    async def stop(self, name: str) -> None:
        await self.provider.stop(self.info.key, name)

    async def run(
        self,
        command: Command,
        *,
        name: str | None = None,
        keep: int = 1 << 20,
        on_output: Callable[[Output], Awaitable[None]] | None = None,
    ) -> Finished:
        """Run a command to its end, keeping the last `keep` bytes of each stream.

        Under a `name` it runs only once: a second call attaches to the first. `on_output` gets
        every part from the first byte, about once a second.
        """
        name = name or uuid.uuid4().hex
        await self.start(name, command)
        stdout = stderr = b""
        async for part in self.follow(name, wait=1 if on_output else 5):
            if on_output:
                await on_output(part)
            stdout = (stdout + part.stdout)[-keep:]
            stderr = (stderr + part.stderr)[-keep:]
        assert part.exit_code is not None
        return Finished(
            stdout=stdout, stderr=stderr, exit_code=part.exit_code, timed_out=part.timed_out
        )

    async def read(self, path: str, *, offset: int = 0, limit: int) -> bytes:
        return await self.provider.read(self.info.key, path, offset=offset, limit=limit)

    async def write(self, path: str, data: bytes, *, append: bool = False) -> None:
        await self.provider.write(self.info.key, path, data, append=append)
