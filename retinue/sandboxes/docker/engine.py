"""The `docker` or `podman` command, which knows the user's contexts and credentials."""

import csv
import functools
import io
import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from retinue.core.errors import BadInput, Unavailable
from retinue.subprocesses import run_program

_ANSWER_SECONDS = 20


@dataclass(frozen=True)
class Ran:
    status: int
    stdout: bytes
    said: str  # the end of stderr


class EngineError(Unavailable):
    """The engine runs, and refused a command."""

    def __init__(self, verb: str, ran: Ran) -> None:
        self.status, self.stdout, self.said = ran.status, ran.stdout, ran.said
        super().__init__(f"`{program()} {verb}` failed with status {ran.status}: {ran.said!r}")


def program() -> str:
    # Not whichever answers: while one engine is down, the other would report every sandbox as gone.
    for name in "docker", "podman":
        if shutil.which(name):
            return name
    raise BadInput(
        "the docker backend needs the `docker` or `podman` command on PATH;"
        " install one, or choose another backend"
    )


def is_podman() -> bool:
    """The `podman-docker` package installs podman under the name `docker`."""
    return program() == "podman" or "podman" in _version(shutil.which(program()) or "")


@functools.cache
def _version(path: str) -> str:
    """It needs no engine, so it takes a few milliseconds."""
    ran = subprocess.run([path, "--version"], capture_output=True, timeout=_ANSWER_SECONDS)
    return ran.stdout.decode(errors="replace").lower()


async def engine(*arguments: str, stdin: bytes = b"", timeout: float = 120) -> Ran:
    """Raises `EngineError`, or `Unavailable` if no engine answers."""
    ran = await _run(arguments, stdin, timeout)
    if ran.status == 0:
        return ran
    await require_engine()
    raise EngineError(arguments[0], ran)


async def require_engine() -> None:
    ran = await _run(("ps", "--quiet"), b"", _ANSWER_SECONDS)
    if ran.status == 0:
        return
    fix = (
        "give this user access to it, as by joining the `docker` group"
        if "permission denied" in ran.said.lower()
        else "start Docker (or `podman machine start`), or point DOCKER_HOST at one that runs"
    )
    raise Unavailable(f"the container engine does not answer; {fix}. It said: {ran.said!r}")


async def engine_answers() -> bool:
    """Whether a container engine is installed and running."""
    try:
        await require_engine()
    except (BadInput, Unavailable):
        return False
    return True


def in_virtual_machine() -> bool:
    """Whether containers run on another kernel, where the host's unix sockets do not work.

    Decided without asking the engine, so that every host agrees, even while the engine is down.
    """
    if sys.platform != "linux":
        return True
    chosen = os.environ.get("DOCKER_HOST") or os.environ.get("DOCKER_CONTEXT")
    if not chosen:
        config = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
        with suppress(OSError, ValueError):
            chosen = json.loads(config.read_bytes()).get("currentContext")
    return chosen == "desktop-linux" or "/.docker/desktop/" in (chosen or "")


def read_only(source: Path, target: Path | str) -> str:
    """The option that mounts a host path read-only in a container. Its value is a row of CSV."""
    row = io.StringIO()
    csv.writer(row).writerow(["type=bind", f"source={source}", f"target={target}", "readonly"])
    return "--mount=" + row.getvalue().removesuffix("\r\n")


async def _run(arguments: tuple[str, ...], stdin: bytes, timeout: float) -> Ran:
    try:
        status, stdout, stderr = await run_program([program(), *arguments], stdin, timeout=timeout)
    except TimeoutError:
        raise Unavailable(
            f"`{program()} {arguments[0]}` gave no answer in {timeout:g} s; restart the engine"
        ) from None
    return Ran(status, stdout, stderr[-1500:].decode(errors="replace").strip())
