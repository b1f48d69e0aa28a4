"""The egress proxy. A connection carries one request, so each request is checked."""

import asyncio
import re
import socket
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from ipaddress import ip_address

import h11

from retinue.core.graph.egress import allows, allows_address, is_public
from retinue.core.graph.models.sandbox import EgressPolicy
from retinue.host.bridge.upstream_proxy import UpstreamProxy

MAX_CONNECTIONS = 256
MAX_HEAD_BYTES = 64 * 1024
HEAD_SECONDS = 30.0
CONNECT_SECONDS = 10.0  # for each address
IDLE_SECONDS = 900.0

_AUTHORITY = r"(?P<authority>(?P<host>[\w.-]{1,254}|\[[0-9a-f:.]{2,45}\])(:(?P<port>\d{1,5}))?)"
_TUNNEL = re.compile(_AUTHORITY, re.ASCII | re.IGNORECASE)
_URL = re.compile(rf"http://([^/?@]*@)?{_AUTHORITY}(?P<path>[/?].*)?", re.ASCII | re.IGNORECASE)
_HOP_BY_HOP = {b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"te"}
_HOP_BY_HOP |= {b"upgrade", b"host"}


@dataclass(frozen=True, kw_only=True)
class ProxyOptions:
    """What differs between the install step's proxy and the usual one."""

    setting: str = "sandbox.egressPolicy.allowDomains"  # named in refusals
    refusal: str | None = None  # the reason for every refusal, if no setting would help
    upstream: bool = False  # go through the host's own proxy, if it has one
    on_connect: Callable[[str], None] | None = None  # gets each host:port that is reached


