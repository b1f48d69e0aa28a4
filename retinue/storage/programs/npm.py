"""Programs from npm."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Literal

from retinue.core.errors import Unavailable
from retinue.storage.programs.cache import installed
from retinue.storage.programs.conda import conda_program
from retinue.subprocesses import run_program

_NODE_SERIES = "22"
_FLAGS = (
    "--ignore-scripts",
    "--include=optional",  # native builds are optional dependencies, which an .npmrc may omit
    "--global=false",
    "--no-audit",
    "--no-fund",
    "--no-update-notifier",
    "--loglevel=error",
)


async def npm_package(
    package: str, version: str, *, platform: Literal["native", "linux"] = "native"
) -> Path:
    """The folder that holds the package's `node_modules`. No install script is run.

    `linux` takes the builds for glibc Linux on this machine's processor, as a container needs.
    """
    wanted = f"{package}@{version}"
    target = _linux_flags() if platform == "linux" else ()

    async def fill(folder: Path) -> None:
        # An npm whose parent was killed goes on writing, so each has a folder of its own.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            await _npm_install(wanted, scratch, target)
            Path(scratch, "node_modules").rename(folder / "node_modules")

    return await installed(f"npm-{package}-{version}" + ("-linux" if target else ""), fill)


def _linux_flags() -> tuple[str, ...]:
    if "CS_GNU_LIBC_VERSION" in os.confstr_names:
        return ()  # the native build is that one
    cpu = "arm64" if os.uname().machine in ("arm64", "aarch64") else "x64"
    return ("--os=linux", f"--cpu={cpu}", "--libc=glibc")


async def run_node(script: str, *arguments: str) -> None:
    """Run JavaScript that is part of an install."""
    if (failure := await _run("node", "-e", script, *arguments)) is not None:
        raise Unavailable(f"Node.js failed on {' '.join(arguments)}: {failure}")


async def _npm_install(wanted: str, folder: str, target: tuple[str, ...]) -> None:
    argv = ("npm", "install", f"--prefix={folder}", *_FLAGS, *target, "--", wanted)
    if (failure := await _run(*argv, cwd=folder)) is not None:
        raise Unavailable(
            f"cannot install {wanted} with npm: {failure}\n"
            "Check the network, and the registry and proxy in `npm config list`."
        )


async def _run(*argv: str, cwd: str | None = None) -> str | None:
    """Run npm or node, installing them if needed. Returns the end of the output if it fails."""
    path = os.environ.get("PATH", os.defpath)
    if not (shutil.which("npm") and shutil.which("node")):
        path = f"{await conda_program('nodejs', _NODE_SERIES) / 'bin'}{os.pathsep}{path}"
    status, stdout, stderr = await run_program(argv, env={**os.environ, "PATH": path}, cwd=cwd)
    return (stdout + stderr).decode(errors="replace").strip()[-1000:] if status else None
