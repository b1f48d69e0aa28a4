"""Detached commands and files, for a service that only runs a short command and returns its text.

All state is in the sandbox, so that any host can attach. Bytes travel as base64, in pieces.
"""

import asyncio
import base64
import errno
import math
import posixpath
import re
import shlex
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from retinue.core.errors import BadInput, Unavailable
from retinue.core.payloads.sandbox import SandboxInfo
from retinue.core.redaction import redact
from retinue.sandboxes.protocol import Command, Output
from retinue.sandboxes.validation import checked_name
from retinue.sandboxes.version import PROTOCOL_VERSION

CALL_SECONDS = 120  # the limit on one call; none waits on purpose for longer than _LONGEST_WAIT

_SCRIPT = {"RETINUE_SHELL": Path(__file__).with_name("shell.sh").read_text()}
_LONGEST_WAIT = 20.0
_TICK = 0.05  # as in the script
_READ_BYTES = 768 << 10  # 1 MiB as base64
_PIECE = _READ_BYTES // 2  # of each of a command's streams

_BASE64 = r"<((?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)>\n"
_ATTACHED = re.compile(
    rf"(?:running|(ended|timed-out) (\d{{1,3}}) (\d{{1,18}}) (\d{{1,18}}))\n{_BASE64}{_BASE64}"
)
_ERRORS = {
    "No such file or directory": errno.ENOENT,
    "Is a directory": errno.EISDIR,
    "Not a directory": errno.ENOTDIR,
    "File exists": errno.EEXIST,
    "Permission denied": errno.EACCES,
    "Operation not permitted": errno.EPERM,
    "Read-only file system": errno.EROFS,
    "No space left on device": errno.ENOSPC,
    "File name too long": errno.ENAMETOOLONG,
    "Too many levels of symbolic links": errno.ELOOP,
}


class ExecResult(NamedTuple):
    """The exit code and output of one call to a cloud's exec API."""

    exit_code: int | None
    stdout: str
    stderr: str


