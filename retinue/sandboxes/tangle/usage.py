"""What a turn has spent, from the usage in its stream."""

from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from typing import Any

from retinue.core.records.agent import AgentEvent, AgentTask
from retinue.core.records.spend import PricedModel, Rates, Spend, Tokens, tokens_in

_OF_ONE_CALL = {"llm_call", "usage", "cost.usage", "message.completed"}
_OF_THE_TURN = {"result", "final", "done"}


@dataclass(frozen=True)
class _Usage:
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    usd: float = 0  # a CLI that knows no price reports zero, so zero means unknown

    def __add__(self, other: "_Usage") -> "_Usage":
        return _Usage(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def tokens(self) -> int:
        return self.input + self.output

    def price(self, rates: Rates) -> float:
        fresh = self.input - self.cache_read - self.cache_write
        read = rates.input if rates.cache_read is None else rates.cache_read
        write = rates.input if rates.cache_write is None else rates.cache_write
        cached = self.cache_read * read + self.cache_write * write
        return round((fresh * rates.input + cached + self.output * rates.output) / 1e6, 9)


class TurnUsage:
    """A turn's token usage. Several kinds of event may report the same calls.

    So each kind is totalled separately and the largest total is used, which counts nothing twice.
    """

    def __init__(self, model: PricedModel) -> None:
        self._model = model
        self._tallies: dict[str, _Usage] = {}

    def read(self, kind: str, data: Mapping[str, Any]) -> None:
        if kind in _OF_THE_TURN:
            self._tallies[kind] = _usage(data)
        elif kind in _OF_ONE_CALL:
            self._tallies[kind] = self._tallies.get(kind, _Usage()) + _usage(data)

    @property
    def is_final(self) -> bool:
        """Whether the turn's own total has come. Without it, a last call may be missing."""
        return any(self._tallies[kind].tokens for kind in self._tallies.keys() & _OF_THE_TURN)

    def total(self) -> Spend | None:
        """None until some tokens are reported."""
        tallies = self._tallies.values()
        best = max(tallies, key=lambda usage: (usage.tokens, usage.cache_read), default=_Usage())
        if not best.tokens:
            return None
        rates = self._model.rates
        usd = self._reported(best.tokens) or (best.price(rates) if rates else None)
        return Spend(tokens=Tokens(input=best.input, output=best.output), usd=usd)

    def estimate(self, job: AgentTask, entries: Iterable[AgentEvent]) -> Spend:
        """From the transcript, which the model reads again after each tool result."""
        context = sent = len(job.system_prompt) + len(job.task)
        written = 0
        for entry in entries:
            context += len(entry.text)
            if entry.kind == "result":
                sent += context
            elif entry.kind in ("say", "call"):
                written += len(entry.text)
        spend = self._model.estimate(tokens_in(sent), tokens_in(written))
        return spend.model_copy(update={"usd": self._reported(0) or spend.usd})

    def _reported(self, tokens: int) -> float:
        """The cost that Tangle names for all of these tokens, unless the graph states a price."""
        if self._model.stated:
            return 0
        costs = (usage.usd for usage in self._tallies.values() if usage.tokens in (0, tokens))
        return round(max(costs, default=0), 9)


def _usage(data: Mapping[str, Any]) -> _Usage:
    fields = dict(data)
    for nest in ("usage", "tokenUsage", "prompt_tokens_details"):
        if isinstance(fields.get(nest), dict):
            fields |= fields[nest]

    def number(*names: str) -> float:
        values = (fields.get(name) for name in names)
        return next((v for v in values if isinstance(v, int | float) and 0 < v < 1e15), 0)

    read = int(number("cacheReadInputTokens", "cache_read_input_tokens", "cached_tokens"))
    write = int(number("cacheCreationInputTokens", "cache_creation_input_tokens"))
    sent = int(number("inputTokens", "tokensIn", "prompt_tokens"))
    written = number("outputTokens", "tokensOut", "completion_tokens") + number("reasoningTokens")
    return _Usage(
        # CLIs differ on whether input includes the cache. It cannot when it is the smaller.
        input=sent if sent >= read + write else sent + read + write,
        output=int(written),
        cache_read=read,
        cache_write=write,
        usd=number("totalCostUsd", "costUsd", "cost_usd", "cost"),
    )
