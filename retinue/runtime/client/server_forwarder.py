"""The parent process of the embedded Temporal server, and the only way to reach it.

The server cannot authenticate, and opens seven ports. So it runs in a network namespace of its own,
and this process forwards three listeners to it:

- the printed gRPC port, for connections that the owner's processes made;
- the printed UI port, for the owner too, and not for requests that another site's page made;
- a Unix socket, for Retinue. Another user could take a port while the server is down, and pose as
  the server. The SDK can use a Unix socket only as an HTTP proxy.

It runs as a script in the server's folder, with the standard library alone. Each of the two
processes ends when the other does. With no arguments, it only prints why it could not hide one.
"""

import ctypes
import fcntl
import http.client
import os
import re
import selectors
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

SOCKET = "socket"
NOT_HIDDEN = "not-hidden"  # a file that says why, if the server has no network namespace

_LINUX = sys.platform == "linux"
_CLONE_NEWUSER, _CLONE_NEWNET, _PR_SET_PDEATHSIG = 0x10000000, 0x40000000, 1
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _TCP_LISTEN = 4, 20, 1, 10
# The Fetch standard forbids these ports to web pages, which matters if the UI cannot be hidden.
_BLOCKED_IN_BROWSERS = (6566, 6665, 6666, 6667, 6668, 6669, 6697)
_LOOPBACK_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_FORBIDDEN = (
    b"HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"
    b"The Temporal UI answers only its own pages, at 127.0.0.1 or localhost.\n"
)
_CHUNK = 1 << 16

_libc = ctypes.CDLL(None, use_errno=True)


class SocketOwners:
    """Asks Linux who made a TCP connection, in the network namespace where this was created."""

    def __init__(self) -> None:
        if not _LINUX:
            raise OSError("only Linux has network namespaces")
        self._kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)
        with (
            socket.create_server(("127.0.0.1", 0)) as listener,
            socket.create_connection(listener.getsockname()) as trial,
        ):
            if self.user_at(trial.getsockname(), trial.getpeername()) != os.geteuid():
                raise OSError("the kernel does not say which user made a connection")

    def user_at(self, source: tuple[str, int], destination: tuple[str, int]) -> int | None:
        """The structures are those of sock_diag(7)."""
        addresses = socket.inet_aton(source[0]), socket.inet_aton(destination[0])
        request = struct.pack("=BBxxi", socket.AF_INET, socket.IPPROTO_TCP, -1)
        request += struct.pack("!HH16s16s4xq", source[1], destination[1], *addresses, -1)
        header = struct.pack("=IHH8x", 16 + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST)
        self._kernel.send(header + request)
        reply = self._kernel.recv(_CHUNK)
        if struct.unpack_from("=4xH", reply)[0] != _SOCK_DIAG_BY_FAMILY:
            return None
        state, user, inode = struct.unpack_from("=17xB62xII", reply)
        # A socket that its process has closed has no inode, and may be reported as root's.
        return user if inode and state != _TCP_LISTEN else None


def enter_network_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    if _libc.unshare(_CLONE_NEWNET):  # an ordinary user needs a user namespace for it
        if _libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNET):
            raise OSError(os.strerror(ctypes.get_errno()))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def try_machine() -> tuple[SocketOwners | None, str]:
    """What tells who connects, if anything does, and why the server cannot be hidden, if so."""
    try:
        owners = SocketOwners()
    except OSError as error:
        return None, str(error)
    # In a child, since AppArmor lets a process enter a namespace and then forbids it to use it.
    if not (child := os.fork()):
        try:
            enter_network_namespace()
            os._exit(0)
        finally:
            os._exit(1)
    return owners, "this user may not make a network namespace" if os.waitpid(child, 0)[1] else ""


def listen_on_first_free(*ports: int) -> socket.socket:
    """If all are taken, the system chooses a port."""
    for port in ports:
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", port), backlog=1024)
    return socket.create_server(("127.0.0.1", 0), backlog=1024)


