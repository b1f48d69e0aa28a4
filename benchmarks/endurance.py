"""One agent makes thousands of model calls: `python -m benchmarks.endurance`.

Its host is `retinue run`, which is killed three times late in the run. This prints the host's CPU
for a call, early and late, the time of each recovery, and how long the histories get.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
from temporalio.client import Client

from retinue.core.records.outcome import Outcome, Winner
from retinue.host.config.home import Home
from retinue.host.config.settings import load_settings
from retinue.journal.chain import executions
from retinue.runtime.client.connection import connect
from retinue.runtime.client.embedded_server import EmbeddedServer
from retinue.testing import Call, Reply, Request, ScriptedModel

_KILLED_AT = (0.25, 0.6, 0.98)  # of the calls
_CPU_AT, _AROUND = (100, 1000), 50  # calls


@dataclass
class Run:
    """The model's side of one run, which also kills its host and times the next."""

    harness: str
    calls: int
    folder: Path
    made: int = 0
    cpu: dict[int, float] = field(default_factory=dict)  # the host's seconds so far, by call
    recoveries: dict[int, float] = field(default_factory=dict)
    _host: asyncio.subprocess.Process | None = None
    _restarted: float | None = None

    async def reply(self, request: Request) -> Reply | str:
        assert self._host is not None
        if "spawn_worker" in request.tools:
            spawn = Call("spawn_worker", {"worker": "agent", "task": "Go on."})
            return "Finished." if request.turn else Reply(calls=[spawn])
        if self._restarted:
            self.recoveries[self.made] = round(time.monotonic() - self._restarted, 1)
            self._restarted = None
        self.made += 1
        if any(abs(self.made - call) == _AROUND for call in _CPU_AT):
            self.cpu[self.made] = sum(psutil.Process(self._host.pid).cpu_times()[:2])
        if self.made in (round(self.calls * part) for part in _KILLED_AT):
            self._host.kill()
            await self._host.wait()
        if self.made >= self.calls:
            return "DONE"
        command = f"seq {self.made} 99999 | head -c 1000"
        return Reply(calls=[Call("bash", {"command": command})]) if request.tools else "More."

    async def to_the_end(self, model_url: str) -> Outcome:
        (graph := self.folder / "graph.json").write_text(json.dumps(self._graph()))
        env = os.environ | {"OPENAI_BASE_URL": model_url, "OPENAI_API_KEY": "sk-dummy"}
        words = ("run", str(graph), "--id", self.harness, "--json")
        while True:
            with (log := self.folder / "host.log").open("w") as stderr:
                self._host = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-m", "benchmarks.caller", *words),
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=stderr,
                )
            printed, _ = await self._host.communicate()
            if printed:
                return Outcome.model_validate_json(printed)
            if self._host.returncode != -9:
                raise SystemExit(log.read_text()[-2000:])
            self._restarted = time.monotonic()

    def cpu_a_call(self) -> dict[int, float]:
        """In milliseconds. It is left out around a call at which the host had been replaced."""
        first_kill = self.calls * _KILLED_AT[0]
        return {
            call: round((self.cpu[call + _AROUND] - self.cpu[call - _AROUND]) * 500 / _AROUND, 1)
            for call in _CPU_AT
            if call + _AROUND < first_kill
        }

    def _graph(self) -> dict[str, Any]:
        model = {"provider": "openai", "default": "scripted", "contextWindow": 32_000}
        lead = {"harness": "cli-base", "model": model, "tools": {"spawn_worker": True}}
        return {
            "nodes": [
                {"id": "lead", "profile": lead},
                {"id": "agent", "profile": {"harness": self.harness, "model": model}},
            ],
            "edges": [{"kind": "delegates", "from": "lead", "to": "agent"}],
            "deliverable": {"check": {"contains": "DONE"}},
            "budget": {"maxIterations": 1, "maxTokens": 10**9},
            "perWorker": {"maxTurns": 2 * self.calls},
        }


async def measure(run: Run, client: Client) -> dict[str, object]:
    began = time.monotonic()
    async with ScriptedModel(run.reply, keep_requests=False) as model:
        result = (await run.to_the_end(model.url)).result
    if not isinstance(result, Winner):
        raise SystemExit(f"{run.harness} did not finish: {result.detail}")
    seconds, run_ids = time.monotonic() - began, await executions(client, result.worker_id)
    handles = (client.get_workflow_handle(result.worker_id, run_id=each) for each in run_ids)
    lengths = [(await handle.describe()).history_length for handle in handles]
    return {
        "model calls": run.made,
        "seconds": round(seconds),
        "executions": len(lengths),
        "most events in one": max(lengths),
        "host CPU a call, ms, around call": run.cpu_a_call(),
        "from a new host's start to the next model call, s, after call": run.recoveries,
    }


async def _main(harnesses: list[str], calls: int, folder: Path) -> None:
    os.environ["RETINUE_HOME"] = str(folder / "home")
    home = Home(load_settings())
    try:
        client = (await connect(home)).client
        for harness in harnesses:
            figures = await measure(Run(harness, calls, folder), client)
            print(json.dumps({harness: figures}, indent=2), flush=True)
    finally:
        await EmbeddedServer(home).stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.endurance", description=__doc__)
    parser.add_argument("--calls", type=int, default=5000)
    parser.add_argument("--harness", choices=["cli-base", "caller"], action="append")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="retinue-endurance-") as temporary:
        asyncio.run(
            _main(options.harness or ["cli-base", "caller"], options.calls, Path(temporary))
        )
