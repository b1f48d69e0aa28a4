"""What the fake clouds share: real sandboxes, a network on loopback, and faults on demand."""

import asyncio
import atexit
import contextlib
import ipaddress
import json
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from retinue.sandboxes.local import LocalProvider
from retinue.sandboxes.protocol import Command, SandboxSpec
from retinue.sandboxes.sandbox import Sandbox
from retinue.serving import listen, serving
from tests.sandboxes.on_this_machine import usable

# Inside a sandbox: carries connections to each port through the host's socket, to the same port.
FORWARDER = """
import os, socket, sys, threading

def copy(source, sink):
    try:
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        pass

def accept(listener):
    while True:
        near, far = listener.accept()[0], socket.socket(socket.AF_UNIX)
        far.connect(sys.argv[1])
        far.sendall(b"%d\\n" % listener.getsockname()[1])
        for ends in ((near, far), (far, near)):
            threading.Thread(target=copy, args=ends).start()

listeners = [socket.create_server(("127.0.0.1", int(port))) for port in sys.argv[2:]]
if not os.fork():
    os.closerange(0, 3)
    for listener in listeners:
        threading.Thread(target=accept, args=[listener]).start()
"""


class Refusal(Exception):
    def __init__(self, status, code, message):
        self.status, self.code, self.message = status, code, message


@dataclass
class Fault:
    method: str
    path_end: str
    response: Response
    after: bool


class FakeCloud:
    """An async context manager. Its sandboxes have no network of their own.

    Their "internet", where their policy allows 127.0.0.1, is the loopback ports on which this
    process or a child listens when the sandbox is made, and those in `ports`.
    """

    _engine = None  # one for all, since each new one surveys the machine
    serving = staticmethod(serving)

    def __init__(self):
        self.url = None
        self.ports = set()
        self.requests = []  # "METHOD path"
        self._faults = []
        self._tasks = set()
        self._stack = contextlib.AsyncExitStack()

    def fail(self, method, path_end, status, body=None, *, headers=None, times=1, after=False):
        """Answer the next such requests so. With `after`, they take effect first."""
        response = JSONResponse(body, status, headers)
        self._faults += [Fault(method, path_end, response, after)] * times

    def count(self, method, path_end):
        return sum(r.startswith(f"{method} ") and r.endswith(path_end) for r in self.requests)

    async def __aenter__(self):
        if FakeCloud._engine is None:
            root = Path(tempfile.mkdtemp(prefix="clouds"))
            atexit.register(shutil.rmtree, root)
            FakeCloud._engine = await usable(LocalProvider(root))
        self._root = Path(tempfile.mkdtemp(prefix="cloud"))
        self._stack.callback(shutil.rmtree, self._root)
        self._stack.push_async_callback(self._end)
        self._app = Starlette(routes=self.routes(), exception_handlers={Refusal: self.refused})
        listener = listen()
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        await self._stack.enter_async_context(self.serving(self._serve, listener))
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    async def _end(self):
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for info in await self._engine.list({"cloud": self.url}):
            await self._engine.delete(info.key)

    async def _serve(self, scope, receive, send):
        method, path = scope.get("method", "GET"), scope["path"]
        self.requests.append(f"{method} {path}")
        due = (f for f in self._faults if f.method == method and path.endswith(f.path_end))
        fault = next(due, None)
        if fault is None:
            with contextlib.suppress(asyncio.CancelledError):  # the fake is closing
                await self._app(scope, receive, send)
            return
        self._faults.remove(fault)
        if fault.after:
            await self._app(scope, receive, lambda _: asyncio.sleep(0))
        else:
            await Request(scope, receive).body()
        await fault.response(scope, receive, send)

    def later(self, work):
        task = asyncio.create_task(work)
        self._tasks.add(task)
        return task

    async def boot(self, name, *, env, online, always=(), programs=()):
        """A real sandbox. It reaches the ports in `always`, and the others only if `online`."""
        ports = {*always, *((*self.ports, *_listening_ports()) if online else ())}
        folder = self._root / name
        folder.mkdir(0o755, exist_ok=True)
        labels = {"cloud": self.url}
        spec = SandboxSpec(key=name, labels=labels, env=env, programs=programs, bridge_dir=folder)
        spec = replace(spec, keeps_files=True)
        sandbox = Sandbox(self._engine, await self._engine.create(spec))
        if ports:
            path = folder / "net.sock"
            server = await asyncio.start_unix_server(
                lambda *near: self.later(_carry(near, ports)), path
            )
            self._stack.callback(server.close)
            path.chmod(0o666)
            argv = ["python3", "-IS", "-", f"{sandbox.info.bridge_dir}/net.sock", *map(str, ports)]
            started = await sandbox.run(Command(argv=argv, stdin=FORWARDER.encode()))
            assert started.exit_code == 0, started.stderr
        return sandbox

    async def halt(self, name):
        await self._engine.delete(name)

    async def power_off(self, name):
        """End its processes, and keep its files for `power_on`."""
        await self._engine._end(self._engine._folder(name))

    async def power_on(self, name):
        assert await self._engine.restart(name)


def _listening_ports():
    ports = set()
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            sockets = process.net_connections("tcp4")
            ports |= {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}
    return ports


async def _carry(near, ports):
    with contextlib.suppress(OSError), contextlib.closing(near[1]):
        if (port := int(await near[0].readline())) in ports:
            await splice(near, await asyncio.open_connection("127.0.0.1", port))


async def splice(near, far):
    """Copy both ways between two pairs of a reader and a writer, and then close the far one."""

    async def copy(reader, writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
        writer.write_eof()

    with contextlib.closing(far[1]):
        await asyncio.gather(copy(near[0], far[1]), copy(far[0], near[1]))


def is_loopback(entry):
    """Whether an entry of an egress policy allows 127.0.0.1."""
    try:
        return ipaddress.ip_address("127.0.0.1") in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        return entry == "localhost"


def only(value, keys, where="the body"):
    """`value`, if it is an object with none but these keys, which spaces separate."""
    if unknown := set(value) - set(keys.split()):
        raise Refusal(400, "VALIDATION_ERROR", f"{where} has unknown keys: {sorted(unknown)}")
    return value


def require(condition, message, code="VALIDATION_ERROR", status=400):
    if not condition:
        raise Refusal(status, code, message)


async def json_body(request, limit):
    body = await request.body()
    require(len(body) <= limit, "the body is too large", "PAYLOAD_TOO_LARGE", 413)
    return json.loads(body)
