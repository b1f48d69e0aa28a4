"""Commands and files, for every provider whose sandboxes run the server in `inside`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping

from retinue.core.errors import BadInput
from retinue.sandboxes.daemon.requests import PART, SystemCallError
from retinue.sandboxes.protocol import Command, Output
from retinue.sandboxes.validation import checked_name


class DaemonClient(ABC):
    """Runs commands and accesses files through the server inside a sandbox."""

    @abstractmethod
    async def _ask(self, key: str, *request: object, wait: float = 0) -> Output:
        """Send a request to a sandbox's server.

        Raises `SystemCallError` if the server reports one.
        """

    async def start(self, key: str, name: str, command: Command) -> None:
        checked_name(name)
        argv = [os.fsencode(word) for word in command.argv]
        if not argv or not argv[0] or any(b"\0" in word for word in argv):
            raise BadInput("a command needs a program, and its words cannot hold a NUL character")
        request = (name, argv, encode_env(command.env), command.stdin, command.timeout)
        await self._ask_about(name, key, "start", *request)

    async def attach(
        self, key: str, name: str, *, stdout_at: int = 0, stderr_at: int = 0, wait: float = 0
    ) -> Output:
        if min(stdout_at, stderr_at) < 0:
            raise BadInput("an offset into a command's output cannot be negative")
        try:
            return await self._ask(key, "attach", name, stdout_at, stderr_at, wait, wait=wait)
        except SystemCallError:
            raise LookupError(f"sandbox {key} has no command named {name}") from None

    async def stop(self, key: str, name: str) -> None:
        await self._ask_about(name, key, "stop", name)

    async def read(self, key: str, path: str, *, offset: int = 0, limit: int) -> bytes:
        data = bytearray()
        while True:
            wanted = max(0, min(PART, limit - len(data)))
            request = ("read", os.fsencode(path), offset + len(data), wanted)
            part = (await self._ask_about(path, key, *request)).stdout[:wanted]
            data += part
            if len(part) < wanted or len(data) >= limit:
                return bytes(data)

    async def write(self, key: str, path: str, data: bytes, *, append: bool = False) -> None:
        for at in range(0, len(data) or 1, PART):
            request = ("write", os.fsencode(path), data[at : at + PART], append or at > 0)
            await self._ask_about(path, key, *request)

    async def _ask_about(self, subject: str, key: str, *request: object) -> Output:
        try:
            return await self._ask(key, *request)
        except SystemCallError as refusal:
            raise refusal.about(subject) from None


def encode_env(env: Mapping[str, str]) -> dict[bytes, bytes]:
    for name, value in env.items():
        if not name or "=" in name or "\0" in name + value:
            raise BadInput(
                f'environment variable {name!r} needs a name without "=", '
                "and no NUL character in its name or value"
            )
    return {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
