"""The server's requests, its start and its end.

A connection carries one request: eight bytes of length, then a marshalled `(verb, *arguments)`.
The reply is a line of five numbers (errno, exit code or -1, timed out, and two lengths), then two
runs of bytes. It is not marshalled because the host does not trust it.

Under bubblewrap the server is process 1, which no signal from inside the sandbox can reach.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import errno
import marshal
import posix
import resource
import time

from retinue.sandboxes.daemon.inside.commands import ProcessSpec, Running
from retinue.sandboxes.daemon.inside.files import read, write
from retinue.sandboxes.daemon.inside.loop import EventLoop, Wait, send_and_close
from retinue.sandboxes.daemon.inside.process_tags import kill_marked
from retinue.sandboxes.daemon.inside.spool import Spool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator
    from typing import Any

    from retinue.sandboxes.daemon.inside.loop import Task

PART = 1 << 20
_LISTENER_FD = 4
_PR_SET_DUMPABLE = 4


def _reply(
    first: bytes = b"",
    second: bytes = b"",
    *,
    error: int = 0,
    exit_code: "int | None" = None,
    timed_out: bool = False,
) -> bytes:
    code = -1 if exit_code is None else exit_code
    head = b"%d %d %d %d %d\n" % (error, code, timed_out, len(first), len(second))
    return head + first + second


class Server:
    """Handles the host's requests inside a sandbox."""

    def __init__(self, settings: "dict[str, Any]") -> None:
        self._settings = settings
        self._loop = EventLoop()
        self._spool = Spool(settings["home"])
        self._commands: dict[str, Running] = {}
        self._unreaped: dict[int, Running] = {}

    def run(self) -> None:
        for task in (self._expire(), self._reap(), self._accept()):
            self._loop.run(task)
        while True:
            self._loop.turn()

    def _end(self) -> None:
        # When confined, the exit of process 1 kills every process.
        if not self._settings["confined"]:
            for command in self._commands.values():
                command.kill_group()
            if self._settings["marks"]:
                kill_marked(range(*self._settings["marks"]))
        posix._exit(0)

    def _expire(self) -> "Task":
        # Unlike a command's timeout, the lifetime also passes while the machine sleeps.
        ends_at = time.time() + self._settings["lifetime_seconds"]
        while (left := ends_at - time.time()) > 0:
            yield Wait(until=time.monotonic() + min(left, 5))
        self._end()

    def _reap(self) -> "Task":
        woken, wake = posix.pipe()
        posix.set_blocking(wake, False)
        _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)
        while True:
            yield Wait(woken)
            posix.read(woken, 4096)
            for pid, status in iter(_wait_for_any, (0, 0)):
                if pid in self._unreaped:
                    self._unreaped.pop(pid).reaped(status)

    def _accept(self) -> "Task":
        posix.set_inheritable(_LISTENER_FD, False)
        listener = _socket.socket(fileno=_LISTENER_FD)
        while True:
            yield Wait(_LISTENER_FD)
            try:
                fd, _ = listener._accept()  # type: ignore[attr-defined]
            except OSError:  # out of descriptors, for now
                yield Wait(until=time.monotonic() + 0.1)
            else:
                self._loop.run(self._serve(fd))

    def _serve(self, fd: int) -> "Task":
        posix.set_blocking(fd, False)
        try:
            length = int.from_bytes((yield from _receive(fd, 8)), "big")
            verb, *arguments = marshal.loads((yield from _receive(fd, length)))
            if verb == "attach":
                reply = yield from self._attach(fd, *arguments)
            else:
                reply = self._act(verb, arguments)
        except ConnectionError:
            reply = b""  # the host disconnected; another will ask again
        yield from send_and_close(fd, reply)

    def _act(self, verb: str, arguments: "list[Any]") -> bytes:
        actions: dict[str, Any] = {
            "start": self._start,
            "stop": self._stop,
            "read": lambda path, *rest: read(self._resolve(path), *rest),
            "write": lambda path, *rest: write(self._resolve(path), *rest),
            "end": self._end,
        }
        try:
            return _reply(actions[verb](*arguments) or b"")
        except OSError as error:
            return _reply(error=error.errno or errno.EIO)
        except (ValueError, OverflowError):
            return _reply(error=errno.EINVAL)

    def _resolve(self, path: bytes) -> bytes:
        workspace: bytes = self._settings["workspace"]
        return path if path.startswith(b"/") else workspace + b"/" + path

    def _start(
        self,
        name: str,
        argv: "list[bytes]",
        env: "dict[bytes, bytes]",
        stdin: bytes,
        timeout: "float | None",
    ) -> None:
        if name in self._commands:
            return
        marks = self._settings["marks"]
        launch = ProcessSpec(
            argv,
            {**self._settings["env"], **env},
            folder=self._settings["workspace"],
            mark=marks[0] + len(self._commands) if marks else None,
            max_processes=self._settings["max_processes"],
        )
        command = Running(self._loop, self._spool, launch, stdin, timeout)
        self._commands[name] = self._unreaped[command.pid] = command

    def _stop(self, name: str) -> None:
        if name in self._commands:
            self._commands[name].kill()

    def _attach(
        self, fd: int, name: str, stdout_at: int, stderr_at: int, wait: float
    ) -> "Generator[Wait, None, bytes]":
        if name not in self._commands:
            return _reply(error=errno.ESRCH)
        command = self._commands[name]

        def unread() -> int:
            return max(command.stdout.size - stdout_at, command.stderr.size - stderr_at)

        yield Wait(
            fd, until=time.monotonic() + wait, done=lambda: command.ended() or unread() >= PART
        )
        last = command.ended() and unread() <= PART
        return _reply(
            command.stdout.read(stdout_at, PART),
            command.stderr.read(stderr_at, PART),
            exit_code=command.exit_code if last else None,
            timed_out=last and command.timed_out,
        )


def _wait_for_any() -> "tuple[int, int]":
    try:
        pid, status = posix.waitpid(-1, posix.WNOHANG)
    except ChildProcessError:
        return 0, 0
    return pid, status if pid else 0


def _receive(fd: int, length: int) -> "Generator[Wait, None, bytearray]":
    data = bytearray()
    while len(data) < length:
        try:
            part = posix.read(fd, min(PART, length - len(data)))
        except BlockingIOError:
            yield Wait(fd)
            continue
        if not part:
            raise ConnectionResetError
        data += part
    return data


def _confine(uid: "int | None") -> None:
    """Give up root if we have it, and keep commands from tracing the server."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if uid is not None:
        posix.setgroups([])
        posix.setgid(uid)
        posix.setuid(uid)  # which also forbids tracing
        return
    import ctypes

    if ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0):
        raise OSError("cannot forbid tracing")


def main(settings: "dict[str, Any]") -> None:
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)  # a handler would let the signal in
    _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
    posix.umask(0o022)
    if settings["confined"]:
        _confine(settings["uid"])
    else:
        posix.setpgid(0, 0)
    Server(settings).run()
