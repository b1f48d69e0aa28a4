"""Hosting in the background: with `--detach`, or after the terminal has closed.

In both cases the process that began the work goes on, and only its output moves to a log file.
"""

import functools
import os
import signal
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from retinue.cli.stdout import stdout

_folder = Path()  # for the log file
_parent: int | None = None  # the pipe at which the user's process waits, until `leave_terminal`


def prepare(logs: Path, *, detach: bool) -> None:
    """Call it before any thread starts. With `detach` it returns in a child process."""
    global _folder, _parent
    _folder = logs
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, lambda *_: leave_terminal())
    if not detach:
        return
    waiting, _parent = os.pipe()
    sys.stdout.flush()
    if child := os.fork():
        os.close(_parent)
        _wait_for(child, waiting)
    os.close(waiting)
    os.setsid()


def must_detach() -> bool:
    return _parent is not None


@functools.cache
def log_file() -> Path:
    return _folder / f"{time.strftime('%Y-%m-%d')}-{os.getpid()}.log"


def leave_terminal() -> None:
    """Send all further output to the log file, and let the user's process end."""
    global _parent
    with log_file().open("ab") as log, open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
        for number in (1, 2, stdout().fileno()):
            # After a hang-up, output that the user sent to a file still goes there.
            if must_detach() or not stat.S_ISREG(os.fstat(number).st_mode):
                os.dup2(log.fileno(), number, os.get_inheritable(number))
    if _parent is not None:
        with suppress(OSError):
            os.write(_parent, b"started")
        os.close(_parent)
        _parent = None


def _wait_for(child: int, pipe: int) -> NoReturn:
    """Exit once the work has started, or else with the status of the child."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: os.kill(child, received))
    if os.read(pipe, 100):
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os._exit(status if status >= 0 else 128 - status)
