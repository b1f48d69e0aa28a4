"""Retinue, with every worker in a `local` sandbox that is created and deleted."""

import asyncio
import sys
import uuid

from benchmarks import work
from benchmarks.child_protocol import Json, contend
from benchmarks.work import Task
from retinue import Host
from retinue.core.records.outcome import Winner

_SPAWN = "agent_runtime_coordination_spawn_worker"


def graph_of(task: Task) -> Json:
    delegates = {"kind": "delegates", "from": "lead", "to": "coder"}
    return {
        "nodes": [
            _node("lead", "cli-base", work.LEAD_PROMPT, _SPAWN, "page"),
            _node("coder", task.harness, work.WORKER_PROMPT),
        ],
        "edges": [
            delegates | {"directive": "delegates/worker-brief/v1", "maxTraversals": task.workers}
        ],
        "deliverable": {"describe": task.text, "check": {"contains": task.answer}},
        "budget": {"maxTokens": 10**9, "maxTurns": task.pages + 2, "deadlineMs": 1_800_000},
        "perWorker": {"maxTokens": 10**6},
    }


def _node(name: str, harness: str, prompt: str, *tools: str) -> Json:
    profile = {
        "name": name,
        "harness": harness,
        "model": {"provider": "bench", "default": "scripted"},
        "prompt": {"systemPrompt": prompt},
        "tools": dict.fromkeys(tools, True),
    }
    return {"id": name, "profile": profile}


def host_for(model_url: str, *, fleet: bool = False) -> Host:
    return Host(
        tools=[work.page],
        backend="local",
        providers={"bench": {"base_url": model_url}},
        task_queue=f"bench-{uuid.uuid4().hex}" if fleet else None,
    )


async def run(host: Host, run_id: str, task: Task) -> str:
    outcome = await host.run(graph_of(task), run_id=run_id)
    if not isinstance(outcome.result, Winner):
        raise RuntimeError(outcome.result.detail)
    if [row.valid for row in outcome.ledger] != [True] * task.workers:
        raise RuntimeError(f"not every worker passed: {[row.reason for row in outcome.ledger]}")
    return outcome.result.out.content


async def main(model_url: str, _: str, mode: str = "") -> None:
    async with host_for(model_url, fleet=mode == "fleet") as host:
        await contend(lambda run_id, task: run(host, run_id, task))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