class _Declined(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status, self.reason = status, reason


@dataclass(frozen=True)
class _Target:
    host: str
    port: int
    authority: str
    path: str | None  # None: a tunnel

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @classmethod
    def of(cls, request: h11.Request) -> "_Target":
        tunnel = request.method == b"CONNECT"
        parts = (_TUNNEL if tunnel else _URL).fullmatch(request.target.decode())
        if parts is None or not 0 < (port := int(parts["port"] or (443 if tunnel else 80))) < 65536:
            raise _Declined(400, "this proxy takes CONNECT host:port, or a full http:// URL")
        path = None if tunnel else "/" + (parts["path"] or "").removeprefix("/")
        return cls(parts["host"].strip("[]"), port, parts["authority"], path)


@dataclass(frozen=True)
class _Peer:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    http: h11.Connection
    deadline: asyncio.Timeout  # shared by both peers: traffic in either direction extends it

    async def read(self) -> bytes:
        data = await self.reader.read(1 << 16)
        if self.http.their_state is not h11.IDLE:  # slowly sent headers do not extend the deadline
            self.allow(IDLE_SECONDS)
        return data

    def allow(self, seconds: float) -> None:
        if not self.deadline.expired():
            self.deadline.reschedule(asyncio.get_running_loop().time() + seconds)

    async def write(self, data: bytes) -> None:
        self.writer.write(data)
        await self.writer.drain()

    async def receive(self) -> h11.Event:
        while not isinstance(event := self.http.next_event(), h11.Event):
            self.http.receive_data(await self.read())
        return event

    async def send(self, event: h11.Event) -> None:
        await self.write(self.http.send(event) or b"")


class _Proxy:
    def __init__(
        self,
        policy: EgressPolicy | None,
        on_refusal: Callable[[str], None] | None,
        options: ProxyOptions,
    ) -> None:
        self.policy = policy
        self.on_refusal = on_refusal
        self.options = options
        self.connections: set[asyncio.Task[None]] = set()
        # A separate pool, so that a sandbox's slow DNS look-ups cannot block the host's other work.
        self.resolver = ThreadPoolExecutor(8, "egress")

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self.connections) >= MAX_CONNECTIONS:
            writer.write(_answer(503, f"more than {MAX_CONNECTIONS} connections at once"))
            writer.close()
            return
        task = asyncio.create_task(self.serve(reader, writer))
        self.connections.add(task)
        task.add_done_callback(self.connections.discard)
        task.add_done_callback(lambda _: _abort(writer.transport))

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):  # a timeout too
            async with asyncio.timeout(HEAD_SECONDS) as deadline:
                http = h11.Connection(h11.SERVER, MAX_HEAD_BYTES)
                try:
                    await self.carry(_Peer(reader, writer, http, deadline))
                except _Declined as declined:
                    writer.write(_answer(declined.status, declined.reason))
                except h11.ProtocolError as protocol_error:
                    if http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
                        bad_request = http.their_state is h11.ERROR
                        status = protocol_error.error_status_hint if bad_request else 502
                        writer.write(_answer(status, f"bad HTTP: {protocol_error}"))
                writer.close()
                await writer.wait_closed()

    async def carry(self, client: _Peer) -> None:
        request = await client.receive()
        if not isinstance(request, h11.Request):
            return
        client.allow(IDLE_SECONDS)
        target = _Target.of(request)
        upstream = self.upstream_for(target)
        addresses = await self.judge(target, must_resolve=upstream is None)
        if upstream and not any(ip_address(each).is_loopback for each in addresses):
            reader, writer = await _connect_through(upstream, target)
            path, extra = f"http://{target.authority}{target.path}", upstream.headers
        else:
            reader, writer = await _connect(target, addresses)
            path, extra = str(target.path), []
        if self.options.on_connect:
            self.options.on_connect(str(target))
        server = _Peer(reader, writer, h11.Connection(h11.CLIENT, MAX_HEAD_BYTES), client.deadline)
        try:
            if target.path is None:
                await _tunnel(client, server)
            else:
                headers = [(b"Host", target.authority.encode()), *extra, *_passed_on(request)]
                await server.send(h11.Request(method=request.method, target=path, headers=headers))
                await _until_one_ends(_request_body(client, server), _response(server, client))
        finally:
            writer.transport.abort()

    def upstream_for(self, target: _Target) -> UpstreamProxy | None:
        if not self.options.upstream:
            return None
        scheme = "https" if target.path is None else "http"
        return UpstreamProxy.for_target(scheme, target.host, target.port)

    async def judge(self, target: _Target, *, must_resolve: bool) -> list[str]:
        """Return the addresses that the proxy may connect to. An unlisted name is not looked up.

        Behind an upstream proxy the host often cannot resolve public names, and need not.
        """
        host, port = target.host, target.port
        if not allows(self.policy, host, port):
            raise self.refuse(target, private=_is_private_literal(host))
        try:
            found = await asyncio.get_running_loop().run_in_executor(
                self.resolver, socket.getaddrinfo, host, port, 0, socket.SOCK_STREAM
            )
        except (OSError, UnicodeError) as error:
            if not must_resolve:
                return []
            raise _Declined(502, f"cannot resolve {host}: {error}") from error
        addresses = [str(entry[4][0]) for entry in found]
        allowed = [a for a in addresses if allows_address(self.policy, host, port, ip_address(a))]
        if not allowed:
            raise self.refuse(target, private=True)
        return allowed

    def refuse(self, target: _Target, *, private: bool) -> _Declined:
        setting = self.options.setting
        if self.options.refusal:
            why = self.options.refusal
        elif self.policy is None or self.policy.mode == "blocked":
            why = f'egress is blocked; set the mode to "strict" and add it to {setting}'
        elif private:
            why = f'it is a loopback or private address; to allow it, add "{target}" to {setting}'
        else:
            why = f'it is not listed; to allow it, add "{target}" to {setting}'
        if self.on_refusal:
            self.on_refusal(f"{target}: {why}")
        return _Declined(403, f"refused {target}: {why}")