class ShellProvider(ABC):
    """Implements the command and file methods of `SandboxProvider` over a shell."""

    # On disk, and writable by any image's user.
    _home = "/var/tmp/retinue/home"
    _workspace = "/var/tmp/retinue/workspace"
    _stdin_limit = 1 << 20  # of one `_execute`

    @abstractmethod
    async def _execute(
        self, key: str, argv: Sequence[str], env: Mapping[str, str], stdin: str
    ) -> ExecResult:
        """Run a program once, to its end."""

    async def start(self, key: str, name: str, command: Command) -> None:
        folder = self._folder(name)
        launch = self._launch(command)
        seconds = 0 if command.timeout is None else max(command.timeout, 0.001)
        reply = await self._send(key, launch + command.stdin, "start", folder, len(launch), seconds)
        if reply.exit_code != 0:
            raise _unexpected(f"starting command {name}", key, reply)

    async def attach(
        self, key: str, name: str, *, stdout_at: int = 0, stderr_at: int = 0, wait: float = 0
    ) -> Output:
        deadline = time.monotonic() + wait
        folder = self._folder(name)
        while True:
            ticks = math.ceil(min(deadline - time.monotonic(), _LONGEST_WAIT) / _TICK)
            reply = await self._call(key, "attach", folder, stdout_at, stderr_at, _PIECE, ticks)
            if reply.stdout == "unknown\n":
                raise LookupError(f"no command named {name} was started in sandbox {key}")
            if not (parts := _ATTACHED.fullmatch(reply.stdout)):
                raise _unexpected(f"reading command {name}", key, reply)
            output = _output(parts, stdout_at, stderr_at)
            full = max(len(output.stdout), len(output.stderr)) >= _PIECE
            if output.exit_code is not None or full or time.monotonic() >= deadline:
                return output

    async def stop(self, key: str, name: str) -> None:
        reply = await self._call(key, "stop", self._folder(name))
        if reply.exit_code != 0:
            raise _unexpected(f"stopping command {name}", key, reply)

    async def read(self, key: str, path: str, *, offset: int = 0, limit: int) -> bytes:
        path = self._absolute(path)
        data = bytearray()
        while True:
            wanted = min(limit - len(data), _READ_BYTES)
            reply = await self._call(key, "get", path, offset + len(data), wanted)
            if reply.stderr:
                raise _os_error(reply.stderr, path)
            if not (text := re.fullmatch(_BASE64, reply.stdout)):
                raise _unexpected(f"reading {path}", key, reply)
            piece = base64.b64decode(text[1])[:wanted]
            data += piece
            if len(piece) < wanted or len(data) == limit:
                return bytes(data)

    async def write(self, key: str, path: str, data: bytes, *, append: bool = False) -> None:
        path = self._absolute(path)
        flags = ("oflag=append", "conv=notrunc") if append else ()
        reply = await self._send(key, data, "put", posixpath.dirname(path), path, *flags)
        if reply.exit_code != 0:
            raise _os_error(reply.stderr, path)

    async def _prepare(self, key: str, labels: Mapping[str, str]) -> SandboxInfo:
        reply = await self._call(key, "prepare", self._workspace, self._state)
        if reply.exit_code != 0:
            raise BadInput(
                f"the image of sandbox {key} cannot be used: {redact(reply.stderr.strip()[-500:])};"
                " set sandbox.image to one with GNU coreutils, grep, sed and util-linux, whose"
                f" user may write to {self._home}"
            )
        return self._info(key, labels)

    async def _forget_commands(self, key: str) -> None:
        """After a restart. Their processes are gone, so they would never be seen to end."""
        await self._execute(key, ["/bin/sh", "-c", 'rm -rf -- "$0"/*', self._state], {}, "")

    def _info(self, key: str, labels: Mapping[str, str]) -> SandboxInfo:
        return SandboxInfo(
            key=key,
            protocol_version=PROTOCOL_VERSION,
            labels=dict(labels),
            workspace=self._workspace,
            home=self._home,
        )

    @property
    def _state(self) -> str:
        return f"{self._home}/.retinue-commands"

    def _folder(self, name: str) -> str:
        return f"{self._state}/{checked_name(name)}"

    def _absolute(self, path: str) -> str:
        if "\0" in path:
            raise OSError(errno.EINVAL, "a path cannot hold a null byte", path)
        return posixpath.join(self._workspace, path)

    def _launch(self, command: Command) -> bytes:
        """The script that becomes the command. It travels as stdin, since it may hold secrets."""
        if not command.argv:
            raise BadInput("a command's argv is empty; name a program to run")
        check_env(command.env)
        env = {"HOME": self._home, **command.env}
        script = (
            "exec <stdin >>stdout 2>>stderr; rm -f launch stdin; unset RETINUE_SHELL\n"
            f"cd {shlex.quote(self._workspace)} || exit 126\n"
            f"export {shlex.join(f'{name}={value}' for name, value in env.items())}\n"
            f"exec {shlex.join(command.argv)}\n"
        )
        if "\0" in script:
            raise BadInput("a command's arguments and variables cannot hold a null byte; use stdin")
        return script.encode(errors="surrogateescape")

    async def _call(self, key: str, *arguments: object, stdin: str = "") -> ExecResult:
        argv = ["/bin/sh", "-c", 'eval "$RETINUE_SHELL"', "sh", *map(str, arguments)]
        return await self._execute(key, argv, _SCRIPT, stdin)

    async def _send(self, key: str, data: bytes, function: str, *arguments: object) -> ExecResult:
        """Call a function with `data`. Nothing takes effect until all of it has arrived."""
        staged = f"{self._state}/.{uuid.uuid4().hex}"
        size = self._stdin_limit // 4 * 3
        *earlier, last = range(0, len(data) or 1, size)

        def piece(at: int) -> str:
            return base64.b64encode(data[at : at + size]).decode()

        async def stage(at: int) -> None:
            reply = await self._call(key, "stage", staged, f"{at:015}", stdin=piece(at))
            if reply.exit_code != 0:
                raise _os_error(reply.stderr, staged)

        for batch in range(0, len(earlier), 4):
            await asyncio.gather(*map(stage, earlier[batch : batch + 4]))
        return await self._call(key, function, staged, *arguments, stdin=piece(last))


def check_env(env: Mapping[str, str]) -> None:
    for name in env:
        if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
            raise BadInput(
                f"{name!r} cannot name a variable in a cloud sandbox;"
                " use letters, digits and underscores, with no digit first"
            )


def _output(parts: re.Match[str], stdout_at: int, stderr_at: int) -> Output:
    end, status, stdout_size, stderr_size, *streams = parts.groups()
    stdout, stderr = map(base64.b64decode, streams)
    if end is None:
        return Output(stdout=stdout, stderr=stderr)
    # What a background process writes after the end is not the command's output.
    stdout_left = max(int(stdout_size) - stdout_at, 0)
    stderr_left = max(int(stderr_size) - stderr_at, 0)
    stdout, stderr = stdout[:stdout_left], stderr[:stderr_left]
    if _PIECE <= len(stdout) < stdout_left or _PIECE <= len(stderr) < stderr_left:
        return Output(stdout=stdout, stderr=stderr)
    return Output(stdout=stdout, stderr=stderr, exit_code=int(status), timed_out=end != "ended")


def _os_error(stderr: str, path: str) -> OSError:
    reason = redact(stderr.strip().rpartition(": ")[2][-200:]) or "the sandbox gave no reason"
    return OSError(_ERRORS.get(reason, errno.EIO), reason, path)


def _unexpected(action: str, key: str, reply: ExecResult) -> Unavailable:
    said = redact(reply.stderr or reply.stdout)[-300:].strip()
    return Unavailable(f"{action} failed in sandbox {key}, with status {reply.exit_code}: {said!r}")
