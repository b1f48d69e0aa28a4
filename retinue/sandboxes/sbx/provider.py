"""The provider. sbx has no labels, so each sandbox has a folder on the host:

record   its `SandboxInfo`, written first
port     the loopback port by which it reaches the bridge, written once its supervisor runs
alive    a pipe that the supervisor holds open
expires  the end of its lifetime, in seconds since the epoch, written once it is ready
keep     present if it must only stop at the end of its lifetime
"""

import asyncio
import math
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from retinue.core.errors import Unavailable
from retinue.core.payloads.sandbox import SandboxInfo
from retinue.sandboxes.daemon.folder import Folder
from retinue.sandboxes.protocol import Capabilities, SandboxGone, SandboxSpec
from retinue.sandboxes.remote.rules import refuse_options
from retinue.sandboxes.remote.shell import ExecResult, check_env
from retinue.sandboxes.remote.stdin_env import StdinEnvProvider
from retinue.sandboxes.remote.trial import try_create
from retinue.sandboxes.sbx import cli, policy, supervisor
from retinue.sandboxes.validation import checked_key
from retinue.serving import listen

_NAME_PREFIX = "retinue-"
_CREATE_SECONDS = 900  # the first one downloads an image
_RESTARTED_SECONDS = 3600  # the lifetime after a restart
# sbx would give each sandbox every CPU and half of the memory.
_DEFAULT_CPUS, _DEFAULT_MEMORY_MB = 2, 4096


class _Listed(BaseModel):
    name: str


class _Listing(BaseModel):
    sandboxes: tuple[_Listed, ...] | None


class SbxProvider(StdinEnvProvider):
    """Docker Sandboxes on this machine. `root` holds a folder for each."""

    name = "sbx"
    capabilities = Capabilities(
        egress=frozenset({"blocked", "strict"}),
        bridge="tcp",
        on_this_machine=True,
        images=True,
        resources=frozenset({"cpu_cores", "memory_mb"}),
    )
    _stdin_limit = 8 << 20

    def __init__(self, root: Path) -> None:
        self._root = Path(root).absolute()
        self._good_images: set[str | None] = {None}

    async def check(self, spec: SandboxSpec) -> None:
        _create_arguments(spec)
        policy.resources_for(spec)
        await cli.require_recent_version()
        await _names()  # fails without a login
        await cli.require_no_ssh_agent()
        await policy.require_deny_all()
        advice = f"sbx cannot start a sandbox from sandbox.image {spec.image!r}"
        if spec.image not in self._good_images and await try_create(self, spec, advice):
            self._good_images.add(spec.image)

    async def create(self, spec: SandboxSpec) -> SandboxInfo:
        arguments, resources = _create_arguments(spec), policy.resources_for(spec)
        folder, name = self._folder_of(spec.key), _NAME_PREFIX + spec.key
        folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        async with folder.locked():
            if (folder.path / "expires").exists():
                self._require_alive(spec.key)
                return folder.record()
            # Every step from here may be repeated after a crash.
            info = self._info(spec.key, spec.labels)
            _write(folder.path / "record", info.model_dump_json())
            await policy.require_deny_all()
            if not (_supervised(folder) and (folder.path / "port").exists()):
                await asyncio.to_thread(_start_supervisor, folder, name, spec.bridge_dir)
            if name not in await _names():
                await cli.call(*arguments, timeout=_CREATE_SECONDS)
            if spec.bridge_dir:
                port = (folder.path / "port").read_text()
                await policy.restrict(name, [*resources, f"localhost:{port}"])
                await policy.require_allowed(name, f"localhost:{port}")
                # The relay takes a URL in place of a folder of sockets.
                info = info.model_copy(update={"bridge_dir": f"http://{policy.HOST}:{port}"})
                _write(folder.path / "record", info.model_dump_json())
            else:
                await policy.restrict(name, resources)
            await self._prepare(spec.key, spec.labels)
            await self._save_env(spec.key, spec.env)
            if spec.keeps_files:
                (folder.path / "keep").touch()
            _write(folder.path / "expires", str(time.time() + spec.lifetime_seconds))
        return info

    async def restart(self, key: str) -> bool:
        folder, name = self._folder_of(key), _NAME_PREFIX + key
        with suppress(SandboxGone):
            async with folder.locked():
                with suppress(SandboxGone):
                    self._require_alive(key)
                    return True  # an earlier attempt restarted it
                with folder.liveness() as supervisor_process:  # it may be ending just now
                    await supervisor_process.stops_within(5)
                if folder.path.exists() and name in await _names():
                    _write(folder.path / "expires", str(time.time() + _RESTARTED_SECONDS))
                    await asyncio.to_thread(_start_supervisor, folder, name, None)
                    await self._forget_commands(key)
                    return True
        return False

    async def delete(self, key: str) -> None:
        folder, name = self._folder_of(key), _NAME_PREFIX + key
        with suppress(SandboxGone):
            async with folder.locked():
                try:
                    await cli.call("rm", "--force", name)
                except Unavailable:
                    if name in await _names():
                        raise
                with folder.liveness() as supervisor_process:
                    shutil.rmtree(folder.path, ignore_errors=True)  # which ends it
                    await supervisor_process.stops_within(5)

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        infos = (Folder(path.name, path).record() for path in self._root.glob("*"))
        return [info for info in infos if labels.items() <= info.labels.items()]

    async def _run(self, key: str, argv: Sequence[str], stdin: bytes) -> ExecResult:
        self._require_alive(key)  # `exec` would restart a stopped sandbox
        result = await cli.run("exec", "-i", _NAME_PREFIX + key, *argv, stdin=stdin)
        # sbx's own failures have the same exit status as a command's.
        if result.exit_code != 0 and _NAME_PREFIX + key not in await _names():
            raise SandboxGone(f"sbx no longer has sandbox {key}")
        return result

    def _require_alive(self, key: str) -> None:
        folder = self._folder_of(key)
        expires = supervisor.read_number(folder.path / "expires")
        if not folder.path.exists() or 0 < expires <= time.time():
            raise SandboxGone(f"sandbox {key} was deleted or reached its lifetime")
        if not _supervised(folder):
            raise SandboxGone(f"sandbox {key} has stopped: its supervisor process has ended")

    def _folder_of(self, key: str) -> Folder:
        return Folder(key, self._root / checked_key(key))


