"""An event loop over generators: importing asyncio would take longer than the whole start."""

import posix
import select
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator

    Task = Generator["Wait", None, None]

NEVER = float("inf")
_LONGEST_SLEEP = 5


class Wait:
    """What a task yields. It resumes when `fd` is ready, `until` has come or `done()` is true."""

    def __init__(
        self,
        fd: "int | None" = None,
        *,
        write: bool = False,
        until: float = NEVER,
        done: "Callable[[], bool]" = lambda: False,
    ) -> None:
        self.fd = fd
        self.events = select.POLLOUT if write else select.POLLIN
        self.until = until
        self.done = done


def send_and_close(fd: int, data: bytes) -> "Task":
    left = memoryview(data)
    while left:
        try:
            left = left[posix.write(fd, left) :]
        except BlockingIOError:
            yield Wait(fd, write=True)
        except OSError:  # the reader has gone
            break
    posix.close(fd)


class EventLoop:
    """Runs generators as tasks, resuming each when its `Wait` is over."""

    def __init__(self) -> None:
        self._waiting: dict[Task, Wait] = {}

    def run(self, task: "Task") -> None:
        """Run a task up to its next wait."""
        wait = next(task, None)
        if wait is None:
            self._waiting.pop(task, None)
        else:
            self._waiting[task] = wait

    def turn(self) -> None:
        waiting = list(self._waiting.items())
        poll = select.poll()
        wake = time.monotonic() + _LONGEST_SLEEP
        for _, wait in waiting:
            wake = 0 if wait.done() else min(wake, wait.until)
            if wait.fd is not None:
                poll.register(wait.fd, wait.events)
        ready = dict(poll.poll(max(0, wake - time.monotonic()) * 1000))
        for task, wait in waiting:
            if wait.fd in ready or wait.until <= time.monotonic() or wait.done():
                self.run(task)
