"""A process on the host for each sbx sandbox, which outlives the host that started it.

- sbx stops a sandbox about 30 s after its last client leaves, so this holds an `sbx exec` open.
- sbx has no lifetime, so this deletes the sandbox when the time comes, or with `keep` lets it stop.
- The sandbox may reach one fixed port. This forwards it to whichever host serves the bridge now.

It runs as a script, with the standard library alone, and ends when the sandbox's folder is removed.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

_TICK = 0.1
_CREATE_SECONDS = 3600  # for a sandbox whose creator died before it was ready


def read_number(path: Path) -> float:
    with suppress(OSError, ValueError):
        return float(path.read_text())
    return 0


def copy(source: socket.socket, sink: socket.socket, done: threading.Event) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    done.set()


def port_file_for(client: socket.socket, port_file: Path) -> Path:
    """Each worker of a shared sandbox has a folder, whose name begins the path of its requests."""
    with suppress(OSError):
        if any(each.is_dir() for each in port_file.parent.iterdir()):
            start = client.recv(256, socket.MSG_PEEK)
            if named := re.match(rb"\w+ (?:http://[^/]+)?/(\w+)/", start):
                return port_file.parent / named[1].decode() / port_file.name
    return port_file


def forward(client: socket.socket, port_file: Path) -> None:
    """Closes the connection if no host answers or another takes over. The relay then retries."""
    port_file = port_file_for(client, port_file)
    port, done = int(read_number(port_file)), threading.Event()
    with suppress(OSError), client, socket.create_connection(("127.0.0.1", port)) as host:
        for source, sink in (client, host), (host, client):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=copy, args=(source, sink, done), daemon=True).start()
        while not done.wait(_TICK) and read_number(port_file) in (port, 0):
            pass
        for end in client, host:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def accept(listener: socket.socket, port_file: Path) -> None:
    while True:
        with suppress(OSError):
            arguments = listener.accept()[0], port_file
            threading.Thread(target=forward, args=arguments, daemon=True).start()


def main(sbx: str, name: str, path: str, listener_fd: str, port_file: str = "") -> None:
    folder, give_up = Path(path), time.time() + _CREATE_SECONDS
    if port_file:
        listener = socket.socket(fileno=int(listener_fd))
        threading.Thread(target=accept, args=(listener, Path(port_file)), daemon=True).start()
    client: subprocess.Popen[bytes] | None = None
    next_start = 0.0
    while folder.exists():
        expires = read_number(folder / "expires")
        if time.time() >= (expires or give_up):
            is_kept = expires and (folder / "keep").exists()
            if not is_kept and subprocess.run([sbx, "rm", "--force", name]).returncode == 0:
                shutil.rmtree(folder, ignore_errors=True)
            break
        # An agent may kill the `sleep`.
        if expires and (client is None or client.poll() is not None) and time.time() > next_start:
            client = subprocess.Popen([sbx, "exec", name, "sleep", "infinity"])
            next_start = time.time() + 2
        time.sleep(_TICK)
    if client:
        client.kill()


if __name__ == "__main__" and not os.fork():  # the parent exits, so no host has a child to reap
    main(*sys.argv[1:])
