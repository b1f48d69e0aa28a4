"""The relay. It runs inside a sandbox, on Python 3.8 or later with only the standard library.

Arguments: the bridge's socket folder or URL, and the base timeout in seconds. A request for a path
goes to the bridge, and is repeated under one id until a host answers. A request for a URL or a
tunnel goes to the egress proxy. Each connection carries one request. Slow imports are deferred.
"""

from __future__ import annotations

import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress

TICK = 0.2
CLOSE, CHUNKED = "Connection: close", "Transfer-Encoding: chunked"
HOP_BY_HOP = ("connection", "keep-alive", "proxy-connection")
FRAMING = ("content-length", "transfer-encoding")
OUR_OWN = (*HOP_BY_HOP, *FRAMING, "upgrade", "expect")


class Disconnected(Exception):
    """The client has disconnected."""


class FatalError(Exception):
    """Repeating the request would not help."""


class Head:
    def __init__(self, text: bytes) -> None:
        start, *self.lines = text.decode("latin-1").split("\r\n")
        self.start = [*start.split(" ", 2), ""][:3]

    def __getitem__(self, name: str) -> str:
        fields = (line.partition(":") for line in self.lines)
        return next((value.strip() for key, _, value in fields if key.lower() == name), "")

    def encode(self, *added: str, without: tuple[str, ...] = ()) -> bytes:
        kept = [line for line in self.lines if line.partition(":")[0].lower() not in without]
        return "\r\n".join([" ".join(self.start), *kept, *added, "", ""]).encode("latin-1")

    def closing(self) -> bytes:
        return self.encode() if self["upgrade"] else self.encode(CLOSE, without=HOP_BY_HOP)


class Link:
    """A connection that calls `watch` with the length of each wait. `watch` may raise to end it."""

    def __init__(self, sock: socket.socket, watch: Callable[[float], None] = lambda _: None):
        self.sock, self.watch, self.unread = sock, watch, b""
        self.close = sock.close
        sock.settimeout(TICK)
        if sock.family != socket.AF_UNIX:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, data: bytes) -> None:
        rest, since = memoryview(data), time.monotonic()
        while rest:
            try:
                rest, since = rest[self.sock.send(rest[: 1 << 16]) :], time.monotonic()
            except socket.timeout as error:  # noqa: UP041 (they differ before Python 3.10)
                self.waited(error, since)

    def receive(self) -> bytes:
        data, self.unread, since = self.unread, b"", time.monotonic()
        while True:
            try:
                return data or self.sock.recv(1 << 16)
            except socket.timeout as error:  # noqa: UP041
                self.waited(error, since)

    def waited(self, error: OSError, since: float) -> None:
        if error.errno:  # a real connection timeout, not our polling interval
            raise error
        self.watch(time.monotonic() - since)

    def more(self) -> bytes:
        if data := self.receive():
            return data
        raise ConnectionResetError("the connection closed early")

    def until(self, mark: bytes) -> bytes:
        data = self.more()
        while mark not in data:
            data += self.more()
        data, _, self.unread = data.partition(mark)
        return data

    def head(self) -> Head:
        return Head(self.until(b"\r\n\r\n"))

    def exactly(self, size: int) -> Iterator[bytes]:
        while size > 0:
            data = self.more()
            self.unread = data[size:]
            yield data[:size]
            size -= len(data)

    def body(self, head: Head) -> Iterator[bytes]:
        if "chunked" in head["transfer-encoding"].lower():
            while size := int(self.until(b"\r\n").partition(b";")[0], 16):
                yield from self.exactly(size)
                self.until(b"\r\n")
            while self.until(b"\r\n"):
                pass
        elif head["content-length"]:
            yield from self.exactly(int(head["content-length"]))
        elif head.start[0].startswith("HTTP/"):
            yield from iter(self.receive, b"")


