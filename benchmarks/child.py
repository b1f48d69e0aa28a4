"""A child process of the benchmark, as its parent controls it."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.child_protocol import Json
from retinue.core.errors import Unavailable

ROOT = Path(__file__).parent.parent


@dataclass
class Child:
    """A child process that takes commands as JSON lines."""

    name: str
    process: asyncio.subprocess.Process
    log: Path

    @property
    def usage(self) -> psutil.Process:
        return psutil.Process(self.process.pid)

    async def ask(self, **order: object) -> Json:
        assert self.process.stdin
        self.process.stdin.write(json.dumps(order).encode() + b"\n")
        return await self.hear()

    async def hear(self) -> Json:
        assert self.process.stdout
        if line := await self.process.stdout.readline():
            return dict(json.loads(line))
        raise Unavailable(f"{self.name} ended: {self.log.read_text()[-2000:]}")

    def memory(self) -> tuple[int, int]:
        """Bytes of its own, and of its sandboxes. Those share pages, so each counts its share."""
        inside = 0
        for descendant in self.usage.children(recursive=True):
            with suppress(psutil.Error):
                inside += descendant.memory_full_info().pss
        return self.usage.memory_info().rss, inside


@asynccontextmanager
async def started(
    name: str, argv: Sequence[str | Path], env: Mapping[str, str], log: Path
) -> AsyncIterator[Child]:
    with log.open("ab") as errors:
        process = await asyncio.create_subprocess_exec(
            *argv,
            cwd=ROOT,
            env=env,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=errors,
            limit=16 << 20,
        )
    try:
        yield Child(name, process, log)
    finally:
        assert process.stdin
        process.stdin.close()
        try:
            await asyncio.wait_for(process.wait(), 10)
        except TimeoutError:
            process.kill()
            await process.wait()