def _create_arguments(spec: SandboxSpec) -> list[str]:
    """No path is given, so none of the host's files is mounted."""
    checked_key(spec.key)
    check_env(spec.env)
    refuse_options(spec, "sbx")
    return [
        "create",
        f"--name={_NAME_PREFIX}{spec.key}",
        f"--cpus={math.ceil(spec.resources.cpu_cores or _DEFAULT_CPUS)}",
        f"--memory={spec.resources.memory_mb or _DEFAULT_MEMORY_MB}m",
        "--skills=off",
        "--static-mcp=none",  # or it could attach any MCP server that the user has registered
        *([f"--template={spec.image}"] if spec.image else []),
        "shell",
    ]


async def _names() -> set[str]:
    return {each.name for each in (await cli.query(_Listing, "ls")).sandboxes or ()}


def _start_supervisor(folder: Folder, name: str, bridge_dir: Path | None) -> None:
    with suppress(FileExistsError):
        os.mkfifo(folder.path / "alive")
    with listen() as listener, open(folder.path / "alive", "r+b", buffering=0) as alive:
        argv = [sys.executable, "-IS", supervisor.__file__, cli.program(), name, str(folder.path)]
        port_file = [str(bridge_dir.absolute() / "bridge.port")] if bridge_dir else []
        subprocess.run(
            [*argv, str(listener.fileno()), *port_file],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=cli.environment(),
            pass_fds=[listener.fileno(), alive.fileno()],
            start_new_session=True,
            check=True,
        )
        _write(folder.path / "port", str(listener.getsockname()[1]))


def _supervised(folder: Folder) -> bool:
    with folder.liveness() as liveness:
        return liveness.is_alive()


def _write(path: Path, text: str) -> None:
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").replace(path)
