"""Programs from conda-forge."""

import asyncio
import hashlib
import importlib
import subprocess
from collections.abc import Sequence
from pathlib import Path

from retinue.core.errors import BadInput, Unavailable
from retinue.storage.programs.cache import cache_folder, installed

# What is assumed of an image that cannot be inspected from here.
_OLDEST_LINUX = {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"}


async def conda_program(package: str, version: str | None = None) -> Path:
    """The prefix that holds a package and what it needs. Its programs are in `bin`.

    `version` is a release (`1.2.3`), a series (`1.2`) or a range (`>=1.2,<2`).
    """
    wanted = package
    if version:
        wanted += f"={version}" if version[0].isdigit() else version

    async def fill(prefix: Path) -> None:
        try:
            await _install([wanted], prefix)
        except Exception as error:  # rattler's errors share no base class
            raise Unavailable(
                f"cannot install {wanted} from conda-forge: {str(error).strip()}; "
                "check the network and HTTPS_PROXY, and that it is built for this platform"
            ) from error

    return await installed(f"conda-{package}-{version}" if version else f"conda-{package}", fill)


async def conda_environment(
    packages: Sequence[str], *, owner: str, subdir: str | None = None, target: str | None = None
) -> Path:
    """A prefix that holds these packages, with pip if Python is among them.

    `subdir`, such as `linux-64`, names another platform than this machine's. `target` is the path
    that the prefix will be copied to. Prefixes of different owners share nothing.
    """
    wanted = sorted(set(packages))

    async def fill(prefix: Path) -> None:
        try:
            await _install(wanted, prefix, subdir=subdir, target=target, with_pip=True)
        except Exception as error:  # rattler's errors share no base class
            message = f"cannot install {', '.join(wanted)} from conda-forge: {str(error).strip()}"
            if type(error).__name__ in ("SolverError", "InvalidMatchSpecError"):
                raise BadInput(message) from error
            raise Unavailable(f"{message}; check the network and HTTPS_PROXY") from error
        if subdir is None:
            await asyncio.to_thread(_compile_python, prefix)

    digest = hashlib.sha256(repr((wanted, owner, subdir, target)).encode()).hexdigest()
    return await installed(f"tools-{digest[:16]}", fill)


def _compile_python(prefix: Path) -> None:
    """A sandbox cannot write bytecode here, so it would compile a module at every import.

    pip comes with no bytecode, and that of the standard library can be out of date.
    """
    if (python := prefix / "bin/python").exists():
        command: list[str | Path] = [
            python,
            "-IS",  # without -S, a package's .pth file would run on the host
            "-m",
            "compileall",
            "-qq",
            *prefix.glob("lib/python3.*[0-9]"),
        ]
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)


async def _install(
    wanted: Sequence[str],
    prefix: Path,
    *,
    subdir: str | None = None,
    target: str | None = None,
    with_pip: bool = False,
) -> None:
    rattler = await asyncio.to_thread(importlib.import_module, "rattler")
    downloads = cache_folder() / "conda"
    if subdir:
        system = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in _OLDEST_LINUX.items()
        ]
    else:
        system = await asyncio.to_thread(rattler.VirtualPackage.detect)
    records = await rattler.solve(
        ["conda-forge"],
        wanted,
        platforms=[subdir, "noarch"] if subdir else None,
        add_pip_as_python_dependency=with_pip,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=system,
    )
    await rattler.install(
        records,
        prefix,
        cache_dir=downloads / "packages",
        platform=rattler.Subdir(subdir) if subdir else None,
        alternative_target_prefix=target,
        execute_link_scripts=False,
        show_progress=False,
    )
