"""Getting an image, and checking that it can run a sandbox."""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import structlog

from retinue.core.errors import BadInput, Unavailable
from retinue.sandboxes.docker.engine import EngineError, engine, program
from retinue.sandboxes.docker.layout import WORKSPACE

log = structlog.get_logger()

DEFAULT_IMAGE_FOLDER = Path(__file__).with_name("image")

_FETCH_SECONDS = 3600
_NO_SUCH_IMAGE = re.compile("not found|denied|unknown|unauthorized|reference format|short-name")
_PYTHON = "python3 (3.8 or later, with its whole standard library)"
_TRIAL = f"""
import ctypes, json, os, resource, shutil, socket, sys
assert sys.version_info >= (3, 8), "its python3 is older than 3.8"
wanted = "/bin/sh", "bash", "git", "cat", "mkdir", "mkfifo", "sleep"
json.dump({{
    "lacks": [name for name in wanted if not shutil.which(name, path=sys.argv[1])],
    "occupied": os.path.isdir("{WORKSPACE}") and bool(os.listdir("{WORKSPACE}")),
    "passwd": open("/etc/passwd").read() if os.access("/etc/passwd", os.R_OK) else "",
}}, sys.stdout)
"""


@dataclass(frozen=True)
class DockerImage:
    """A container image that the engine has."""

    name: str
    id: str
    env: dict[str, str]


def default_name() -> str:
    digest = hashlib.sha256((DEFAULT_IMAGE_FOLDER / "Dockerfile").read_bytes()).hexdigest()
    return f"retinue-sandbox:{digest[:12]}"


async def obtain(name: str | None) -> DockerImage:
    """The image of this name, pulled if need be, or else the default, built if need be."""
    if name is not None and not re.fullmatch(r"\w[\w./:@-]*", name, re.ASCII):
        raise BadInput(
            f"sandbox.image {name!r} is not an image name; write one like node:22-bookworm"
        )
    wanted = name or default_name()
    with suppress(EngineError):
        return await _inspect(wanted)
    await (_pull(wanted) if name else _build(wanted))
    return await _inspect(wanted)


async def try_out(image: DockerImage, options: Sequence[str], path: str, *, limited: bool) -> str:
    """Run the image once as a sandbox would be run, and return its /etc/passwd."""
    try:
        ran = await engine("run", "--rm", *options, image.id, "-I", "-S", "-c", _TRIAL, path)
    except EngineError as error:
        if error.status == 1 or '"python3"' in error.said or "`python3`" in error.said:
            raise BadInput(f"{_lacking(image, _PYTHON)}. It said: {error.said!r}") from error
        raise BadInput(
            f"the engine cannot run {image.name}; see that it has the sandbox.resources asked for,"
            f" and that it runs on this machine and shares its files. It said: {error.said!r}"
        ) from error
    if limited and (warning := re.search(".*(discarded|ignored).*", ran.said)):
        raise BadInput(
            "this engine cannot enforce sandbox.resources; remove them, or give it control groups."
            f" It said: {warning[0]!r}"
        )
    found = json.loads(ran.stdout)
    if found["lacks"]:
        raise BadInput(_lacking(image, ", ".join(found["lacks"])))
    if found["occupied"]:
        raise BadInput(
            f"sandbox.image {image.name} has files in {WORKSPACE}, where the repository goes;"
            " move them elsewhere in its Dockerfile"
        )
    return str(found["passwd"])


def _lacking(image: DockerImage, what: str) -> str:
    return (
        f"sandbox.image {image.name} lacks {what}; add that to its Dockerfile,"
        " or remove sandbox.image to use the default"
    )


async def _inspect(name: str) -> DockerImage:
    found = json.loads((await engine("image", "inspect", name)).stdout)[0]
    variables = (line.partition("=") for line in (found["Config"] or {}).get("Env") or ())
    return DockerImage(name, found["Id"], {variable: value for variable, _, value in variables})


async def _pull(name: str) -> None:
    log.info("pulling the sandbox's image", image=name)
    try:
        await engine("pull", "--quiet", name, timeout=_FETCH_SECONDS)
    except EngineError as error:
        error_type = BadInput if _NO_SUCH_IMAGE.search(error.said) else Unavailable
        raise error_type(
            f"sandbox.image {name} is not on this machine and cannot be pulled; correct the name,"
            f" build it, or check the network and `{program()} login`. It said: {error.said!r}"
        ) from error


async def _build(name: str) -> None:
    log.info("building the default sandbox image, which is done once", image=name)
    try:
        await engine("build", "--tag", name, str(DEFAULT_IMAGE_FOLDER), timeout=_FETCH_SECONDS)
    except EngineError as error:
        raise Unavailable(
            "cannot build the default sandbox image; check the engine's network, or set"
            f" sandbox.image to an image that you have. It said: {error.said!r}"
        ) from error