@asynccontextmanager
async def proxying(
    listener: socket.socket,
    policy: EgressPolicy | None,
    on_refusal: Callable[[str], None] | None,
    options: ProxyOptions | None = None,
) -> AsyncIterator[set[asyncio.Task[None]]]:
    proxy = _Proxy(policy, on_refusal, options or ProxyOptions())
    server = await asyncio.start_server(proxy.accept, sock=listener, backlog=1024)
    try:
        yield proxy.connections
    finally:
        server.close()
        proxy.resolver.shutdown(wait=False, cancel_futures=True)
        for connection in proxy.connections:
            connection.cancel()
        await asyncio.gather(*proxy.connections, return_exceptions=True)


def _is_private_literal(host: str) -> bool:
    try:
        return not is_public(ip_address(host))
    except ValueError:
        return False


async def _connect(
    target: _Target, addresses: list[str]
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    for address in addresses:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                return await asyncio.open_connection(address, target.port)
        except OSError as error:
            why = str(error) or "timed out"
    raise _Declined(502, f"cannot connect to {target}: {why}")


async def _connect_through(
    upstream: UpstreamProxy, target: _Target
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    try:
        async with asyncio.timeout(HEAD_SECONDS):
            return await upstream.connect(str(target) if target.path is None else None)
    except (OSError, ValueError) as error:
        why = "its URL is not valid" if isinstance(error, ValueError) else str(error) or "timed out"
        raise _Declined(502, f"cannot reach {target} through the host's proxy: {why}") from None


async def _tunnel(client: _Peer, server: _Peer) -> None:
    async def copy(source: _Peer, sink: _Peer) -> None:
        while data := await source.read():
            source.allow(IDLE_SECONDS)
            await sink.write(data)
        sink.writer.write_eof()

    async def upward() -> None:
        await server.write(client.http.trailing_data[0])
        await copy(client, server)
        await asyncio.Future()  # a client that has finished sending may still be listening

    await client.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
    await _until_one_ends(upward(), copy(server, client))


async def _request_body(client: _Peer, server: _Peer) -> None:
    """Ends when the client disconnects.

    Anything that it sends after its first request is dropped.
    """
    while client.http.their_state is h11.SEND_BODY:
        event = await client.receive()
        with suppress(ConnectionError):  # a server may answer without reading it all
            await server.send(event)
    while await client.read():
        pass


async def _response(server: _Peer, client: _Peer) -> None:
    while client.http.our_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
        event = await server.receive()
        if isinstance(event, h11.Response):
            event = h11.Response(
                status_code=event.status_code, reason=event.reason, headers=_passed_on(event)
            )
        elif isinstance(event, h11.InformationalResponse):
            event = h11.InformationalResponse(status_code=event.status_code, headers=[])
        await client.send(event)


async def _until_one_ends(*steps: Coroutine[None, None, None]) -> None:
    tasks = [asyncio.create_task(step) for step in steps]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _passed_on(message: h11.Request | h11.Response) -> list[tuple[bytes, bytes]]:
    dropped = set(_HOP_BY_HOP)
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        dropped.add(b"content-length")  # with both, a server could see two requests in one
    kept = [header for header in message.headers.raw_items() if header[0].lower() not in dropped]
    return [*kept, (b"Connection", b"close")]


def _abort(transport: asyncio.WriteTransport) -> None:
    """In Python 3.11, `abort` raises on a transport that has closed after sending its buffer."""
    if transport.get_write_buffer_size() or not transport.is_closing():
        transport.abort()


def _answer(status: int, reason: str) -> bytes:
    body = f"Retinue's egress proxy: {reason}\n".encode()
    # Clients show only the status line of a failed CONNECT, so it includes the reason.
    phrase = f"Retinue {reason}" if status == 403 else HTTPStatus(status).phrase
    return (
        f"HTTP/1.1 {status} {phrase}\r\nContent-Type: text/plain; charset=utf-8\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    ).encode() + body
