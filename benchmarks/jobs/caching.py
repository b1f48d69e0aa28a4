"""What a long worker costs on a server that bills by the providers' cache rules."""

import os
from collections.abc import Sequence
from unittest.mock import patch

from benchmarks.child_protocol import Json
from benchmarks.figure import Figure
from benchmarks.testbed import NotDone, Testbed
from retinue import run_graph
from retinue.core.graph.models.model import Model
from retinue.core.records.outcome import Winner
from retinue.models.defaults import DEFAULT_MODELS
from retinue.models.prices import priced
from retinue.testing import Call, Reply, Request, ScriptedModel
from retinue.testing.scripted.prompt import blocks_of

TURNS = 50
CASES = (
    ("cli-base", "anthropic"),
    ("cli-base", "openrouter"),
    ("cli-base", "openai"),
    ("opencode", "anthropic"),
    ("claude-code", "anthropic"),
)
_LEAD = [
    {
        "turns": [
            {"call": {"tool": "spawn_worker", "arguments": {"worker": "coder", "task": "Read."}}},
            {"say": "Done."},
        ]
    }
]


async def caching(testbed: Testbed) -> list[Figure]:
    """The cost of a 50-turn worker, against perfect caching."""
    turns, cases = (10, CASES[:1]) if testbed.quick else (TURNS, CASES)
    with patch.dict(os.environ, testbed.environment, clear=True):
        return [each for case in cases for each in await measure(*case, turns)]


async def measure(harness: str, provider: str, turns: int) -> list[Figure]:
    """The cost as billed, with perfect caching and with none.

    Each turn writes 400 tokens and reads 1,600.
    """

    def work(request: Request) -> Reply | str:
        if request.turn == turns - 1:
            return "Read all pages."
        command = f"seq -f 'page {request.turn:04} line %04g' 320"
        return Reply("note " * 310, [Call("bash", {"command": command})])

    # OpenRouter would get Messages, which the case for Anthropic covers.
    api = "chat" if provider == "openrouter" else None
    model = Model(provider=provider, default=DEFAULT_MODELS[provider], api=api)
    async with ScriptedModel(_LEAD) as lead, ScriptedModel(work, strict=True) as server:
        providers = {"lead": lead.endpoint, provider: server.endpoint}
        outcome = await run_graph(_graph(harness, model), providers=providers)
    if not isinstance(outcome.result, Winner):
        raise NotDone(f"{harness} on {provider}: {outcome.result.detail}")
    if len(server.requests) != turns:
        raise NotDone(f"{harness} on {provider} made {len(server.requests)} of {turns} calls")

    rates = priced(model).rates
    assert rates
    assert rates.cache_read
    assert rates.cache_write
    prices = (rates.input, rates.cache_read, rates.cache_write, rates.output)

    def dollars(read: int, written: int) -> float:
        tokens = (server.billed.input - read - written, read, written, server.billed.output)
        return sum(count * price for count, price in zip(tokens, prices, strict=True)) / 1e6

    sizes = _sizes(server.requests)
    perfect = dollars(sum(sizes[:-1]), sizes[-1])
    # The ledger's figure is higher if a write asked for a longer, dearer lifetime.
    billed = dollars(server.billed_cache_read, server.billed_cache_write)
    paid = max(billed, outcome.ledger[0].spent.usd or 0)
    what = f"Cost of `{harness}` on `{provider}/{model.default}`"
    return [
        Figure(what, paid, "$"),
        Figure(what, perfect, "$", "Perfect caching"),
        Figure(what, dollars(0, 0), "$", "no cache"),
    ]


def _sizes(requests: Sequence[Request]) -> list[int]:
    return [sum(block.tokens for block in blocks_of(request)) for request in requests]


def _graph(harness: str, model: Model) -> Json:
    lead = {
        "name": "lead",
        "harness": "cli-base",
        "model": {"provider": "lead", "default": "scripted"},
        "tools": {"agent_runtime_coordination_spawn_worker": True},
    }
    coder = {
        "name": "coder",
        "harness": harness,
        "model": model.model_dump(exclude_none=True),
    }
    edge = {"kind": "delegates", "from": "lead", "to": "coder"}
    return {
        "nodes": [{"id": "lead", "profile": lead}, {"id": "coder", "profile": coder}],
        "edges": [edge | {"directive": "delegates/worker-brief/v1"}],
        "deliverable": {"describe": "Read.", "check": {"contains": "Read all pages."}},
        "budget": {"maxTokens": 10**8, "deadlineMs": 900_000},
    }
