"""Sending a request to a sandbox's server, which may be slow or send a malformed reply."""

import asyncio
import marshal
import os
import socket
from contextlib import suppress
from typing import Any

from retinue.core.errors import Unavailable
from retinue.sandboxes.daemon.folder import Folder
from retinue.sandboxes.daemon.image import MARSHAL_VERSION
from retinue.sandboxes.protocol import Output

PART = 1 << 20
TIMEOUT_SECONDS = 60.0
_LONGEST_HEAD = 64


class SystemCallError(Exception):
    """The server's system call failed."""

    def __init__(self, number: int) -> None:
        self.number = number

    def about(self, name: str) -> OSError:
        return OSError(self.number, os.strerror(self.number), name)


async def ask(folder: Folder, *request: Any, wait: float = 0) -> Output:
    body = marshal.dumps(request, MARSHAL_VERSION)
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.setblocking(False)
            with suppress(OSError):  # where it is allowed, a file's part then goes in one write
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * PART)
            async with asyncio.timeout(wait + TIMEOUT_SECONDS):
                await _connect(connection, folder)
                loop = asyncio.get_running_loop()
                await loop.sock_sendall(connection, len(body).to_bytes(8, "big") + body)
                return await read_reply(connection)
    except (FileNotFoundError, ConnectionError):
        raise folder.gone() from None
    except TimeoutError:
        raise Unavailable(
            f"sandbox {folder.key} does not answer; is the machine overloaded?"
        ) from None
    except ValueError:
        raise Unavailable(f"sandbox {folder.key} gave a malformed reply; delete it") from None


async def _connect(connection: socket.socket, folder: Folder) -> None:
    while True:
        try:
            with folder.address() as address:
                return connection.connect(address)
        except BlockingIOError:  # its queue is full, and a unix socket does not say when it is not
            await asyncio.sleep(0.05)


async def read_reply(connection: socket.socket) -> Output:
    data = bytearray()

    async def receive() -> None:
        part = await asyncio.get_running_loop().sock_recv(connection, 1 << 16)
        if not part:
            raise ConnectionResetError
        data.extend(part)

    while b"\n" not in data and len(data) < _LONGEST_HEAD:
        await receive()
    start = data.index(b"\n", 0, _LONGEST_HEAD) + 1
    error, exit_code, timed_out, first, second = map(int, data[:start].split())
    if not (0 <= first <= PART and 0 <= second <= PART and 0 <= error < 256 and exit_code < 256):
        raise ValueError
    if error:
        raise SystemCallError(error)
    middle = start + first
    while len(data) < middle + second:
        await receive()
    return Output(
        stdout=bytes(data[start:middle]),
        stderr=bytes(data[middle : middle + second]),
        exit_code=None if exit_code < 0 else exit_code,
        timed_out=bool(timed_out),
    )
