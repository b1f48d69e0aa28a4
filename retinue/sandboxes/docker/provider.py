"""The `docker` provider. The engine is its only record: a sandbox is a labelled container."""

import asyncio
import hashlib
import json
import os
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from retinue.core.errors import Unavailable
from retinue.core.graph.models.sandbox import Resources
from retinue.core.payloads.sandbox import SandboxInfo
from retinue.sandboxes.daemon.client import DaemonClient, encode_env
from retinue.sandboxes.daemon.subprocesses import SYSTEM_PATH
from retinue.sandboxes.docker import layout, options, snapshots
from retinue.sandboxes.docker.engine import EngineError, engine, in_virtual_machine, read_only
from retinue.sandboxes.docker.images import DockerImage, obtain, try_out
from retinue.sandboxes.docker.sessions import Sessions
from retinue.sandboxes.protocol import (
    Capabilities,
    Command,
    Output,
    SandboxGone,
    SandboxSpec,
    SnapshotMissing,
)
from retinue.sandboxes.validation import checked_key, require_capable
from retinue.sandboxes.version import PROTOCOL_VERSION

_DELETE_SECONDS = 120
_FORWARDER_OVERTIME_SECONDS = 5  # it starts first, and must end last


class DockerProvider(DaemonClient):
    """Containers with no network, no root and no capabilities.

    Providers with the same `root` see the same sandboxes. `mounts` are shown read-only at their own
    paths, with their `bin` folders on PATH.
    """

    name = "docker"

    def __init__(self, root: Path, *, mounts: Sequence[Path] = ()) -> None:
        self._root = Path(root).expanduser().resolve()
        self._owner = f"retinue.root={hashlib.sha256(os.fsencode(self._root)).hexdigest()[:16]}"
        self._mounts = [Path(os.path.abspath(Path(mount).expanduser())) for mount in mounts]
        self.capabilities = Capabilities(
            egress=frozenset({"blocked", "strict", "open"}),
            proxied=True,
            bridge="tcp" if in_virtual_machine() else "socket",
            on_this_machine=True,
            programs="linux",
            images=True,
            resources=frozenset({"cpu_cores", "memory_mb", "max_processes"}),
            mounts=tuple(self._mounts),
        )
        self._sessions = Sessions()
        self._preparing: dict[str | None, asyncio.Lock] = {}
        self._tried: dict[tuple[str, ...], str] = {}
        self._making: dict[str, asyncio.Task[SandboxInfo]] = {}

    async def check(self, spec: SandboxSpec) -> None:
        await self._prepare(spec)

    async def fingerprint(self, spec: SandboxSpec) -> str:
        image, _ = await self._prepare(spec)
        return repr((image.id, self._mounts, self._owner))

    async def save_snapshot(self, key: str, name: str) -> int:
        clear = "rm -rf /tmp/* /tmp/.[!.]* /var/tmp/* /var/tmp/.[!.]*"
        await self.start(key, "clear-tmp", Command(argv=["/bin/sh", "-c", clear]))
        await self.attach(key, "clear-tmp", wait=_DELETE_SECONDS)
        return await snapshots.commit(_container(key), name)

    async def has_snapshot(self, name: str) -> bool:
        return await snapshots.image_id(name) is not None

    async def delete_snapshot(self, name: str) -> bool:
        return await snapshots.remove(name)

    async def _prepare(self, spec: SandboxSpec) -> tuple[DockerImage, str]:
        """The image, and its /etc/passwd."""
        require_capable(self, spec)
        encode_env(spec.env)
        options.check_mounts([*self._mounts, *spec.programs], self._root)
        async with self._preparing.setdefault(spec.image, asyncio.Lock()):
            image = await obtain(spec.image)
            shown, path = options.sandbox(spec, self._mounts), self._env(spec, image)["PATH"]
            if (trial := (image.id, path, *shown)) not in self._tried:
                # An engine on another machine lacks this folder, as it would lack the bridge's.
                (empty := self._root / "docker").mkdir(parents=True, exist_ok=True)
                shown.append(read_only(empty, layout.BRIDGE))
                limited = spec.resources != Resources()
                self._tried[trial] = await try_out(image, shown, path, limited=limited)
            return image, self._tried[trial]

    def _env(self, spec: SandboxSpec, image: DockerImage) -> dict[str, str]:
        """Not the container's own, to which engines add the host's proxy settings."""
        user = {"HOME": layout.HOME, "USER": "agent", "LOGNAME": "agent"}
        env = {"LANG": "C.UTF-8", "PATH": SYSTEM_PATH, **image.env, **user, **spec.env}
        bins = (mount if mount.name == "bin" else mount / "bin" for mount in self._mounts)
        first = [*map(os.path.abspath, spec.programs), *map(str, filter(Path.is_dir, bins))]
        return env | {"PATH": ":".join([*first, env["PATH"]])}

    async def create(self, spec: SandboxSpec) -> SandboxInfo:
        # The engine continues when a caller is cancelled, so we do too, and `delete` waits for it.
        if spec.key not in self._making:
            making = self._making[spec.key] = asyncio.create_task(self._create(spec))
            making.add_done_callback(lambda _: self._making.pop(spec.key))
        return await asyncio.shield(self._making[spec.key])

    async def _create(self, spec: SandboxSpec) -> SandboxInfo:
        name = _container(spec.key)
        info = SandboxInfo(
            key=spec.key,
            protocol_version=PROTOCOL_VERSION,
            labels=dict(spec.labels),
            workspace=layout.WORKSPACE,
            home=layout.HOME,
            bridge_dir=layout.BRIDGE if spec.bridge_dir else None,
            egress=spec.egress,
        )
        if found := await _look_up(name):
            state, info = found
            if state == "running":
                return info
            if state not in ("created", "configured", "initialized"):
                raise _gone(spec.key)
        else:
            await self._make(name, spec, info)
        try:
            await engine("start", name)
        except EngineError:
            if (found := await _look_up(name)) is None or found[0] != "running":
                raise
        return info

    async def _make(self, name: str, spec: SandboxSpec, info: SandboxInfo) -> None:
        """A container gets its name only when it is ready, so competing hosts need no lock."""
        image, passwd = await self._prepare(spec)
        files = await snapshots.image_id(spec.snapshot) if spec.snapshot else image.id
        if files is None:
            raise SnapshotMissing(f"the engine has no snapshot {spec.snapshot}")
        labels = [f"--label={self._owner}", *options.labels(info)]
        arguments = [*labels, *options.removal(spec), *options.sandbox(spec, self._mounts)]
        if spec.bridge_dir and self.capabilities.bridge == "tcp":
            arguments.append(await _forward(f"{name}.bridge", spec, image, labels))
        elif spec.bridge_dir:
            arguments.append(read_only(spec.bridge_dir.absolute(), layout.BRIDGE))
        settings = {
            "workspace": info.workspace.encode(),
            "home": info.home.encode(),
            "env": encode_env(self._env(spec, image)),
            "lifetime_seconds": spec.lifetime_seconds,
            "marks": (1, 1 << 31),
            "confined": True,
            "uid": None,
            "max_processes": None,
        }
        draft = f"{name}.{secrets.token_hex(4)}"
        boot = layout.python_arguments("boot", layout.SERVER)
        await engine("create", f"--name={draft}", *arguments, files, *boot)
        try:
            await engine(*options.unpack_in(draft), stdin=layout.additions(settings, passwd))
            await engine("rename", draft, name)
        except EngineError:
            with suppress(EngineError):
                await engine("rm", "--force", "--volumes", draft)
            if not await _look_up(name):
                raise

    async def restart(self, key: str) -> bool:
        self._sessions.close(name := _container(key))
        try:
            if (found := await _look_up(name)) and found[0] in ("exited", "stopped"):
                await engine(*options.unpack_in(name), stdin=layout.for_a_restart())
                await engine("start", name)
                return True
        except EngineError:  # the engine may be removing it, or another host restarting it
            if (found := await _look_up(name)) and found[0] in ("exited", "stopped"):
                raise
        return found is not None and found[0] == "running"

    async def delete(self, key: str) -> None:
        self._sessions.close(_container(key))
        if key in self._making:
            await asyncio.wait([self._making[key]])
        deadline = asyncio.get_running_loop().time() + _DELETE_SECONDS
        while containers := await _labelled(f"retinue.key={key}"):
            try:
                await engine("rm", "--force", "--volumes", *containers)
            except EngineError:  # the engine, or another host, may be removing them already
                if asyncio.get_running_loop().time() > deadline:
                    raise
                await asyncio.sleep(0.1)

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        found = {info.key: info for _, info in await _inspect(await _labelled(self._owner))}
        return [info for _, info in sorted(found.items()) if labels.items() <= info.labels.items()]

    async def _ask(self, key: str, *request: object, wait: float = 0) -> Output:
        try:
            return await self._sessions.ask(_container(key), request, wait)
        except (OSError, ValueError) as error:
            for _ in range(10):  # the engine learns of a container's end a little after we do
                found = await _look_up(_container(key))
                if found is None or found[0] not in ("running", "paused"):
                    raise _gone(key) from None
                await asyncio.sleep(0.2)
            raise Unavailable(
                f"sandbox {key} does not answer; it may be at a limit of sandbox.resources"
            ) from error


