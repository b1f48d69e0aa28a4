"""Servers on loopback that tests script byte by byte, and a sandbox to reach them from."""

import asyncio
import shutil
import ssl
import uuid
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from retinue.host.bridge.sockets import published
from retinue.sandboxes.process import ProcessProvider
from retinue.sandboxes.protocol import SandboxSpec
from retinue.sandboxes.sandbox import Sandbox
from retinue.serving import listen
from tests.needs import missing


@dataclass
class Seen:
    line: str
    headers: dict
    body: bytes


def reply(status=200, body=b"ok", *headers):
    lines = [f"HTTP/1.1 {status} Scripted", f"Content-Length: {len(body)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + body


class Scripted:
    """Answers the nth request with the nth step, and later ones with the last.

    A step is bytes to send before hanging up, or an async function of the reader and writer.
    """

    def __init__(self, *steps):
        self.steps, self.seen, self.tasks = steps or [reply()], [], set()

    async def answer(self, reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            line, *fields = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = {k.lower(): v.strip() for k, v in (f.split(":", 1) for f in fields)}
            body = await reader.readexactly(int(headers.get("content-length", 0)))
            step = self.steps[min(len(self.seen), len(self.steps) - 1)]
            self.seen.append(Seen(line, headers, body))
            writer.write(step) if isinstance(step, bytes) else await step(reader, writer)

    def accept(self, reader, writer):
        task = asyncio.create_task(self.answer(reader, writer))
        task.add_done_callback(lambda _: writer.close())
        self.tasks.add(task)

    @asynccontextmanager
    async def on(self, listener, ssl=None):
        server = await asyncio.start_server(self.accept, sock=listener, ssl=ssl)
        try:
            yield self
        finally:
            server.close()
            for task in self.tasks:
                task.cancel()

    @asynccontextmanager
    async def on_loopback(self, ssl=None):
        listener = listen()
        self.port = listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        async with self.on(listener, ssl):
            yield self

    @asynccontextmanager
    async def as_host(self, folder, name="bridge"):
        async with published(folder, name, tcp=False) as listener, self.on(listener):
            yield self

    @property
    def call_ids(self):
        return [request.headers["x-retinue-call"] for request in self.seen]


async def silence(reader, _):
    await reader.read()


@asynccontextmanager
async def sandbox_in(root, provider=None, **options):
    provider = provider or ProcessProvider(root / "sandboxes")
    spec = SandboxSpec(key=uuid.uuid4().hex, lifetime_seconds=180, **options)
    await provider.check(spec)
    try:
        yield Sandbox(provider, await provider.create(spec))
    finally:
        await provider.delete(spec.key)


async def certificate(folder):
    """A server's TLS context for `localhost`, and the file by which clients trust it."""
    if not shutil.which("openssl"):
        missing("openssl is not installed")
    cert, key = folder / "cert.pem", folder / "key.pem"
    making = await asyncio.create_subprocess_exec(
        *("openssl", "req", "-x509", "-nodes", "-days", "1", "-subj", "/CN=localhost"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
        *("-addext", "subjectAltName=DNS:localhost", "-out", cert, "-keyout", key),
        stderr=asyncio.subprocess.DEVNULL,
    )
    assert await making.wait() == 0
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(cert, key)
    return context, cert
