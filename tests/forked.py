"""Running `retinue` in a fork of a process that has imported it, which saves a second each time."""

import asyncio
import multiprocessing
import os
import signal
import sys

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "pytest", "tests.preloaded"])


def _read_at_start(env):
    return {name: env[name] for name in env if name.startswith(("PYTHON", "LANG", "LC_", "LD_"))}


_USUAL = _read_at_start(os.environ)
_USUAL.pop("PYTHONDONTWRITEBYTECODE", None)  # tests/conftest.py removes it


def can_fork(env):
    """Some variables have an effect only on a new interpreter."""
    return _read_at_start(env) == _USUAL


class Forked:
    """A command's process, with the methods of asyncio's that tests use."""

    def __init__(self, process):
        self._process, self.pid = process, process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    async def wait(self):
        while self.returncode is None:
            await asyncio.sleep(0.02)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


async def start_forked(arguments, folder, env, out, err):
    """`out` and `err` are the files for its output."""
    out.touch()
    err.touch()
    process = _FORKS.Process(target=_main, args=(arguments, folder, env, out, err))
    await asyncio.to_thread(process.start)
    return Forked(process)


def _main(arguments, folder, env, out, err):
    from retinue.cli import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for number, file in ((1, out), (2, err)):
        with open(file, "w") as stream:
            os.dup2(stream.fileno(), number)
    sys.argv = ["retinue", *arguments]
    sys.path.insert(0, str(folder))  # as `python -m` does
    main()
