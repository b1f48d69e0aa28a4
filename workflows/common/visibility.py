"""The memo and search attributes by which a run is listed without reading its history."""

from datetime import UTC, datetime
from typing import Literal

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from retinue.core.graph.models.graph import Graph
from retinue.core.payloads.gates import WaitingGate
from retinue.core.payloads.run import RunConfig
from retinue.core.payloads.status import Approval, Summary
from retinue.core.payloads.status import name_of as name_of
from retinue.core.records.outcome import LedgerRow, Outcome, Winner

GRAPH = SearchAttributeKey.for_keyword("RetinueGraph")
RESULT = SearchAttributeKey.for_keyword("RetinueResult")
TOKENS = SearchAttributeKey.for_int("RetinueTokens")
USD = SearchAttributeKey.for_float("RetinueUsd")
ATTRIBUTES = (GRAPH, RESULT, TOKENS, USD)


def began(graph: Graph, config: RunConfig, at: float) -> None:
    """Each execution of a run calls this. `at` is when the first one started."""
    summary = Summary(graph=name_of(graph), started_at=_time(at), backend=config.backend.name)
    workflow.upsert_memo({"summary": summary})
    if config.searchable:
        workflow.upsert_search_attributes([GRAPH.value_set(name_of(graph))])


def ended(
    graph: Graph, config: RunConfig | None, outcome: Outcome, began_at: float, *, cancelled: bool
) -> None:
    result, spent = outcome.result, outcome.result.spent_total
    word = "winner" if isinstance(result, Winner) else result.reason
    backend = config.backend.name if config else None
    summary = Summary(
        graph=name_of(graph), started_at=_time(began_at), backend=backend, result=word, spent=spent
    )
    # A workflow that ends as Canceled has no result, so the memo carries its outcome.
    workflow.upsert_memo({"summary": summary, **({"outcome": outcome} if cancelled else {})})
    if config and config.searchable:
        usd = USD.value_unset() if spent.usd is None else USD.value_set(float(spent.usd))
        workflow.upsert_search_attributes(
            [RESULT.value_set(word), TOKENS.value_set(spent.tokens.total), usd]
        )


def note(
    kind: Literal["approval", "refusal", "route", "gate"], fact: Approval | LedgerRow | WaitingGate
) -> None:
    """Record an event for the journal that no activity, child or signal would put in history."""
    workflow.upsert_memo({kind: fact})
    workflow.upsert_memo({kind: None})


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
