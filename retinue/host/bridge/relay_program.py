"""The relay. It runs inside a sandbox, on Python 3.8 or later with only the standard library.

Arguments: the bridge's socket folder or URL, and the base timeout in seconds. A request for a path
goes to the bridge, and is repeated under one id until a host answers. A request for a URL or a
tunnel goes to the egress proxy. Each connection carries one request. Slow imports are deferred.
"""

from __future__ import annotations

import io
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from http.client import HTTPException, HTTPMessage, HTTPResponse, IncompleteRead, parse_headers
from typing import Any, cast
from urllib.parse import unquote, urlsplit

TICK = 0.2
CLOSE, CHUNKED = "Connection: close", "Transfer-Encoding: chunked"
HOP_BY_HOP = ("connection", "keep-alive", "proxy-connection")
FRAMING = ("content-length", "transfer-encoding")
OUR_OWN = (*HOP_BY_HOP, *FRAMING, "upgrade", "expect")
BROKEN = (OSError, ValueError, HTTPException)


class Disconnected(Exception):
    """The client has disconnected."""


class FatalError(Exception):
    """Repeating the request would not help."""


class Link(io.RawIOBase):
    """A connection that calls `watch` with the length of each wait. `watch` may raise to end it.

    `http.client` reads from it. It could not go on reading a socket after a timeout.
    """

    def __init__(self, sock: socket.socket, watch: Callable[[float], None] = lambda _: None):
        self.sock, self.watch = sock, watch
        sock.settimeout(TICK)
        if sock.family != socket.AF_UNIX:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self.watching(self.sock.send, rest[: 1 << 16]) :]

    def readinto(self, buffer: Any) -> int:
        return self.watching(self.sock.recv_into, buffer)

    def watching(self, transfer: Callable[[Any], int], buffer: Any) -> int:
        since = time.monotonic()
        while True:
            try:
                return transfer(buffer)
            except socket.timeout as error:  # noqa: UP041 (they differ before Python 3.10)
                if error.errno:  # a real connection timeout, not our polling interval
                    raise
            self.watch(time.monotonic() - since)

    def readable(self) -> bool:
        return True

    def makefile(self, _: str = "rb") -> io.BufferedReader:
        return io.BufferedReader(self, 1 << 16)

    def response(self, method: str) -> HTTPResponse:
        response = HTTPResponse(cast(socket.socket, self), method=method)
        response.begin()
        return response


class Exchange:
    """A client's request, and the ways to answer it."""

    def __init__(self, client: Link, reader: io.BufferedReader, line: str, bridge: str) -> None:
        self.client, self.reader, self.bridge = client, reader, bridge
        self.method, self.target, self.version = line.split(" ")
        self.headers = parse_headers(reader)
        self.remote = "://" in bridge
        self.committed = False  # part of a response was sent, so no retry is possible

    def check_connection(self) -> None:
        self.client.sock.setblocking(False)
        try:
            with suppress(BlockingIOError):
                if not self.client.sock.recv(1, socket.MSG_PEEK):
                    raise Disconnected
        except OSError as error:
            raise Disconnected from error
        self.client.sock.settimeout(TICK)

    def tell(self, data: bytes) -> None:
        try:
            self.client.send(data)
        except OSError as error:
            raise Disconnected from error

    def answer(self, status: str, headers: list[str], body: bytes) -> None:
        length = f"Content-Length: {len(body)}"
        self.tell(head(f"HTTP/1.1 {status}", *headers, length, CLOSE) + body)

    def repeat(self, attempt: Callable[[], None]) -> None:
        pause = 0.02
        while True:
            try:
                return attempt()
            except FatalError as error:
                body = f"Retinue's relay: {error}\n".encode()
                return self.answer("502 Bad Gateway", ["Content-Type: text/plain"], body)
            except BROKEN:
                if self.committed:
                    raise
            time.sleep(pause)
            pause = min(pause * 2, 1 if self.remote else TICK)
            self.check_connection()

    def dial_socket(self, name: str) -> Link:
        os.chdir(self.bridge)  # the whole path may be too long for a socket's address
        inode = os.stat(name).st_ino

        def watch(_: float) -> None:
            self.check_connection()
            if os.stat(name).st_ino != inode:
                raise ConnectionResetError("another host has taken over")

        link = Link(socket.socket(socket.AF_UNIX), watch)
        link.sock.connect(name)
        return link


