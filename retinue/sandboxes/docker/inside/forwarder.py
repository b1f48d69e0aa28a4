"""Exposes each `<name>.port` of the host as a socket `<name>.sock`, from its own container.

The agent's container gets the sockets, and so needs no network. A new port gets a new socket, by
which the relay knows that another host has taken over.
"""

import os
import socket
import sys
import threading
import time
from contextlib import suppress
from glob import glob

HOST = "host.docker.internal"


def copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def forward(client: socket.socket, port: int) -> None:
    with suppress(OSError), client, socket.create_connection((HOST, port)) as host:
        host.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        upward = threading.Thread(target=copy, args=(client, host), daemon=True)
        upward.start()
        copy(host, client)
        client.shutdown(socket.SHUT_RDWR)
        upward.join()


def accept(listener: socket.socket, port: int) -> None:
    with suppress(OSError), listener:
        while True:
            threading.Thread(target=forward, args=(listener.accept()[0], port), daemon=True).start()


def show(path: str, port: int) -> socket.socket:
    os.makedirs(os.path.dirname(path), 0o755, exist_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"{path}.new")
    listener.listen(1024)
    os.replace(f"{path}.new", path)
    threading.Thread(target=accept, args=(listener, port), daemon=True).start()
    return listener


def port_in(path: str) -> int:
    with suppress(OSError, ValueError), open(path) as file:
        return int(file.read())
    return 0


def main(ports: str, sockets: str, lifetime_seconds: str) -> None:
    os.umask(0)
    end = time.time() + float(lifetime_seconds)
    shown: dict[str, int] = {}
    listeners: dict[str, socket.socket] = {}
    while time.time() < end:
        # Each worker of a shared sandbox has a folder of its own.
        for file in (*glob(f"{ports}/*.port"), *glob(f"{ports}/*/*.port")):
            shown.setdefault(file[len(ports) + 1 : -len(".port")], 0)
        for name in shown:
            port = port_in(f"{ports}/{name}.port")
            if port == shown[name]:
                continue
            if shown[name]:
                listeners[name].shutdown(socket.SHUT_RDWR)
            if port:
                listeners[name] = show(f"{sockets}/{name}.sock", port)
            shown[name] = port
        time.sleep(0.05)


if __name__ == "__main__":
    main(*sys.argv[1:])
