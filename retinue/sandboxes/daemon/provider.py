"""The provider protocol, for sandboxes that are a folder and a server."""

import asyncio
import json
import os
import socket
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from retinue.core.errors import BadInput, Unavailable
from retinue.core.payloads.sandbox import SandboxInfo
from retinue.sandboxes.daemon import supervisor
from retinue.sandboxes.daemon.client import DaemonClient, encode_env
from retinue.sandboxes.daemon.disk import DiskLimits
from retinue.sandboxes.daemon.folder import Folder
from retinue.sandboxes.daemon.image import ServerImage
from retinue.sandboxes.daemon.requests import SystemCallError, ask
from retinue.sandboxes.protocol import Capabilities, Output, SandboxGone, SandboxSpec
from retinue.sandboxes.validation import KEY, checked_key, require_capable

_GRACE_SECONDS = 2
_CLEARING_SECONDS = 120


@dataclass(frozen=True, kw_only=True)
class ServerPlan:
    """How to run one sandbox's server."""

    image: ServerImage
    env: Mapping[str, str]
    marks: range | None  # see `inside.process_tags`
    confinement: Sequence[str] = ()  # a command that runs the server as process 1
    uid: int | None = None  # whom a server that is started as root becomes
    max_processes: int | None = None


class FolderProvider(DaemonClient):
    """The base of providers whose sandbox is a folder and a server process."""

    name: str
    capabilities: Capabilities

    def __init__(self, root: Path) -> None:
        self._root = Path(root).expanduser().resolve()
        self._disk_limits = DiskLimits(self._root)

    @abstractmethod
    def _describe(self, folder: Folder, spec: SandboxSpec) -> SandboxInfo: ...

    @abstractmethod
    def _plan(self, folder: Folder, spec: SandboxSpec) -> ServerPlan:
        """Blocks. Called after `check`, with the folder's `files` made."""

    def _clear(self, folder: Folder) -> None:
        """Blocks. Remove what is left of a sandbox that did not shut down cleanly."""
        supervisor.discard(folder.path, [folder.files, folder.path])

    async def check(self, spec: SandboxSpec) -> None:
        require_capable(self, spec)
        encode_env(spec.env)
        for folder in spec.programs:
            if ":" in str(folder):
                raise BadInput(f'{folder} cannot be on PATH, because it holds ":"; rename it')

    async def create(self, spec: SandboxSpec) -> SandboxInfo:
        # Claimed before the first wait, so that a delete called after this cannot overtake it.
        folder = self._folder(spec.key)
        self._claim(folder)
        if folder.has_supervisor() and folder.is_running():
            return folder.record()  # the process that created it may be frozen and holding the lock
        async with folder.locked() as lock:
            if folder.was_started():
                if not folder.is_running():
                    raise folder.gone()
                return folder.record()
            try:
                await self.check(spec)
            except BaseException:
                with suppress(OSError):
                    folder.path.rmdir()
                raise
            # A thread outlives a cancelled caller, so it has its own hold on the lock.
            loop = asyncio.get_running_loop()
            making = loop.run_in_executor(None, self._make, folder, spec, os.dup(lock))
            return await asyncio.shield(making)

    def _claim(self, folder: Folder) -> None:
        try:
            folder.path.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(
                f"cannot make a sandbox in {self._root}: {error.strerror}; "
                "set RETINUE_HOME to a writable folder"
            ) from error

    def _make(self, folder: Folder, spec: SandboxSpec, lock: int) -> SandboxInfo:
        try:
            if leftovers := list(folder.path.iterdir()):
                supervisor.discard(folder.path, leftovers)
            info = self._describe(folder, spec)
            (folder.path / "record").write_text(info.model_dump_json(), encoding="utf-8")
            for name in ("", "workspace", "home", "tmp"):
                (folder.files / name).mkdir()
            self._launch(folder, spec, info, self._plan(folder, spec))
        except BaseException:
            self._clear(folder)
            raise
        finally:
            os.close(lock)
        return info

    def _launch(
        self, folder: Folder, spec: SandboxSpec, info: SandboxInfo, plan: ServerPlan
    ) -> None:
        env = {"HOME": info.home, "LANG": "C.UTF-8", **plan.env, **spec.env}
        env["PATH"] = ":".join([*(str(each.absolute()) for each in spec.programs), env["PATH"]])
        settings = {
            "workspace": os.fsencode(info.workspace),
            "home": os.fsencode(info.home),
            "env": encode_env(env),
            "lifetime_seconds": spec.lifetime_seconds,
            "marks": plan.marks and (plan.marks.start, plan.marks.stop),
            "confined": bool(plan.confinement),
            "uid": plan.uid,
            "max_processes": plan.max_processes,
        }
        (folder.path / "image").write_bytes(plan.image.packed(settings))
        if spec.resources.disk_gb:
            (folder.path / "disk").write_text(str(spec.resources.disk_gb << 30))
        if spec.keeps_files:
            (folder.path / "keep").touch()
        argv = [*plan.confinement, *plan.image.argv]
        (folder.path / "command").write_text(json.dumps(argv))
        _start_server(folder, argv)

    async def restart(self, key: str) -> bool:
        folder = self._folder(key)

        def start_again() -> None:
            argv = json.loads((folder.path / "command").read_text())
            # Control groups do not outlast a reboot, and only git will run without them.
            stale = ("cgroups", "socket", "alive")
            supervisor.discard(folder.path, [folder.path / name for name in stale])
            _start_server(folder, argv)

        with suppress(SandboxGone):
            async with folder.locked():
                # Only a reply shows that it runs: its socket still takes connections while it ends.
                with suppress(SandboxGone):
                    await self.stop(key, "")  # no command has this name
                    return True  # an earlier attempt restarted it
                with folder.liveness() as liveness:
                    await liveness.stops_within(_CLEARING_SECONDS)
                if folder.can_restart():
                    await asyncio.to_thread(start_again)
                    return True
        return False

    def enforce_disk_limits(self, reserve: float) -> None:
        """Blocks. Stop the sandboxes that pass their limit, or leave less than `reserve` bytes."""
        self._disk_limits.enforce(self._folders(), reserve)

    async def delete(self, key: str) -> None:
        folder = self._folder(key)
        folder.give_up_files()
        if folder.has_supervisor():
            await self._end(folder)  # it clears itself away, and needs no lock that could be stuck
        with suppress(SandboxGone):
            async with folder.locked():
                await self._end(folder)
                if folder.path.exists():
                    await asyncio.to_thread(self._clear, folder)

    async def _end(self, folder: Folder) -> None:
        with folder.liveness() as liveness:
            with suppress(SandboxGone, Unavailable, SystemCallError, TimeoutError):
                async with asyncio.timeout(_GRACE_SECONDS):
                    await ask(folder, "end")
            if await liveness.stops_within(_GRACE_SECONDS / 4):
                return
            folder.kill()
            if not await liveness.stops_within(_CLEARING_SECONDS):
                raise Unavailable(f"sandbox {folder.key} is still ending; delete it again later")

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        def read_records() -> Sequence[SandboxInfo]:
            records = (folder.record() for folder in self._folders())
            return [info for info in records if labels.items() <= info.labels.items()]

        return await asyncio.to_thread(read_records)

    async def _ask(self, key: str, *request: object, wait: float = 0) -> Output:
        return await ask(self._folder(key), *request, wait=wait)

    def _folders(self) -> Iterator[Folder]:
        paths = sorted(path for path in self._root.glob(f"{self.name}.*") if path.is_dir())
        keys = filter(KEY.fullmatch, (path.name.partition(".")[2] for path in paths))
        return map(self._folder, keys)

    def _folder(self, key: str) -> Folder:
        return Folder(key, self._root / f"{self.name}.{checked_key(key)}")


def _start_server(folder: Folder, argv: Sequence[str]) -> None:
    with socket.socket(socket.AF_UNIX) as listener, folder.address() as address:
        listener.bind(address)
        listener.listen(1024)
        supervisor.start_supervisor(folder.path, argv, listener)