class Exchange:
    """A client's request, and the ways to answer it."""

    def __init__(self, client: Link, request: Head, bridge: str) -> None:
        self.client, self.request, self.bridge = client, request, bridge
        self.method, self.target, _ = request.start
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

    def answer(self, head: Head, body: bytes) -> None:
        self.tell(head.encode(f"Content-Length: {len(body)}", CLOSE, without=OUR_OWN) + body)

    def repeat(self, attempt: Callable[[], None]) -> None:
        pause = 0.02
        while True:
            try:
                return attempt()
            except FatalError as error:
                head = Head(b"HTTP/1.1 502 Bad Gateway\r\nContent-Type: text/plain")
                return self.answer(head, f"Retinue's relay: {error}\n".encode())
            except (OSError, ValueError):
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
        if self.request["expect"].lower() == "100-continue":
            self.tell(b"HTTP/1.1 100 Continue\r\n\r\n")
        self.body = b"".join(self.client.body(self.request))
        self.id = os.urandom(16).hex()
        self.mcp = self.method == "POST" and self.target.partition("?")[0].endswith("/mcp")
        self.base_timeout, self.last_heard = base_timeout, time.monotonic()
        self.rpc_id: object = None  # known once the answer has become an event stream
        self.repeat(self.attempt)

    def attempt(self) -> None:
        if self.remote:
            link, prefix, headers = dial_url(self.bridge)
            link.watch = self.watch_url
        else:
            link, prefix, headers = self.dial_socket("bridge.sock"), "", ["Host: localhost"]
        headers += [f"Content-Length: {len(self.body)}", f"X-Retinue-Call: {self.id}"]
        self.request.start = [self.method, prefix + self.target, "HTTP/1.1"]
        replaced = (*OUR_OWN, "host", "x-retinue-call", "accept-encoding")
        with closing(link):
            with suppress(OSError):  # a refusal may come before the body has been read
                link.send(self.request.encode(*headers, without=replaced) + self.body)
            while (head := link.head()).start[1].startswith("1"):
                pass
            status, ours = int(head.start[1]), head["x-retinue-bridge"]
            lost = self.remote and not ours and (status in (404, 408, 429) or status >= 500)
            if lost or (ours and status == 503 and head["x-retinue-retry"]):
                raise ConnectionRefusedError("no host took the request")
            if self.method == "HEAD" or status in (204, 304):
                return self.answer(head, b"")
            if self.mcp:
                return self.answer(head, b"".join(link.body(head)))
            # Chunked, so that a stream which is cut lacks its last chunk, and the client can tell.
            self.committed = True
            self.tell(head.encode(CHUNKED, CLOSE, without=OUR_OWN))
            for data in link.body(head):
                self.tell(chunk(data))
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
        if self.rpc_id is None and "text/event-stream" in self.request["accept"]:
            self.rpc_id = json_object(self.body).get("id")
            if self.rpc_id is not None:
                head = Head(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream")
                self.tell(head.encode("Cache-Control: no-cache", CHUNKED, CLOSE))
        if self.rpc_id is not None:
            self.tell(chunk(b": waiting\n\n"))

    def answer(self, head: Head, body: bytes) -> None:
        if self.rpc_id is None:
            return super().answer(head, body)
        import json

        message = json_object(body)
        if "jsonrpc" not in message or message.get("id") != self.rpc_id:
            text = f"HTTP {head.start[1]}: {body[:2000].decode(errors='replace')}"
            error = {"code": -32603, "message": text}
            message = {"jsonrpc": "2.0", "id": self.rpc_id, "error": error}
        event = f"event: message\ndata: {json.dumps(message)}\n\n"
        return self.tell(chunk(event.encode()) + chunk(b""))


class ProxyConnection(Exchange):
    def run(self) -> None:
        from urllib.parse import urlsplit

        tunnel = self.method == "CONNECT"
        url = urlsplit(f"//{self.target}" if tunnel else self.target)
        own = dial_loopback(url.hostname or "", url.port or 80)
        if own is None:
            return self.repeat(self.through_host)
        with closing(own):
            if tunnel:
                return self.splice(own, b"HTTP/1.1 200 Connection established\r\n\r\n")
            self.request.start[1] = url._replace(
                scheme="", netloc="", path=url.path or "/"
            ).geturl()
            own.send(self.request.closing())
            return self.splice(own, None)

    def through_host(self) -> None:
        if self.remote:
            raise FatalError("this sandbox has no egress proxy")
        with closing(self.dial_socket(self.proxy_socket())) as link:
            link.send(self.request.encode())
            harmless = self.method in ("CONNECT", "GET", "HEAD") and not any(
                self.request[name] for name in FRAMING
            )
            self.splice(link, link.more() if harmless else b"")

    def proxy_socket(self) -> str:
        """In a shared sandbox, a server that has outlived its worker uses another worker's."""
        from glob import glob

        os.chdir(self.bridge)
        found = glob("proxy.sock") or glob("*/proxy.sock") or glob("../*/proxy.sock")
        return max(found, key=os.path.getmtime, default="proxy.sock")  # a live one is touched

    def splice(self, server: Link, first: bytes | None) -> None:
        """Copy both ways. Without `first`, the answer is marked as the connection's last."""

        def upward() -> None:
            with suppress(OSError):
                for data in iter(self.client.receive, b""):
                    server.send(data)
                server.sock.shutdown(socket.SHUT_WR)

        self.committed = True
        threading.Thread(target=upward, daemon=True).start()
        if first is None:
            while (head := server.head()).start[1] in ("100", "102", "103"):
                self.tell(head.encode())
            first = head.closing()
        self.tell(first)
        for data in iter(server.receive, b""):
            self.tell(data)

    def check_connection(self) -> None:
        if not self.committed:  # after that, the other thread reads the client
            super().check_connection()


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
    from urllib.parse import unquote, urlsplit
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
        sock.sendall(Head(f"CONNECT {authority} HTTP/1.1".encode()).encode(*headers, *login))
        _, status, phrase = Link(sock, give_up).head().start
        if status != "200":
            failure = FatalError if status in ("401", "403", "407") else OSError
            raise failure(f"the sandbox's proxy answered {status} {phrase} for {authority}")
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
    with sock, suppress(Disconnected, OSError, ValueError), ExitStack() as leaving:
        leaving.callback(sock.shutdown, socket.SHUT_RDWR)  # closing would wait for other threads
        client = Link(sock)
        request = client.head()
        if request.start[1].startswith("/"):
            BridgeCall(client, request, bridge).run(base_timeout)
        else:
            ProxyConnection(client, request, bridge).run()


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
