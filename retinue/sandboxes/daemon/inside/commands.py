"""One command: its process, its pipes and its end."""

import _signal  # type: ignore[import-not-found]
import posix
import resource
import time

from retinue.sandboxes.daemon.inside.loop import EventLoop, Wait, send_and_close
from retinue.sandboxes.daemon.inside.process_tags import kill_marked, mark_self
from retinue.sandboxes.daemon.inside.spool import Spool, Stream

TYPE_CHECKING = False
if TYPE_CHECKING:
    from retinue.sandboxes.daemon.inside.loop import Task

_LARGEST_PIPE = 1 << 20


class ProcessSpec:
    """How to make a command's process."""

    def __init__(
        self,
        argv: "list[bytes]",
        env: "dict[bytes, bytes]",
        *,
        folder: bytes,
        mark: "int | None",
        max_processes: "int | None",
    ) -> None:
        self.argv = argv
        self.env = env
        self.folder = folder
        self.mark = mark
        self.max_processes = max_processes

    def fork(self, stdio: "tuple[int, int, int]") -> int:
        if pid := posix.fork():
            return pid
        status = 126
        try:
            for number, fd in enumerate(stdio):
                posix.dup2(fd, number)
            self._prepare()
            self._exec()
        except OSError as error:
            status = 127 if isinstance(error, FileNotFoundError) else 126
            posix.write(2, b"%s: %s\n" % (self.argv[0], str(error.strerror).encode()))
        finally:
            posix._exit(status)

    def _prepare(self) -> None:
        posix.setsid()
        for name in ("SIGHUP", "SIGINT", "SIGQUIT", "SIGPIPE", "SIGTERM", "SIGXFSZ"):
            _signal.signal(getattr(_signal, name), _signal.SIG_DFL)
        if self.mark is not None:
            mark_self(self.mark)
        if self.max_processes is not None:
            # Set here and not in the server, which must be able to fork in a full sandbox.
            hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
            most = self.max_processes + 1
            most = most if hard == resource.RLIM_INFINITY else min(most, hard)
            resource.setrlimit(resource.RLIMIT_NPROC, (most, most))
        posix.chdir(self.folder)

    def _exec(self) -> None:
        program = self.argv[0]
        if b"/" not in program:
            for folder in self.env[b"PATH"].split(b":"):
                path = (folder or b".") + b"/" + program
                if posix.access(path, posix.X_OK) and not posix.access(path + b"/", posix.F_OK):
                    posix.execve(path, self.argv, self.env)
            raise FileNotFoundError(2, "command not found")
        posix.execve(program, self.argv, self.env)


class Running:
    """A command that was started: its process, output and exit code."""

    def __init__(
        self,
        loop: EventLoop,
        spool: Spool,
        launch: ProcessSpec,
        stdin: bytes,
        timeout: "float | None",
    ) -> None:
        self.stdout, self.stderr = Stream(spool), Stream(spool)
        self.exit_code: int | None = None
        self.timed_out = False
        self._mark = launch.mark
        self._owns_group = True
        (its_in, feed), (out, its_out), (err, its_err) = posix.pipe(), posix.pipe(), posix.pipe()
        try:
            self.pid = launch.fork((its_in, its_out, its_err))
        except OSError:
            _close(feed, out, err)
            raise
        finally:
            _close(its_in, its_out, its_err)
        for fd in (feed, out, err):
            posix.set_blocking(fd, False)
        self._pipes = {out: self.stdout, err: self.stderr}
        for task in (send_and_close(feed, stdin), self._pump(out), self._pump(err), self._watch()):
            loop.run(task)
        if timeout is not None:
            loop.run(self._limit(time.monotonic() + timeout))

    def ended(self) -> bool:
        return self.exit_code is not None

    def reaped(self, status: int) -> None:
        for fd in self._pipes:
            self._take(fd)
        signalled = posix.WIFSIGNALED(status)
        self.exit_code = 128 + posix.WTERMSIG(status) if signalled else posix.WEXITSTATUS(status)

    def kill(self) -> None:
        self.kill_group()
        if self._mark is not None:
            kill_marked(range(self._mark, self._mark + 1))

    def kill_group(self) -> None:
        if not self.ended():
            _send(self.pid, _signal.SIGKILL)  # it may not lead its group yet
        if self._owns_group:
            _send(-self.pid, _signal.SIGKILL)

    def _watch(self) -> "Task":
        """Forget the process group's id before another process can reuse it."""
        yield Wait(done=self.ended)
        while self._mark is None and _send(-self.pid, 0):
            yield Wait(until=time.monotonic() + 0.5)
        self._owns_group = False

    def _limit(self, deadline: float) -> "Task":
        yield Wait(until=deadline, done=self.ended)
        if not self.ended():
            self.timed_out = True
            self.kill()

    def _pump(self, fd: int) -> "Task":
        yield Wait(fd)
        while self._take(fd):
            yield Wait(fd)
        del self._pipes[fd]
        posix.close(fd)

    def _take(self, fd: int) -> bool:
        """Drain a pipe, and return whether more may come.

        What background children print after the end is read and dropped, so that they run on.
        """
        try:
            data = posix.read(fd, _LARGEST_PIPE)
            if not self.ended():
                self._pipes[fd].append(data)
        except BlockingIOError:
            return True
        except OSError:  # the disk is full, and success with output missing would mislead
            self.kill()
            return True
        return bool(data)


def _close(*fds: int) -> None:
    for fd in fds:
        posix.close(fd)


def _send(pid: int, signal: int) -> bool:
    try:
        posix.kill(pid, signal)
    except OSError:
        return False
    return True
