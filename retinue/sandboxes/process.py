"""A plain folder and process groups, for development on any Unix. It isolates nothing."""

import asyncio
import hashlib
import os
import sys
from pathlib import Path

import structlog

from retinue.core.payloads.sandbox import SandboxInfo
from retinue.sandboxes.daemon.folder import Folder
from retinue.sandboxes.daemon.image import ServerImage, compile_server
from retinue.sandboxes.daemon.inside.process_tags import kill_marked
from retinue.sandboxes.daemon.provider import FolderProvider, ServerPlan
from retinue.sandboxes.protocol import Capabilities, SandboxSpec
from retinue.sandboxes.version import PROTOCOL_VERSION

log = structlog.get_logger()

_HAS_MARKS = sys.platform == "linux"


class ProcessProvider(FolderProvider):
    """Commands run as you, with your files and your network. `root` holds their folders."""

    name = "process"
    capabilities = Capabilities(bridge="socket", on_this_machine=True, programs="native")

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._image: ServerImage | None = None
        self._preparing = asyncio.Lock()

    async def check(self, spec: SandboxSpec) -> None:
        await super().check(spec)
        async with self._preparing:
            if self._image is None:
                self._image = await asyncio.to_thread(compile_server, sys.executable)
                log.warning(
                    "the process backend isolates nothing: "
                    "agents can read and change your files and use your network"
                )

    def _describe(self, folder: Folder, spec: SandboxSpec) -> SandboxInfo:
        return SandboxInfo(
            key=spec.key,
            protocol_version=PROTOCOL_VERSION,
            labels=dict(spec.labels),
            workspace=str(folder.files / "workspace"),
            home=str(folder.files / "home"),
            bridge_dir=str(spec.bridge_dir.absolute()) if spec.bridge_dir else None,
        )

    def _plan(self, folder: Folder, spec: SandboxSpec) -> ServerPlan:
        assert self._image
        env = {
            "PATH": f"{os.environ.get('PATH', os.defpath)}:{Path(sys.executable).parent}",
            "TMPDIR": str(folder.files / "tmp"),
        }
        return ServerPlan(image=self._image, env=env, marks=_marks(folder))

    def _clear(self, folder: Folder) -> None:
        if marks := _marks(folder):
            kill_marked(marks)
        super()._clear(folder)


def _marks(folder: Folder) -> range | None:
    """Numbers that no other sandbox on the machine uses."""
    if not _HAS_MARKS:
        return None
    digest = hashlib.sha256(os.fsencode(folder.path)).digest()
    first = (1 << 62) + (int.from_bytes(digest[:5]) << 22)
    return range(first, first + (1 << 22))
