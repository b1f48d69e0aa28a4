"""What this machine offers a sandbox. It is detected, installed and tested once per process."""

import asyncio
import hashlib
import os
import re
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from retinue.core.errors import BadInput
from retinue.sandboxes.daemon.image import ServerImage, compile_server
from retinue.sandboxes.daemon.subprocesses import SYSTEM_PATH, run_subprocess
from retinue.sandboxes.local import view
from retinue.sandboxes.local.cgroups import Hierarchy, find_hierarchy
from retinue.sandboxes.local.seccomp import call_filter
from retinue.storage.programs import conda_program
from retinue.storage.programs.cache import cache_folder

_OLDEST_BUBBLEWRAP = (0, 8)
_NOBODY = range(65534, 65535)
_SPARE_UIDS = range(1_900_000, 2_090_000)  # above accounts, and within what a tar header holds
_OTHER_BACKEND = "use `--backend docker`"
_SWITCHES = (
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
)


@dataclass(frozen=True, kw_only=True)
class Machine:
    """The bubblewrap, Python and user ids that local sandboxes use on this machine."""

    bubblewrap: tuple[str, ...]  # the command, with the arguments that every sandbox shares
    image: ServerImage
    prefixes: tuple[Path, ...]  # what we installed because the system lacks it
    uids: range | None  # the host users that a sandbox may become, when we are root
    memory: Hierarchy | None
    cpu: Hierarchy | None

    def uid_for(self, folder: Path) -> int | None:
        if self.uids is None:
            return None
        digest = hashlib.sha256(os.fsencode(folder)).digest()
        return self.uids[int.from_bytes(digest[:8]) % len(self.uids)]

    @property
    def counts_processes(self) -> bool:
        """Whether the kernel counts a sandbox's processes apart from all others."""
        if self.uids is None:
            return _version(os.uname().release) >= (5, 14)
        return self.uids != _NOBODY


_known: dict[tuple[str | None, Path], Machine] = {}


async def this_machine() -> Machine:
    """A failure is not cached, so that a fix takes effect in a running host."""
    if sys.platform != "linux":
        raise BadInput(
            f"the local backend needs Linux, and this is {sys.platform}; {_OTHER_BACKEND}, "
            "or `--backend process`, which isolates nothing"
        )
    circumstances = (shutil.which("bwrap"), cache_folder())
    if circumstances not in _known:
        _known[circumstances] = await _survey(circumstances[0])
    return _known[circumstances]


async def _survey(bwrap: str | None) -> Machine:
    uids = _uids() if os.geteuid() == 0 else None
    bubblewrap, (image, prefixes), memory, cpu = await asyncio.gather(
        _bubblewrap(bwrap, as_root=uids is not None),
        _python(),
        asyncio.to_thread(find_hierarchy, "memory"),
        asyncio.to_thread(find_hierarchy, "cpu"),
    )
    prefixes += [await conda_program(name) for name in ("bash", "git") if not _in_system(name)]
    return Machine(
        bubblewrap=bubblewrap,
        image=image,
        prefixes=tuple(prefixes),
        uids=uids,
        memory=memory,
        cpu=cpu,
    )


async def _bubblewrap(found: str | None, *, as_root: bool) -> tuple[str, ...]:
    recent = await asyncio.to_thread(_if_recent, found)
    bwrap = recent or await conda_program("bubblewrap") / "bin" / "bwrap"
    # Root must do the mounting, which then also works under a private home. The server drops root
    # afterwards.
    user = (
        ("--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID")
        if as_root
        else ("--unshare-user", "--disable-userns", "--uid", str(view.UID), "--gid", str(view.UID))
    )
    command = (
        os.path.abspath(bwrap),
        *(f"--unshare-{kind}" for kind in ("ipc", "pid", "net", "uts", "cgroup-try")),
        *("--hostname", "sandbox", "--as-pid-1", "--clearenv", "--cap-drop", "ALL", *user),
        *("--seccomp", "5"),
        *await asyncio.to_thread(view.system_view),
    )
    trial = ["/bin/sh", "-c", 'exec timeout 30 "$@" 5<&0', "sh", *command, "/bin/sh", "-c", ":"]
    try:
        await asyncio.to_thread(run_subprocess, trial, call_filter(os.uname().machine))
    except OSError as error:
        raise BadInput(
            f"bubblewrap cannot make a sandbox here: {error}\n{_fix()}, or {_OTHER_BACKEND}"
        ) from None
    return command


def _if_recent(bwrap: str | None) -> str | None:
    with suppress(OSError):
        if bwrap and _version(run_subprocess([bwrap, "--version"]).decode()) >= _OLDEST_BUBBLEWRAP:
            return bwrap
    return None


def _version(text: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", text)[:2])


def _fix() -> str:
    for name, forbids, allows in _SWITCHES:
        with suppress(OSError):
            if Path("/proc/sys", *name.split(".")).read_text().strip() == forbids:
                return f"Allow user namespaces with `sudo sysctl -w {name}={allows}`"
    return "Allow user namespaces (docs/reference/sandboxes.md says how)"


async def _python() -> tuple[ServerImage, list[Path]]:
    if python := _in_system("python3"):
        with suppress(OSError):
            return await asyncio.to_thread(compile_server, python, needs=("ctypes", "json")), []
    prefix = await conda_program("python", "3.12")
    return await asyncio.to_thread(compile_server, str(prefix / "bin" / "python3")), [prefix]


def _in_system(program: str) -> str | None:
    """A system program's real path, unless that is somewhere which a sandbox does not see."""
    found = shutil.which(program, path=SYSTEM_PATH)
    real = Path(found).resolve() if found else None
    return str(real) if real and any(map(real.is_relative_to, view.SYSTEM)) else None


def _uids() -> range:
    """A user for each sandbox, or `nobody` in a container that has too few."""
    maps = Path("/proc/self/uid_map")
    for line in maps.read_text().splitlines() if maps.exists() else [f"0 0 {1 << 32}"]:
        first, _, count = map(int, line.split())
        if first <= _SPARE_UIDS.start and _SPARE_UIDS.stop <= first + count:
            return _SPARE_UIDS
    return _NOBODY
