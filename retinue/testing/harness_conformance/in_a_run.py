"""Cases that run the CLI as a worker: through Temporal, the bridge and the gateway."""

import asyncio
import uuid
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

from retinue.core.records.outcome import Outcome
from retinue.harnesses.registry import HARNESSES
from retinue.runtime.host import Host, run_graph
from retinue.runtime.options import HostArguments
from retinue.sandboxes.protocol import SandboxGone
from retinue.testing.conformance.trial import eventually, expect
from retinue.testing.harness_conformance.trial import HarnessTrial, require
from retinue.testing.scripted.exchange import Call, Reply, Request
from retinue.testing.scripted.server import ScriptedModel

_CEILING = 150_000
# It also prints text in the form of a token, which the saved conversation must not keep.
_WAIT = "touch waiting; until [ -e go ]; do sleep 0.05; done; echo $((6 * 7)) rtn$((1)).a.b"
_REPORT = "A long report. " * 7000 + "The end."  # more than a pipe holds


async def survives_overloads_and_a_change_of_host_and_is_resumed(trial: HarnessTrial) -> None:
    factored: list[int] = []

    def factor(of: int) -> str:
        """Give a factor."""
        factored.append(of)
        return "seven"

    replies = [
        Reply(stream_error="overloaded"),  # the gateway repeats this call
        Reply("Let me", stream_error="overloaded"),  # the CLI must repeat this one
        Reply(calls=[Call("factor", {"of": 42})]),
        Reply(calls=[Call("bash", {"command": _WAIT})]),
        Reply(_REPORT),  # which fails the node's check
        Reply("ANSWER=42"),
    ]

    async def waiting_sandbox() -> str | None:
        for info in await trial.provider.list({}):
            with suppress(FileNotFoundError, SandboxGone):
                await trial.provider.read(info.key, "waiting", limit=1)
                return info.key
        return None

    again = {"kind": "routes", "from": "coder", "to": "coder", "on": "invalid"}
    graph = _graph(trial, "factor") | {
        "edges": [again | {"maxTraversals": 1, "continuity": "resume"}]
    }
    with HARNESSES.including(trial.harness):
        async with trial.scripted(lambda _: replies.pop(0)) as model:
            options = _host_options(trial, model) | HostArguments(tools=[factor])
            async with Host(**options) as host:
                run = await host.start(graph, run_id=(run_id := options["task_queue"]))
                waits = eventually("the shell call runs", waiting_sandbox, 150)
                await _before_the_end(run.outcome(), waits)
            await trial.provider.write(await waiting_sandbox() or "", "go", b"")
            outcome = await run_graph(graph, run_id=run_id, **options)

    require(outcome.result.kind == "winner", "the resumed worker must win", outcome)
    expect("the host tool's calls", factored, [42])
    resumed = model.requests[-1].messages
    results = [message.text for message in resumed if message.role == "tool"]
    found = len(results) == 2 and "seven" in results[0] and "42" in results[1]
    require(found, "the resumed conversation must have both tools' results", results)
    require("rtn1.a.b" not in results[1], "the saved conversation must be redacted", results)
    require(_REPORT in [message.text for message in resumed], "it must have the last reply")


async def is_metered_and_stopped_by_its_budget(trial: HarnessTrial) -> None:
    def worker(request: Request) -> Reply:
        return Reply("Thinking. " * 4000, [Call("bash", {"command": f"echo {request.turn}"})])

    graph = _graph(trial) | {"perWorker": {"maxTokens": _CEILING}}
    with HARNESSES.including(trial.harness):
        async with trial.scripted(worker) as model:
            outcome = await run_graph(graph, **_host_options(trial, model))

    (row,) = outcome.ledger
    require("perWorker" in (row.reason or ""), "the budget must be the reason that it ends", row)
    require(_CEILING / 2 < row.spent.tokens.total <= _CEILING, "it must spend its budget", row)
    spent = outcome.result.spent_total
    expect("the tokens counted", (spent.tokens, spent.estimated), (model.billed, False))


async def _before_the_end(outcome: Awaitable[Outcome], condition: Awaitable[None]) -> None:
    ended, held = asyncio.ensure_future(outcome), asyncio.ensure_future(condition)
    try:
        await asyncio.wait([ended, held], return_when=asyncio.FIRST_COMPLETED)
        if ended.done():
            raise AssertionError(f"the run ended early: {ended.result().ledger!r:.1500}")
        held.result()
    finally:
        ended.cancel()
        held.cancel()


def _host_options(trial: HarnessTrial, model: ScriptedModel) -> HostArguments:
    queue = f"conformance-{uuid.uuid4().hex[:12]}"
    return HostArguments(
        backend=trial.provider, providers={"test": model.endpoint}, task_queue=queue
    )


def _graph(trial: HarnessTrial, *tools: str) -> dict[str, Any]:
    check = {"contains": "ANSWER=42"}
    profile = {
        "harness": trial.harness.name,
        "model": {"provider": "test", "default": trial.model},
        "tools": dict.fromkeys(tools, True),
    }
    return {
        "nodes": [{"id": "coder", "profile": profile, "check": check}],
        "entry": ["coder"],
        "deliverable": {"describe": "Find the answer.", "check": check},
        "budget": {"maxTokens": 2_000_000, "deadlineMs": 300_000},
    }


CASES = (
    survives_overloads_and_a_change_of_host_and_is_resumed,
    is_metered_and_stopped_by_its_budget,
)
