"""One job with its dependencies under `workspace.install`, and under `workspace.setup`."""

import asyncio
import os
import ssl
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

from benchmarks.figure import Figure
from benchmarks.repositories import commit_files
from benchmarks.testbed import NotDone, Testbed
from retinue import Host
from retinue.core.graph.models.profile import SPAWN_GRANT
from retinue.journal.entries import Entry
from retinue.repo.install.indexes import read_host_indexes
from retinue.testing import Call, Reply, Request, ScriptedModel

_REQUIREMENTS = ("pytest==8.3.4", "flask==3.1.0", "sqlalchemy==2.0.36", "mypy==1.14.1")
_TEST = "def test_answer():\n    assert open('answer').read() == '42\\n'\n"
_COMMANDS = ["python -m venv .venv", ".venv/bin/pip install -q -r requirements.txt"]
_TOOLS = ["python=3.12"]
_ATTEMPTS = (40, 41, 42)  # what each worker writes; only the last passes


async def install(testbed: Testbed) -> list[Figure]:
    """Three checked attempts with `install`, and with the same commands under `setup`."""
    needed = "\n".join(_REQUIREMENTS[:1] if testbed.quick else _REQUIREMENTS)
    files = {"requirements.txt": needed, "test_answer.py": _TEST, "answer": "0\n"}
    repo = await asyncio.to_thread(commit_files, testbed.home.path / "project", files)
    cached = _graph(repo, {"install": {"tools": _TOOLS, "run": _COMMANDS}})
    repeated = _graph(repo, {"install": {"tools": _TOOLS}, "setup": _COMMANDS})
    repeated["sandbox"] = await asyncio.to_thread(_network_for_setup)
    colds, warms, setups, installs = [], [], [], []
    readies: list[float] = []
    env = testbed.environment | {"TEMPORAL_ADDRESS": testbed.server.address}
    with patch.dict(os.environ, env, clear=True):
        async with (
            ScriptedModel(_script) as model,
            Host(providers={"openai": model.endpoint}) as host,
        ):
            await _run(host, _graph(repo, {"install": {"tools": _TOOLS}}, "grep -x 42 answer"))
            for _ in range(1 if testbed.quick else 3):
                setups.append((await _run(host, repeated))[0])
                for entry in _entries_of(testbed.home.path / "installs", ".venv"):
                    entry.unlink()
                seconds, journal = await _run(host, cached)
                colds.append(seconds)
                installs.append(_install_seconds(journal))
                seconds, journal = await _run(host, cached)
                warms.append(seconds)
                readies += _ready_seconds(journal)
    ready, job = "Sandbox ready, with a warm cache", "Three attempts, with a warm cache"
    return [
        Figure(ready, median(readies), "s"),
        Figure(ready, median(installs), "s", "The install"),
        Figure(job, median(warms), "s"),
        Figure(job, median(colds), "s", "With a cold cache"),
        Figure(job, median(setups), "s", "under `setup`"),
    ]


async def _run(host: Host, graph: dict[str, Any]) -> tuple[float, Sequence[Entry]]:
    began = time.perf_counter()
    run = await host.start(graph)
    outcome = await run.outcome()
    seconds = time.perf_counter() - began
    if [row.valid for row in outcome.ledger] != [False, False, True]:
        raise NotDone(f"the job did not win at its third attempt: {outcome.result}")
    return seconds, await run.journal()


def _entries_of(cache: Path, command: str) -> list[Path]:
    return [file for file in cache.glob("*.json") if command in file.read_text()]


def _install_seconds(journal: Sequence[Entry]) -> float:
    began = next(e.at for e in journal if e.kind == "step" and e.doing == "installing")
    return (next(e.at for e in journal if e.kind == "printed") - began).total_seconds()


def _ready_seconds(journal: Sequence[Entry]) -> list[float]:
    spawned = {e.worker_id: e.at for e in journal if e.kind == "spawned"}
    first_turns = (e for e in journal if e.kind == "told" and e.number == 1)
    return [
        (e.at - spawned[e.worker_id]).total_seconds() for e in first_turns if e.worker_id in spawned
    ]


def _script(request: Request) -> Reply | str:
    if any(name.endswith("spawn_worker") for name in request.tools):
        if request.turn == len(_ATTEMPTS):
            return "Done."
        task = f"Write `{_ATTEMPTS[request.turn]}`"
        return Reply(calls=[Call("spawn_worker", {"worker": "coder", "task": task})])
    if request.turn:
        return "Written."
    return Reply(calls=[Call("bash", {"command": f"echo {request.task.split('`')[-2]} > answer"})])


def _graph(
    repo: Path, workspace: dict[str, Any], check: str = ".venv/bin/pytest -q"
) -> dict[str, Any]:
    profile = {"harness": "cli-base", "model": {"provider": "openai", "default": "scripted"}}
    edge = {"kind": "delegates", "from": "lead", "to": "coder"}
    return {
        "nodes": [
            {"id": "lead", "profile": profile | {"tools": {SPAWN_GRANT: True}}},
            {"id": "coder", "profile": profile},
        ],
        "edges": [edge | {"directive": "delegates/worker-brief/v1"}],
        "workspace": {"repo": str(repo), **workspace},
        "deliverable": {"describe": "Answer.", "check": {"command": check, "onBase": "skip"}},
        "budget": {"deadlineMs": 1_800_000},
    }


def _network_for_setup() -> dict[str, Any]:
    """What `install` finds out by itself: this machine's index and certificate authorities."""
    indexes = read_host_indexes()
    env = {"PIP_INDEX_URL": next(iter(indexes.urls), None), "PIP_CERT": _system_bundle()}
    return {
        "egressPolicy": {"mode": "open", "allowDomains": list(indexes.allow_domains())},
        "env": {name: value for name, value in env.items() if value},
    }


def _system_bundle() -> str | None:
    return (file := ssl.get_default_verify_paths().cafile) and os.path.realpath(file)
