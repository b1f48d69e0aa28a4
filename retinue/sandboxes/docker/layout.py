"""What Retinue adds to an image's files, so that any image works and nothing runs as root."""

import io
import marshal
import tarfile
from collections.abc import Mapping
from pathlib import Path

from retinue.sandboxes.daemon import inside
from retinue.sandboxes.daemon.image import MARSHAL_VERSION

WORKSPACE = "/workspace"
HOME = "/home/agent"
BRIDGE = "/run/retinue"
SERVER = "/.retinue"
AGENT_UID = 1000
SESSION_UID = 65533

# The server binds its socket there. The first session then closes the folder to all others.
_OPEN_CONTROL = {f"{SERVER}/control": (SESSION_UID, 0o777)}


def python_arguments(program: str, *arguments: str) -> list[str]:
    """What makes a container's `python3` run one of the programs in `inside`."""
    text = (Path(__file__).with_name("inside") / f"{program}.py").read_text(encoding="utf-8")
    return ["-I", "-S", "-c", text, *arguments]


def additions(settings: Mapping[str, object], passwd: str) -> bytes:
    """A tar archive to unpack at the root. The settings hold secrets, so they travel in it."""
    files = {f"{SERVER}/settings": marshal.dumps(dict(settings), MARSHAL_VERSION)}
    package = f"{SERVER}/{inside.__name__.replace('.', '/')}"
    for module in Path(inside.__file__).parent.glob("*.py"):
        files[f"{package}/{module.name}"] = (
            b"from __future__ import annotations\n" + module.read_bytes()
        )
    others = [line for line in passwd.splitlines() if line.split(":")[2:3] != [str(AGENT_UID)]]
    agent = f"agent:x:{AGENT_UID}:{AGENT_UID}::{HOME}:/bin/sh"
    files["/etc/passwd"] = "\n".join([*others, agent, ""]).encode()
    folders = {
        **{str(path): (0, 0o755) for path in reversed(Path(package, "x").parents[:-1])},
        **_OPEN_CONTROL,
        "/home": (0, 0o755),
        HOME: (AGENT_UID, 0o755),
        WORKSPACE: (AGENT_UID, 0o755),
        "/tmp": (0, 0o1777),
    }
    return _archive(folders, files)


def for_a_restart() -> bytes:
    """A tar archive to unpack at the root of a stopped container."""
    return _archive(_OPEN_CONTROL, {})


def _archive(folders: Mapping[str, tuple[int, int]], files: Mapping[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path, (owner, mode) in folders.items():
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.type, entry.mode, entry.uid, entry.gid = tarfile.DIRTYPE, mode, owner, owner
            archive.addfile(entry)
        for path, content in files.items():
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()