class BridgeCall(Exchange):
    def run(self, base_timeout: float) -> None:
        if self.headers.get("expect", "").lower() == "100-continue":
            self.tell(head("HTTP/1.1 100 Continue"))
        self.body = b"".join(self.pieces_of_body())
        self.id = os.urandom(16).hex()
        self.mcp = self.method == "POST" and self.target.partition("?")[0].endswith("/mcp")
        self.base_timeout, self.last_heard = base_timeout, time.monotonic()
        self.rpc_id: object = None  # known once the answer has become an event stream
        self.repeat(self.attempt)

    def pieces_of_body(self) -> Iterator[bytes]:
        """The standard library reads chunks only in a response."""
        if "chunked" not in self.headers.get("transfer-encoding", "").lower():
            size = int(self.headers.get("content-length", 0))
            if len(body := self.reader.read(size)) < size:
                raise Disconnected
            yield body
            return
        while size := int(self.reader.readline().partition(b";")[0], 16):
            yield self.reader.read(size)
            self.reader.readline()
        parse_headers(self.reader)  # the trailers

    def attempt(self) -> None:
        if self.remote:
            link, prefix, headers = dial_url(self.bridge)
            link.watch = self.watch_url
        else:
            link, prefix, headers = self.dial_socket("bridge.sock"), "", ["Host: localhost"]
        headers += [f"Content-Length: {len(self.body)}", f"X-Retinue-Call: {self.id}"]
        headers += lines(self.headers, *OUR_OWN, "host", "x-retinue-call", "accept-encoding")
        with closing(link.sock):
            with suppress(OSError):  # a refusal may come before the body has been read
                line = f"{self.method} {prefix}{self.target} HTTP/1.1"
                link.send(head(line, *headers) + self.body)
            self.pass_on(link.response(self.method))

    def pass_on(self, response: HTTPResponse) -> None:
        code, ours = response.status, response.getheader("x-retinue-bridge")
        lost = self.remote and not ours and (code in (404, 408, 429) or code >= 500)
        if lost or (ours and code == 503 and response.getheader("x-retinue-retry")):
            raise ConnectionRefusedError("no host took the request")
        status, headers = f"{code} {response.reason}", lines(response.headers, *OUR_OWN)
        if self.mcp or response.length == 0:
            return self.answer(status, headers, response.read())
        # Chunked, so that a stream which is cut lacks its last chunk, and the client can tell.
        self.committed = True
        self.tell(head(f"HTTP/1.1 {status}", *headers, CHUNKED, CLOSE))
        while data := response.read1(1 << 16):
            self.tell(chunk(data))
        if response.length:
            raise IncompleteRead(b"", response.length)
        return self.tell(chunk(b""))

    def watch_url(self, silence: float) -> None:
        # A frozen host just goes silent. An MCP call is safe to repeat, but a model call is not.
        self.check_connection()
        if silence > self.base_timeout * (2 if self.mcp else 40):
            raise TimeoutError

    def check_connection(self) -> None:
        super().check_connection()
        if not self.mcp or time.monotonic() - self.last_heard < self.base_timeout:
            return
        self.last_heard = time.monotonic()
        if self.rpc_id is None and "text/event-stream" in self.headers.get("accept", ""):
            self.rpc_id = json_object(self.body).get("id")
            if self.rpc_id is not None:
                headers = "Content-Type: text/event-stream", "Cache-Control: no-cache"
                self.tell(head("HTTP/1.1 200 OK", *headers, CHUNKED, CLOSE))
        if self.rpc_id is not None:
            self.tell(chunk(b": waiting\n\n"))

    def answer(self, status: str, headers: list[str], body: bytes) -> None:
        if self.rpc_id is None:
            return super().answer(status, headers, body)
        import json

        message = json_object(body)
        if "jsonrpc" not in message or message.get("id") != self.rpc_id:
            text = f"HTTP {status[:3]}: {body[:2000].decode(errors='replace')}"
            error = {"code": -32603, "message": text}
            message = {"jsonrpc": "2.0", "id": self.rpc_id, "error": error}
        event = f"event: message\ndata: {json.dumps(message)}\n\n"
        return self.tell(chunk(event.encode()) + chunk(b""))


class ProxyConnection(Exchange):
    def run(self) -> None:
        tunnel = self.method == "CONNECT"
        url = urlsplit(f"//{self.target}" if tunnel else self.target)
        own = dial_loopback(url.hostname or "", url.port or 80)
        if own is None:
            return self.repeat(self.through_host)
        with closing(own.sock):
            answers = own.makefile()
            if tunnel:
                self.tell(head("HTTP/1.1 200 Connection established"))
            else:
                path = url._replace(scheme="", netloc="", path=url.path or "/").geturl()
                own.send(last_head(f"{self.method} {path} {self.version}", self.headers))
            self.copy_upward(own)
            while not tunnel:
                line, headers = first_line(answers), parse_headers(answers)
                if line[9:12] not in ("100", "102", "103"):
                    self.tell(last_head(line, headers))
                    break
                self.tell(head(line, *lines(headers)))
            return self.copy_downward(answers)

    def through_host(self) -> None:
        if self.remote:
            raise FatalError("this sandbox has no egress proxy")
        link = self.dial_socket(self.proxy_socket())
        with closing(link.sock):
            link.send(head(f"{self.method} {self.target} {self.version}", *lines(self.headers)))
            answers, has_body = link.makefile(), any(name in self.headers for name in FRAMING)
            # Until its answer begins, such a request can be repeated.
            if self.method in ("CONNECT", "GET", "HEAD") and not (has_body or answers.peek()):
                raise ConnectionResetError("the connection closed early")
            self.copy_upward(link)
            self.copy_downward(answers)

    def proxy_socket(self) -> str:
        """In a shared sandbox, a server that has outlived its worker uses another worker's."""
        from glob import glob

        os.chdir(self.bridge)
        found = glob("proxy.sock") or glob("*/proxy.sock") or glob("../*/proxy.sock")
        return max(found, key=os.path.getmtime, default="proxy.sock")  # a live one is touched

    def copy_upward(self, server: Link) -> None:
        def copy() -> None:
            with suppress(OSError):
                for data in iter(self.reader.read1, b""):
                    server.send(data)
                server.sock.shutdown(socket.SHUT_WR)

        self.committed = True
        threading.Thread(target=copy, daemon=True).start()

    def copy_downward(self, answers: io.BufferedReader) -> None:
        for data in iter(answers.read1, b""):
            self.tell(data)

    def check_connection(self) -> None:
        if not self.committed:  # after that, the other thread reads the client
            super().check_connection()


