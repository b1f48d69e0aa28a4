"""`install.tools` and `install.path`: what every sandbox of a run finds on its PATH."""

import asyncio
import dataclasses
import platform
import posixpath
import sys
import tarfile
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO

from retinue.core.errors import BadInput
from retinue.core.graph.models.install import Install
from retinue.core.payloads.sandbox import SandboxInfo
from retinue.core.records.record import BlobRef
from retinue.sandboxes.protocol import Command, SandboxProvider, SandboxSpec
from retinue.sandboxes.sandbox import Sandbox
from retinue.storage.blobs.store import BlobStore
from retinue.storage.programs.conda import conda_environment

DATA = ".local/share/retinue"  # in the sandbox's home, and so in the snapshot

_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64", "arm64": "linux-aarch64"}


async def with_tools(spec: SandboxSpec, provider: SandboxProvider, install: Install) -> SandboxSpec:
    """Install the tools on this host and mount them, if the provider can. They come last."""
    builds = provider.capabilities.programs
    if not (install.tools and builds):
        return spec
    foreign = builds == "linux" and sys.platform != "linux"
    subdir = _subdir(platform.machine()) if foreign else None
    prefix = await conda_environment(install.tools, owner=provider.name, subdir=subdir)
    return dataclasses.replace(spec, programs=(*spec.programs, prefix / "bin"))


def search_path(install: Install, spec: SandboxSpec, info: SandboxInfo) -> tuple[str, ...]:
    """The folders that come first on PATH. `spec` is from `with_tools`."""
    own = [
        posixpath.normpath(
            f"{info.home}/{each[2:]}"
            if each.startswith("~/")
            else posixpath.join(info.workspace, each)
        )
        for each in install.path
    ]
    # The agent's CLI stays first, since a project may install another version of it.
    agent, tools = [str(folder) for folder in spec.programs], []
    if install.tools:
        tools.append(agent.pop() if agent else f"{info.home}/{DATA}/tools/bin")
    return (*agent, *own, f"{info.home}/.local/bin", *tools)


async def tools_archive(sandbox: Sandbox, install: Install, blobs: BlobStore) -> BlobRef | None:
    """The tools as an archive to unpack in the home, for a provider that cannot mount them."""
    if not install.tools or sandbox.provider.capabilities.programs:
        return None
    machine = (await sandbox.run(Command(argv=["uname", "-m"]))).stdout.decode(errors="replace")
    prefix = await conda_environment(
        install.tools,
        owner=sandbox.provider.name,
        subdir=_subdir(machine.strip()),
        target=f"{sandbox.info.home}/{DATA}/tools",
    )
    with tempfile.TemporaryFile() as file:
        await asyncio.to_thread(_pack, prefix, file)
        return await blobs.put(_pieces(file))


def _subdir(machine: str) -> str:
    if machine not in _SUBDIRS:
        raise BadInput(
            f"workspace.install.tools needs an x86_64 or aarch64 sandbox, not {machine[:40]!r}"
        )
    return _SUBDIRS[machine]


def _pack(prefix: Path, file: IO[bytes]) -> None:
    with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as archive:
        archive.add(prefix, f"{DATA}/tools")
    file.seek(0)


async def _pieces(file: IO[bytes]) -> AsyncIterator[bytes]:
    while piece := await asyncio.to_thread(file.read, 4 << 20):
        yield piece
