"""One scratch home, one Temporal server and one model, on which the contenders take turns."""

import asyncio
import itertools
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from temporalio.client import Client

from benchmarks.child import Child, started
from benchmarks.child_protocol import Json
from benchmarks.environments import python_for
from benchmarks.work import Task
from retinue.core.errors import RetinueError
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.runtime.client.embedded_server import EmbeddedServer, ServerState
from retinue.runtime.wiring import provider_of
from retinue.sandboxes.protocol import SandboxProvider

OURS, FLEET = "retinue", "retinue-fleet"
TEMPORAL_PEERS, LANGGRAPH = ("openai-agents", "pydantic-ai"), "langgraph"
PEERS = (*TEMPORAL_PEERS, LANGGRAPH)

_MODULES = dict(zip(PEERS, ("openai_agents", "pydantic_agents", "langgraph_sqlite"), strict=True))
_FOREIGN = (
    "RETINUE_",
    "TEMPORAL_",
    "OPENAI_",
    "ANTHROPIC_",
    "OPENROUTER_",
    "TANGLE_",
    "LANGSMITH_",
    "LANGCHAIN_",
    "PYTHONDONTWRITE",
)
_TIMEOUT = 900  # seconds for one batch


class NotDone(RetinueError):
    """A run did not do its job, so its time would mean nothing."""


@dataclass
class Batch:
    """The measurements of one group of runs."""

    seconds: float
    runs: list[Json]  # each with its id, seconds, reply and error
    model_calls: int
    cpu: Counter[str]  # seconds of the host, of what it started, and of the server


@dataclass
class Testbed:
    """The home, Temporal server and model that all contenders of one benchmark share."""

    home: Home
    server: ServerState
    client: Client
    model: Child
    model_url: str
    quick: bool
    items: int | None  # of the job `batch`
    max_sandboxes: int | None = 512  # the peers have no limit on shells. None is Retinue's default
    numbers: "itertools.count[int]" = field(default_factory=lambda: itertools.count(100_000))

    @property
    def environment(self) -> dict[str, str]:
        """With none of the settings of whoever runs the benchmark, and no traces sent anywhere."""
        kept = {
            name: value
            for name, value in os.environ.items()
            if name == "RETINUE_CACHE" or not name.startswith(_FOREIGN)
        }
        if self.max_sandboxes:
            kept["RETINUE_MAX_SANDBOXES"] = str(self.max_sandboxes)
        return kept | {
            "RETINUE_HOME": str(self.home.path),
            "TEMPORAL_CONFIG_FILE": os.devnull,
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            "no_proxy": "127.0.0.1",
        }

    @property
    def sandboxes(self) -> SandboxProvider:
        return provider_of("local", self.home)

    @property
    def model_socket(self) -> Path:
        return self.home.path / "model"

    @property
    def checkpoints(self) -> Path:
        return self.home.path / "langgraph.db"

    @property
    def command_output(self) -> Path:
        return self.home.path / "command.out"

    @property
    def command_log(self) -> Path:
        return self.home.path / "command.log"

    @asynccontextmanager
    async def command(
        self, *words: str | Path, model_url: str, **env: str
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        """A `retinue` process in the home. It is killed if it outlasts the block."""
        keys = {"OPENAI_BASE_URL": model_url, "OPENAI_API_KEY": "sk-dummy"}
        with self.command_output.open("w") as stdout, self.command_log.open("w") as stderr:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "retinue", *words),
                cwd=self.home.path,
                env=self.environment | keys | env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    @asynccontextmanager
    async def contenders(self, *names: str) -> AsyncIterator[list[Child]]:
        """New processes, each warmed by a few runs that are not counted."""
        async with AsyncExitStack() as stack:
            children = [await stack.enter_async_context(await self._start(n)) for n in names]
            for child in children:
                await child.hear()
                await self.run(child, Task(), runs=1 if self.quick else 3)
            yield children

    async def run(self, child: Child, task: Task, *, runs: int = 1, at_once: int = 1) -> Batch:
        """Raises `NotDone` unless every run gave its answer, took every turn and cleaned up."""
        batch = await self.attempt(child, task, runs=runs, at_once=at_once)
        if faults := [run["fault"] for run in batch.runs if run["fault"]]:
            raise NotDone(f"{len(faults)} of {runs} runs of {child.name} failed: {faults[0]}")
        if batch.model_calls < (due := runs * task.model_calls):
            raise NotDone(f"{child.name} made {batch.model_calls} of {due} model calls")
        if left := await self.sandboxes.list({}):
            raise NotDone(f"{child.name} left {len(left)} sandboxes behind")
        return batch

    async def attempt(self, child: Child, task: Task, *, runs: int = 1, at_once: int = 1) -> Batch:
        numbers = list(itertools.islice(self.numbers, runs))
        calls, cpu = (await self.model.ask())["calls"], self._cpu(child)
        async with asyncio.timeout(_TIMEOUT):
            done = await child.ask(task=task.text, numbers=numbers, at_once=at_once)
        cpu = self._cpu(child) - cpu
        return Batch(done["seconds"], done["runs"], (await self.model.ask())["calls"] - calls, cpu)

    def server_cpu(self) -> float:
        """Seconds of the Temporal server, and of the process that forwards connections to it."""
        server = psutil.Process(self.server.pid)
        return sum(sum(each.cpu_times()[:2]) for each in (server, server.parent()) if each)

    def _cpu(self, child: Child) -> Counter[str]:
        host = child.usage.cpu_times()
        seconds = {
            "host": host.user + host.system,
            "shells": host.children_user + host.children_system,
            "server": self.server_cpu(),
        }
        return Counter(seconds)

    async def _start(self, name: str) -> AbstractAsyncContextManager[Child]:
        store = self.checkpoints if name == LANGGRAPH else self.server.address
        python = await asyncio.to_thread(python_for, name) if name in PEERS else sys.executable
        module = f"benchmarks.contenders.{_MODULES.get(name, 'retinue_host')}"
        argv = [python, "-m", module, self.model_url, store, *(["fleet"] if name == FLEET else [])]
        return started(name, argv, self.environment, self.home.path / f"{name}.log")


@asynccontextmanager
async def open_testbed(*, quick: bool, items: int | None = None) -> AsyncIterator[Testbed]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="retinue-bench-")))
        home = Home(Settings.model_construct(home=folder))
        server = EmbeddedServer(home)
        stack.push_async_callback(server.stop)
        stack.push_async_callback(_clear, provider_of("local", home))
        state = await server.start()
        (folder / "model").mkdir(mode=0o755)
        argv: list[str | Path] = [sys.executable, "-m", "benchmarks.model", folder / "model"]
        starting = started("model", argv, os.environ, folder / "model.log")
        model = await stack.enter_async_context(starting)
        url = (await model.hear())["url"]
        yield Testbed(home, state, await Client.connect(state.address), model, url, quick, items)


async def _clear(provider: SandboxProvider) -> None:
    for sandbox in await provider.list({}):
        await provider.delete(sandbox.key)
