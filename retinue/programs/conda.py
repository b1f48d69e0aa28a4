"""Programs from conda-forge."""

import asyncio
import importlib
from pathlib import Path

from retinue.errors import Unavailable
from retinue.programs.cache import cache_folder, installed


async def conda_program(package: str, version: str | None = None) -> Path:
    """The prefix that holds a package and what it needs. Its programs are in `bin`.

    `version` is a release (`1.2.3`), a series (`1.2`) or a range (`>=1.2,<2`).
    """
    wanted = package
    if version:
        wanted += f"={version}" if version[0].isdigit() else version

    async def fill(prefix: Path) -> None:
        try:
            await _install(wanted, prefix)
        except Exception as error:  # rattler's errors share no base class
            raise Unavailable(
                f"cannot install {wanted} from conda-forge: {str(error).strip()}; "
                "check the network and HTTPS_PROXY, and that it is built for this platform"
            ) from error

    return await installed(f"conda-{package}-{version}" if version else f"conda-{package}", fill)


async def _install(wanted: str, prefix: Path) -> None:
    rattler = await asyncio.to_thread(importlib.import_module, "rattler")
    downloads = cache_folder() / "conda"
    records = await rattler.solve(
        ["conda-forge"],
        [wanted],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=await asyncio.to_thread(rattler.VirtualPackage.detect),
    )
    await rattler.install(
        records,
        prefix,
        cache_dir=downloads / "packages",
        execute_link_scripts=False,
        show_progress=False,
    )
