"""The flow that some runs have in place of a lead, and the person who answers its gate."""

import asyncio
from contextlib import suppress
from typing import Any

from temporalio.client import (
    WorkflowHandle,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)

_COMMAND = "echo >> commands.{0}; sleep 0.2; echo launches=$(wc -l < commands.{0})"


def flow_keys(run_id: str, harness: str, workers: int) -> dict[str, Any]:
    """Each branch is a coder, a second one if that goes down, and a command.

    The branches are merged for a gate, and then a read-only agent replies. Its part is the lead's:
    it keeps the run open until the run's fault has struck.
    """

    def agent(name: str, harness: str) -> dict[str, Any]:
        model = {"provider": "openai", "default": "scripted"}
        prompt = {"systemPrompt": f"[{run_id} {name}]"}
        return {"id": name, "profile": {"harness": harness, "model": model, "prompt": prompt}}

    nodes, edges = [agent("lead", "cli-base") | {"readOnly": True}], []
    commands = [f"command{number}" for number in range(workers)]
    for number, command in enumerate(commands):
        first, second = f"coder{number}", f"coder{number}.again"
        nodes += [agent(first, harness), agent(second, harness)]
        nodes.append({"id": command, "command": _COMMAND.format(number)})
        edges += [_route(first, command), _route(first, second, on="down"), _route(second, command)]
    edges += [
        _route(commands if workers > 1 else commands[0], "gate"),
        _route("gate", "lead", evidence=commands),
    ]
    return {
        "nodes": nodes,
        "edges": edges,
        "entry": [f"coder{number}" for number in range(workers)],
        "gates": [{"id": "gate", "question": "Go on?", "choices": ["yes"]}],
    }


def _route(source: str | list[str], target: str, **keys: Any) -> dict[str, Any]:
    return {"kind": "routes", "from": source, "to": target, **keys}


async def gate_waits(run: WorkflowHandle[Any, Any]) -> bool:
    with suppress(TimeoutError):
        return bool(await asyncio.wait_for(run.query("gates"), 2))
    return False


async def answer_gate(run: WorkflowHandle[Any, Any]) -> None:
    """If this fails, the gate still waits, and the caller tries again."""
    decision = {"gate": "gate", "choice": "yes", "by": "chaos"}
    with suppress(
        TimeoutError, WorkflowUpdateFailedError, WorkflowUpdateRPCTimeoutOrCancelledError
    ):
        await asyncio.wait_for(run.execute_update("decide", decision), 2)