def first_line(reader: io.BufferedReader) -> str:
    if not (line := reader.readline()):
        raise ConnectionResetError("the connection closed early")
    return line.decode("latin-1").rstrip("\r\n")


def lines(headers: HTTPMessage, *without: str) -> list[str]:
    return [f"{name}: {value}" for name, value in headers.items() if name.lower() not in without]


def head(*parts: str) -> bytes:
    return "\r\n".join([*parts, "", ""]).encode("latin-1")


def last_head(line: str, headers: HTTPMessage) -> bytes:
    """Marked as the connection's last, unless it changes the protocol."""
    kept = lines(headers) if "upgrade" in headers else [*lines(headers, *HOP_BY_HOP), CLOSE]
    return head(line, *kept)


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def json_object(text: bytes) -> dict[str, object]:
    import json

    with suppress(ValueError):
        value = json.loads(text)
        return value if isinstance(value, dict) else {}
    return {}


def dial_loopback(host: str, port: int) -> Link | None:
    """The sandbox's own server at that address, the relay included, if there is one."""
    numeric = host.replace(".", "").isdigit()
    if host in ("localhost", "::1", "0.0.0.0") or (numeric and host.startswith("127.")):
        with suppress(OSError):
            return Link(socket.create_connection((host, port)))
    return None


def dial_url(bridge: str) -> tuple[Link, str, list[str]]:
    """A connection towards the bridge, with the prefix and headers that requests on it need."""
    import base64
    import ssl
    from urllib.request import getproxies, proxy_bypass

    url = hop = urlsplit(bridge)
    secure = url.scheme == "https"
    proxy = None if proxy_bypass(url.netloc) else getproxies().get(url.scheme)
    prefix, headers, login = url.path.rstrip("/"), [f"Host: {url.netloc}"], []
    if proxy:
        hop = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    if hop.username:
        secret = base64.b64encode(unquote(f"{hop.username}:{hop.password or ''}").encode())
        login = [f"Proxy-Authorization: Basic {secret.decode()}"]
    port = hop.port or (443 if hop.scheme == "https" else 80)
    sock = socket.create_connection((hop.hostname, port), timeout=10)
    if not secure:
        return Link(sock), f"http://{url.netloc}{prefix}" if proxy else prefix, headers + login
    if proxy:
        authority = url.netloc if url.port else f"{url.netloc}:443"
        sock.sendall(head(f"CONNECT {authority} HTTP/1.1", *headers, *login))
        answer = Link(sock, give_up).response("CONNECT")
        if answer.status != 200:
            failure = FatalError if answer.status in (401, 403, 407) else OSError
            said = f"{answer.status} {answer.reason}"
            raise failure(f"the sandbox's proxy answered {said} for {authority}")
    sock.settimeout(10)
    try:
        sock = ssl.create_default_context().wrap_socket(sock, server_hostname=url.hostname)
    except ssl.SSLCertVerificationError as error:
        raise FatalError(f"the sandbox does not trust {url.netloc}: {error}") from error
    return Link(sock), prefix, headers


def give_up(silence: float) -> None:
    if silence > 10:
        raise TimeoutError


def serve(sock: socket.socket, bridge: str, base_timeout: float) -> None:
    with sock, suppress(Disconnected, *BROKEN), ExitStack() as leaving:
        leaving.callback(sock.shutdown, socket.SHUT_RDWR)  # closing would wait for other threads
        client = Link(sock)
        line = first_line(reader := client.makefile())
        if line.partition(" ")[2].startswith("/"):
            BridgeCall(client, reader, line, bridge).run(base_timeout)
        else:
            ProxyConnection(client, reader, line, bridge).run()


def main(bridge: str, base_timeout: str) -> None:
    with open("port", "a+") as record:
        record.seek(0)
        port = int(record.read() or 0)
        listener = socket.create_server(("127.0.0.1", port), backlog=1024)
        if not port:
            for stream in record, sys.stdout:
                print(listener.getsockname()[1], file=stream, flush=True)
    while True:
        arguments = listener.accept()[0], bridge, float(base_timeout)
        threading.Thread(target=serve, args=arguments, daemon=True).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