def connect(port: int) -> socket.socket:
    """Waits for a server that is still starting."""
    for _ in range(500):
        with suppress(ConnectionRefusedError):
            server = socket.create_connection(("127.0.0.1", port))
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return server
        time.sleep(0.02)
    raise ConnectionRefusedError


def copy(read: Callable[[int], bytes], sink: socket.socket) -> None:
    with suppress(OSError):
        while data := read(_CHUNK):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def exchange(client: socket.socket, read: Callable[[int], bytes], server: socket.socket) -> None:
    """Blocking calls in two threads take much less CPU time than an event loop."""
    replies = threading.Thread(target=copy, args=(server.recv, client), daemon=True)
    replies.start()
    copy(read, server)
    replies.join()


def forward_grpc(client: socket.socket, port: int) -> None:
    with suppress(OSError), client, connect(port) as server:
        exchange(client, client.recv, server)


def forward_as_proxy(client: socket.socket, port: int) -> None:
    with suppress(OSError), client, client.makefile("rb") as reader, connect(port) as server:
        while reader.readline().strip():  # the CONNECT request
            pass
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        exchange(client, client.recv, server)


def forward_ui(client: socket.socket, port: int) -> None:
    """Forwards one request for each connection, so that every request is checked."""
    with suppress(OSError, http.client.HTTPException), client, client.makefile("rb") as reader:
        line, headers = reader.readline(_CHUNK), http.client.parse_headers(reader)
        host, origin = headers.get("host", ""), headers.get("origin")
        if not _LOOPBACK_HOST.fullmatch(host) or origin not in (None, f"http://{host}"):
            client.sendall(_FORBIDDEN)
            return
        del headers["connection"]
        fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        with connect(port) as server:
            server.sendall(line + fields.encode("latin-1") + b"Connection: close\r\n\r\n")
            exchange(client, reader.read1, server)


def accept(listeners: selectors.BaseSelector, owners: SocketOwners | None, owner: int) -> None:
    while True:
        for ready, _ in listeners.select():
            assert isinstance(ready.fileobj, socket.socket)
            with suppress(OSError, RuntimeError):  # it has hung up, or no thread can be started
                client, peer = ready.fileobj.accept()
                if client.family == socket.AF_INET:
                    # Root can read the database anyway.
                    if owners and owners.user_at(peer, client.getsockname()) not in (owner, 0):
                        client.close()
                        continue
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                forward, port = ready.data
                threading.Thread(target=forward, args=(client, port), daemon=True).start()


def end_with_parent() -> None:
    if _LINUX:
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def main(alive_fd: str, grpc_fd: str, ui_fd: str, *command: str) -> None:
    os.umask(0o077)
    owner, (owners, problem) = os.geteuid(), try_machine()
    if problem:
        Path(NOT_HIDDEN).write_text(problem)
    else:
        enter_network_namespace()
        Path(NOT_HIDDEN).unlink(missing_ok=True)
    with listen_on_first_free() as grpc, listen_on_first_free(*_BLOCKED_IN_BROWSERS) as ui:
        port, ui_port = grpc.getsockname()[1], ui.getsockname()[1]
    private = socket.create_server(SOCKET, family=socket.AF_UNIX, backlog=1024)
    server = subprocess.Popen(
        [
            *("/bin/sh", "-c", 'echo $$ > pid && exec "$@"', "sh", *command),
            *("--ip=127.0.0.1", f"--port={port}", f"--ui-port={ui_port}"),
        ],
        pass_fds=[int(alive_fd)],
        preexec_fn=end_with_parent,
    )
    listeners = selectors.DefaultSelector()
    for listener, route in (
        (private, (forward_as_proxy, port)),
        (socket.socket(fileno=int(grpc_fd)), (forward_grpc, port)),
        (socket.socket(fileno=int(ui_fd)), (forward_ui, ui_port)),
    ):
        listeners.register(listener, selectors.EVENT_READ, route)
    threading.Thread(target=accept, args=(listeners, owners, owner), daemon=True).start()
    server.wait()
    os._exit(0)


if __name__ == "__main__":
    if sys.argv[1:]:
        main(*sys.argv[1:])
    else:
        sys.stdout.write(try_machine()[1])
