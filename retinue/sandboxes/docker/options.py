"""What a container may do and see, as the engine's options."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from retinue.core.errors import BadInput
from retinue.core.payloads.sandbox import SandboxInfo
from retinue.sandboxes.docker.engine import is_podman, read_only
from retinue.sandboxes.docker.layout import AGENT_UID, BRIDGE
from retinue.sandboxes.protocol import SandboxSpec

_DEFAULT_PROCESSES = 4096
_OWN_PROCESSES = 12  # the server, its sessions, and the threads with which the engine opens one

_EVERY_CONTAINER = (
    "--pull=never",
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
    "--security-opt=label=disable",  # SELinux would forbid connecting to the host's sockets
    "--init=false",
    "--stop-signal=SIGKILL",  # or podman waits ten seconds for process 1 to handle SIGTERM
    "--no-healthcheck",
    "--workdir=/",
    "--entrypoint=python3",
)

# A volume with no name is removed with the last container that uses it, but belongs to root.
FORWARDER = (*_EVERY_CONTAINER, "--user=0:0", "--read-only", f"--volume={BRIDGE}")


def sandbox(spec: SandboxSpec, mounts: Sequence[Path]) -> list[str]:
    asked = spec.resources
    processes = (asked.max_processes or _DEFAULT_PROCESSES) + _OWN_PROCESSES
    chosen = [f"--user={AGENT_UID}:{AGENT_UID}", "--network=none", f"--pids-limit={processes}"]
    if asked.cpu_cores:
        chosen.append(f"--cpus={asked.cpu_cores:.3f}")
    if asked.memory_mb:
        chosen += [f"--memory={asked.memory_mb}m", f"--memory-swap={asked.memory_mb}m"]
    shown = set(mounts)
    for folder in (Path(os.path.abspath(each)) for each in spec.programs):
        # The programs in a conda prefix need the libraries beside them.
        shown.add(folder.parent if (folder.parent / "conda-meta").is_dir() else folder)
    chosen += (read_only(path, path) for path in sorted(shown))
    return [*_EVERY_CONTAINER, *chosen, *_added(spec)]


def removal(spec: SandboxSpec) -> list[str]:
    """Process 1 ends at the lifetime. The engine then removes the container, with no host up."""
    return [] if spec.keeps_files else ["--rm"]


def _added(spec: SandboxSpec) -> list[str]:
    """What a wrapper adds. A graph cannot, since these can undo the confinement."""
    added = spec.options.get("arguments", [])
    words = isinstance(added, list | tuple) and all(isinstance(word, str) for word in added)
    if not words or spec.options.keys() - {"arguments"}:
        raise BadInput(
            'the docker backend has one option, "arguments": a list of words for `docker create`'
        )
    return list(added)


def labels(info: SandboxInfo) -> list[str]:
    """`retinue.info` is what we read. The sandbox's own labels are for people's filters."""
    plain = {name: text for name, text in info.labels.items() if re.fullmatch(r"[\w./-]+", name)}
    ours = {"retinue.key": info.key, "retinue.info": info.model_dump_json()}
    return [f"--label={name}={text}" for name, text in (plain | ours).items()]


def unpack_in(container: str) -> list[str]:
    """Unpacks an archive from stdin, with the owners that it names."""
    return ["cp", *(["--archive=false"] if is_podman() else []), "-", f"{container}:/"]


def check_mounts(mounts: Iterable[Path], root: Path) -> None:
    for mount in mounts:
        if not mount.exists():
            raise BadInput(f"{mount} cannot be mounted in a container: it does not exist")
        if ":" in str(mount):
            raise BadInput(f'{mount} cannot be put on PATH with ":" in its name; rename it')
        if hidden := [
            p for p in (Path.home().resolve(), root) if p.is_relative_to(mount.resolve())
        ]:
            raise BadInput(f"{mount} holds {hidden[0]}, which agents must not see; mount less")
