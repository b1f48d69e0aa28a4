"""The `local` provider."""

import asyncio
import dataclasses
import hashlib
import os
import platform
import stat
from collections.abc import Sequence
from pathlib import Path

from retinue.core.errors import BadInput
from retinue.core.graph.models.sandbox import Resources
from retinue.core.payloads.sandbox import SandboxInfo
from retinue.sandboxes.daemon.folder import Folder
from retinue.sandboxes.daemon.provider import FolderProvider, ServerPlan
from retinue.sandboxes.daemon.subprocesses import SYSTEM_PATH
from retinue.sandboxes.local import view
from retinue.sandboxes.local.machine import Machine, this_machine
from retinue.sandboxes.local.seccomp import call_filter
from retinue.sandboxes.local.snapshots import SnapshotFolders, can_overlay, copy_into
from retinue.sandboxes.protocol import Capabilities, SandboxSpec
from retinue.sandboxes.version import PROTOCOL_VERSION

_DEFAULT_PROCESSES = 4096
_SHARED_PROCESSES = 16_384  # of all the sandboxes that run as one snapshot's owner
_DEFAULT_MEMORY_SHARE = 0.75
_OVERTIME_SECONDS = 3  # after which a server that has not ended itself is killed from outside


class LocalProvider(FolderProvider):
    """Bubblewrap sandboxes with no network and nothing of your home. `root` holds their folders.

    `mounts` are shown read-only at their own paths, with their `bin` folders on PATH. `path` puts
    more folders on it.
    """

    name = "local"
    capabilities = Capabilities(
        egress=frozenset({"blocked", "strict", "open"}),
        proxied=True,
        bridge="socket",
        on_this_machine=True,
        programs="native",
        resources=frozenset({"cpu_cores", "memory_mb", "disk_gb", "max_processes"}),
    )

    def __init__(
        self, root: Path, *, mounts: Sequence[Path] = (), path: Sequence[str] = ()
    ) -> None:
        super().__init__(root)
        self._mounts = [Path(os.path.abspath(Path(mount).expanduser())) for mount in mounts]
        self.capabilities = dataclasses.replace(self.capabilities, mounts=tuple(self._mounts))
        self._path = [os.path.expanduser(folder) for folder in path]
        self._private = (Path(os.path.expanduser("~")).resolve(), self._root)
        self._machine: Machine | None = None
        self._surveying = asyncio.Lock()
        self._snapshots = SnapshotFolders(self._root)
        self._overlays: bool | None = None

    async def check(self, spec: SandboxSpec) -> None:
        await super().check(spec)
        async with self._surveying:
            self._machine = self._machine or await this_machine()
        _check_limits(self._machine, spec.resources)
        for mount in (*self._mounts, *spec.programs):
            self._check_mount(mount)

    async def fingerprint(self, spec: SandboxSpec) -> str:
        await self.check(spec)
        assert self._machine
        system = (platform.machine(), platform.libc_ver(), self._machine.image.python)
        return repr((system, self._mounts, self._path))

    async def save_snapshot(self, key: str, name: str) -> int:
        if not await self.has_snapshot(name):
            await asyncio.to_thread(self._snapshots.take_files, self._folder(key), name)
            await self.delete(key)  # so that no process of it can still write to the files
            await asyncio.to_thread(self._snapshots.publish, name, key)
        return await asyncio.to_thread(self._snapshots.size, name)

    async def has_snapshot(self, name: str) -> bool:
        return self._snapshots.path(name).exists()

    async def delete_snapshot(self, name: str) -> bool:
        return await asyncio.to_thread(self._snapshots.delete, name)

    def _check_mount(self, mount: Path) -> None:
        if not mount.exists():
            raise BadInput(f"cannot mount {mount} in a sandbox: it does not exist; fix the path")
        real = mount.resolve()
        for private in self._private:
            if private.is_relative_to(real):
                raise BadInput(
                    f"mounting {mount} would show {private} to agents; "
                    "mount only the toolchain's own folder"
                )
        covered = (Path(place).is_relative_to(mount) for place in (view.HOME, view.BRIDGE, "/tmp"))
        if mount.is_relative_to(view.WORKSPACE) or any(covered):
            raise BadInput(
                f"cannot mount {mount}: a sandbox has a folder of its own there; "
                "move it, or mount a link to it"
            )
        if os.geteuid() == 0 and not real.stat().st_mode & stat.S_IROTH:
            raise BadInput(
                f"a sandbox runs as an unprivileged user, who cannot read {mount}; "
                "allow that with `chmod -R o+rX`"
            )

    def _describe(self, folder: Folder, spec: SandboxSpec) -> SandboxInfo:
        return SandboxInfo(
            key=spec.key,
            protocol_version=PROTOCOL_VERSION,
            labels=dict(spec.labels),
            workspace=view.WORKSPACE,
            home=view.HOME,
            bridge_dir=view.BRIDGE if spec.bridge_dir else None,
            egress=spec.egress,
        )

    def _plan(self, folder: Folder, spec: SandboxSpec) -> ServerPlan:
        machine = self._machine
        assert machine
        uid = machine.uid_for(folder.path)
        most = spec.resources.max_processes or _DEFAULT_PROCESSES
        lower = self._restore(machine, folder, spec)
        if lower and uid is not None:
            # An overlay keeps each file's owner, so only that user could change the files.
            uid, most = (lower / "home").stat().st_uid, _SHARED_PROCESSES
        if uid is not None:
            for writable in folder.files.iterdir():
                os.chown(writable, uid, uid)
        _make_cgroups(machine, folder, spec.resources)
        (folder.path / "filter").write_bytes(call_filter(os.uname().machine))
        return ServerPlan(
            image=machine.image,
            env={"PATH": self._search_path(machine), "USER": "agent", "LOGNAME": "agent"},
            marks=range(1, 1 << 31),
            confinement=self._confinement(machine, folder, spec, uid or view.UID, lower),
            uid=uid,
            max_processes=most if machine.counts_processes else None,
        )

    def _restore(self, machine: Machine, folder: Folder, spec: SandboxSpec) -> Path | None:
        """The snapshot to mount under an overlay. Where that cannot work, it is copied instead."""
        if spec.snapshot is None:
            return None
        snapshot, uid = self._snapshots.reserve(folder, spec.snapshot), machine.uid_for(folder.path)
        if self._overlays is None:
            self._overlays = can_overlay(machine.bubblewrap, self._root)
        # The kernel counts processes by user, so an exact limit needs a user of its own.
        if self._overlays and (uid is None or spec.resources.max_processes is None):
            return snapshot
        copy_into(folder.files, snapshot, uid)
        return None

    def _confinement(
        self, machine: Machine, folder: Folder, spec: SandboxSpec, uid: int, lower: Path | None
    ) -> list[str]:
        shown = {*self._mounts, *machine.prefixes, *map(_with_libraries, spec.programs)}
        bridge = spec.bridge_dir
        return [
            *("timeout", "-s", "KILL", str(spec.lifetime_seconds + _OVERTIME_SECONDS)),
            *machine.bubblewrap,
            *view.hidden(self._private),
            *view.own_view(folder.path, folder.files, uid, lower),
            *view.read_only(sorted(shown)),
            *(("--ro-bind", os.path.abspath(bridge), view.BRIDGE) if bridge else ()),
            *("--remount-ro", "/", "--chdir", "/", "--"),
        ]

    def _search_path(self, machine: Machine) -> str:
        shown = (*self._mounts, *machine.prefixes)
        bins = [mount if mount.name == "bin" else mount / "bin" for mount in shown]
        return ":".join([*self._path, *(str(each) for each in bins if each.is_dir()), SYSTEM_PATH])