def _container(key: str) -> str:
    return f"retinue-{checked_key(key)}"


def _gone(key: str) -> SandboxGone:
    return SandboxGone(f"sandbox {key} was deleted, reached its lifetime or lost its engine")


async def _forward(name: str, spec: SandboxSpec, image: DockerImage, labels: Sequence[str]) -> str:
    """Start the forwarder, and return the option that gives a container its sockets."""
    assert spec.bridge_dir
    ports, seconds = "/run/retinue-ports", spec.lifetime_seconds + _FORWARDER_OVERTIME_SECONDS
    forwarder = layout.python_arguments("forwarder", ports, layout.BRIDGE, str(seconds))
    shown = read_only(spec.bridge_dir.absolute(), ports)
    arguments = [*labels, *options.FORWARDER, *options.removal(spec), shown]
    try:
        await engine("create", f"--name={name}", *arguments, image.id, *forwarder)
    except EngineError:
        if not await _look_up(name):
            raise
    await engine("start", name)
    return f"--volumes-from={name}:ro"


async def _labelled(label: str) -> list[str]:
    ran = await engine("ps", "--all", "--quiet", f"--filter=label={label}")
    return ran.stdout.decode().split()


async def _look_up(name: str) -> tuple[str, SandboxInfo] | None:
    return next(iter(await _inspect([name])), None)


async def _inspect(containers: Sequence[str]) -> list[tuple[str, SandboxInfo]]:
    """The state and the sandbox of each of these containers that exists."""
    if not containers:
        return []
    try:
        told = (await engine("container", "inspect", *containers)).stdout
    except EngineError as error:
        if "no such" not in error.said.lower():
            raise
        told = error.stdout.strip() or b"[]"
    return [
        (each["State"]["Status"], SandboxInfo.model_validate_json(labels["retinue.info"]))
        for each in json.loads(told)
        if "retinue.info" in (labels := each["Config"]["Labels"] or {})
    ]
