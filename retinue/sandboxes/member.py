"""One worker's part of a shared sandbox: its own folders, variables and command names."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files

from retinue.core.payloads.sandbox import Member
from retinue.sandboxes.protocol import (
    Command,
    Output,
    RestartsSandboxes,
    SandboxGone,
    SandboxProvider,
)
from retinue.sandboxes.sandbox import Sandbox
from retinue.sandboxes.wrapper import ProviderWrapper

_MARKER = "shared"  # a command's name. A sandbox that was restarted has none of its commands.
_STOP = files(__package__).joinpath("member.sh").read_text(encoding="utf-8")
_STOP_SECONDS = 60
# The arguments are WORKSPACE RECORD PROGRAM... member.sh reads the record.
_IN_WORKSPACE = """cd "$1" || exit 126
{ read -r stat </proc/$$/stat && printf '%s\\n' "$stat" >"$2"; } 2>/dev/null
shift 2
exec "$@"
"""


class MemberProvider(ProviderWrapper):
    """Makes a shared sandbox look like one that the worker has to itself."""

    def __init__(self, inner: SandboxProvider, member: Member, workspace: str) -> None:
        super().__init__(inner)
        self.member, self._workspace = member, workspace

    def full_name(self, name: str) -> str:
        return f"{self.member.id}-{name}"

    async def start(self, key: str, name: str, command: Command) -> None:
        await self._refuse_if_restarted(key)
        record = f"{self.member.records}/{self.full_name(name)}"
        argv = ("/bin/sh", "-c", _IN_WORKSPACE, "sh", self._workspace, record, *command.argv)
        command = replace(command, argv=argv, env={**self.member.env, **command.env})
        await self.inner.start(key, self.full_name(name), command)

    async def attach(
        self, key: str, name: str, *, stdout_at: int = 0, stderr_at: int = 0, wait: float = 0
    ) -> Output:
        try:
            return await self.inner.attach(
                key, self.full_name(name), stdout_at=stdout_at, stderr_at=stderr_at, wait=wait
            )
        except LookupError:
            await self._refuse_if_restarted(key)
            raise

    async def stop(self, key: str, name: str) -> None:
        await self.inner.stop(key, self.full_name(name))

    async def read(self, key: str, path: str, *, offset: int = 0, limit: int) -> bytes:
        path = posixpath.join(self._workspace, path)
        return await self.inner.read(key, path, offset=offset, limit=limit)

    async def write(self, key: str, path: str, data: bytes, *, append: bool = False) -> None:
        await self.inner.write(key, posixpath.join(self._workspace, path), data, append=append)

    async def _refuse_if_restarted(self, key: str) -> None:
        if isinstance(self.inner, RestartsSandboxes):
            await require_running(self.inner, key)


def records_of(shared: Sandbox) -> str:
    """The folder in which the workers' commands record their processes."""
    return f"{shared.info.home}/.retinue-processes"


async def mark_as_shared(shared: Sandbox) -> None:
    await shared.run(Command(argv=("mkdir", "-p", records_of(shared))), name=_MARKER)


async def require_running(provider: SandboxProvider, key: str) -> None:
    """Raises `SandboxGone`, also if a worker has restarted the sandbox to collect its patch."""
    try:
        await provider.attach(key, _MARKER)
    except LookupError:
        raise SandboxGone(f"the shared sandbox {key} has stopped") from None


async def stop_member(shared: Sandbox, member_id: str, *, keep: Sequence[str]) -> None:
    """Stop a worker's running commands, apart from those whose names begin with one of `keep`."""
    await _stop(shared, f"{records_of(shared)}/{member_id}-", keep)


async def stop_foreground(sandbox: Sandbox, name: str) -> None:
    """Stop a command. In a shared sandbox, the servers that it left in the background go on."""
    provider, key = sandbox.provider, sandbox.info.key
    if isinstance(provider, MemberProvider):
        await _stop(sandbox, f"{provider.member.records}/{provider.full_name(name)}", ())
        try:
            if (await provider.attach(key, name, wait=5)).exit_code is not None:
                return
        except LookupError:
            return
    await sandbox.stop(name)


async def _stop(sandbox: Sandbox, prefix: str, keep: Sequence[str]) -> None:
    argv = ("/bin/sh", "-c", _STOP, "sh", prefix, *keep)
    await sandbox.run(Command(argv=argv, timeout=_STOP_SECONDS))