def _with_libraries(programs: Path) -> Path:
    """The programs in a conda prefix need the libraries beside them."""
    programs = Path(os.path.abspath(programs))
    return programs.parent if (programs.parent / "conda-meta").is_dir() else programs


def _check_limits(machine: Machine, asked: Resources) -> None:
    delegate = "start Retinue with `systemd-run --user --scope -p Delegate=yes` or as root"
    for key, value, enforced, fix in (
        ("memoryMB", asked.memory_mb, machine.memory, delegate),
        ("cpuCores", asked.cpu_cores, machine.cpu, delegate),
        ("maxProcesses", asked.max_processes, machine.counts_processes, "use Linux 5.14 or later"),
    ):
        if value is not None and not enforced:
            raise BadInput(
                f"sandbox.resources.{key} cannot be enforced for this user on this machine; "
                f"remove it, use `--backend docker`, or {fix}"
            )


def _make_cgroups(machine: Machine, folder: Folder, asked: Resources) -> None:
    name = f"retinue-{folder.key}-{hashlib.sha256(os.fsencode(folder.path)).hexdigest()[:8]}"
    cpu = machine.cpu if asked.cpu_cores else None
    entrances = {each.entrance(name) for each in (machine.memory, cpu) if each}
    (folder.path / "cgroups").write_text("".join(f"{entrance}\n" for entrance in entrances))
    if machine.memory:
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        size = asked.memory_mb << 20 if asked.memory_mb else int(total * _DEFAULT_MEMORY_SHARE)
        machine.memory.limit_memory(name, size)
    if cpu and asked.cpu_cores:
        cpu.limit_cpu(name, asked.cpu_cores)
