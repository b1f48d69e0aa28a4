"""One `RETINUE_HOME` with its own Temporal server, in which rounds run one after another."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from temporalio.client import Client

from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.runtime.client.converter import data_converter, sdk_runtime
from retinue.runtime.client.embedded_server import EmbeddedServer
from retinue.runtime.wiring import provider_of, slots_of

_ROOT = Path(__file__).parents[2]


@dataclass
class Process:
    """A process that a round started, and the files that hold its output."""

    handle: asyncio.subprocess.Process
    out: Path
    err: Path

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            self.handle.send_signal(number)

    def logged(self, event: str) -> list[dict[str, Any]]:
        lines = self.err.read_text(errors="replace").split("\n")[:-1]
        return [json.loads(line) for line in lines if f'"event": "{event}"' in line]


@dataclass
class Deployment:
    """A home, a Temporal server and a model server, for one round at a time."""

    folder: Path
    home: Home
    server: EmbeddedServer
    client: Client
    model_url: str
    processes: list[Process] = field(default_factory=list)

    @property
    def repo(self) -> Path:
        return self.folder / "repo"

    async def start(
        self,
        name: str,
        queue: str,
        *arguments: str,
        continuing: bool = False,
        variables: dict[str, str] | None = None,
    ) -> Process:
        stem = self.folder / f"{name}-{len(self.processes)}"
        out, err = stem.with_suffix(".out"), stem.with_suffix(".log")
        kept = ("PATH", "HOME", "TMPDIR", "XDG_CACHE_HOME", "RETINUE_CACHE")
        env = {name: os.environ[name] for name in kept if name in os.environ} | {
            "RETINUE_HOME": str(self.home.path),
            "RETINUE_BACKEND": "local",
            "RETINUE_TASK_QUEUE": queue,
            "RETINUE_ALLOWED_REPOS": str(self.repo),
            "RETINUE_LOG_FORMAT": "json",
            "RETINUE_SWEEP_SECONDS": "3600",
            "TEMPORAL_CONFIG_FILE": os.devnull,
            "OPENAI_BASE_URL": self.model_url,
            "OPENAI_API_KEY": "sk-dummy-key-for-chaos",
        }
        env |= {"RETINUE_HISTORY_EVENTS": "1"} if continuing else {}
        env |= variables or {}
        with out.open("w") as stdout, err.open("w") as stderr:
            handle = await asyncio.create_subprocess_exec(
                *(sys.executable, *arguments),
                cwd=_ROOT,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        self.processes.append(Process(handle, out, err))
        return self.processes[-1]

    def logged(self, event: str) -> list[dict[str, Any]]:
        return [line for process in self.processes for line in process.logged(event)]

    def strike(self, fault: str, host: Process) -> None:
        """Begin one of the faults that strike processes."""
        if fault != "kill-server":
            signals = {"freeze-host": signal.SIGSTOP, "sigterm": signal.SIGTERM}
            host.signal(signals.get(fault, signal.SIGKILL))
        if fault.endswith("server") and (state := self.server.running()) and state.pid:
            os.kill(state.pid, signal.SIGKILL)

    async def clear(self) -> None:
        """End the round's processes, and remove what it leaked so that it is counted once."""
        for process in self.processes:
            process.signal(signal.SIGKILL)
            await process.handle.wait()
        self.processes.clear()
        provider = provider_of("local", self.home)
        for info in await provider.list({}):
            await provider.delete(info.key)
        for key in (seats := slots_of(self.home)).taken():
            seats.release(key)


@asynccontextmanager
async def open_deployment(folder: Path, model_url: str) -> AsyncIterator[Deployment]:
    home = Home(Settings.model_construct(home=folder / "home"))
    server = EmbeddedServer(home)
    try:
        client = await Client.connect(
            (await server.start()).address, data_converter=data_converter(), runtime=sdk_runtime()
        )
        deployment = Deployment(folder, home, server, client, model_url)
        make_repository(deployment.repo)
        try:
            yield deployment
        finally:
            await deployment.clear()
    finally:
        await server.stop()


def make_repository(path: Path) -> None:
    path.mkdir()
    (path / "README").write_text("A repository with one file.\n")
    who = ("-c", "user.name=Chaos", "-c", "user.email=chaos@example.org")
    for words in (("init", "-q", "-b", "main"), ("add", "."), (*who, "commit", "-qm", "Begin")):
        subprocess.run(["git", *words], cwd=path, env={"PATH": os.environ["PATH"]}, check=True)
