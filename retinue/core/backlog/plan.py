"""From a batch's input to each item's graph, and to the plan that the workflow follows."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from retinue.core.backlog.checks import CheckTable, checks_of
from retinue.core.budget.account import Amounts, caps_of
from retinue.core.errors import BadInput
from retinue.core.graph.errors import InvalidGraph, quoted
from retinue.core.graph.models.budget import Limits
from retinue.core.graph.models.check import CommandCheck
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.overrides import apply_overrides
from retinue.core.graph.rules import parse_graph
from retinue.core.payloads.batch import Backlog, BatchInput, BatchPlan, BatchProgress, Item
from retinue.core.payloads.batch_changes import BatchBudget
from retinue.core.payloads.tools import argument_errors
from retinue.core.records.ids import check_run_id
from retinue.core.records.record import BlobRef
from retinue.core.records.text import one_line

MAX_BATCH_ID = 100


def parse_input(data: object) -> BatchInput:
    if not isinstance(data, Mapping):
        raise BadInput('GraphBatch takes one argument: {"graph": {...}, "items": [...]}')
    try:
        return BatchInput.model_validate(data)
    except ValidationError as error:
        raise BadInput(f"the batch is not valid: {argument_errors(error)}") from None


def check_batch_id(batch_id: str) -> None:
    check_run_id(batch_id)
    if len(batch_id) > MAX_BATCH_ID:
        raise BadInput(f"a batch's id has at most {MAX_BATCH_ID} characters")


def make_backlog(graph: dict[str, Any], items: Sequence[Item], kept: Backlog | None) -> Backlog:
    """Validate the graph with each item's parameters.

    The items of `kept` come first. One stays as it is, unless `items` asks other work under its id.
    """
    everything = {item.id: item for item in kept.items} if kept else {}
    new = {it.id: it for it in items if it.id not in everything or differs(it, everything[it.id])}
    everything |= new
    table, budgets = CheckTable(kept.checks if kept else ()), dict(kept.budgets if kept else {})
    numbers = dict(enumerate(kept.checks_of if kept else ()))
    graphs: dict[str, Graph] = {}
    for index, item in enumerate(everything.values()):
        if item.id not in new:
            continue
        if (params := json.dumps(item.params, sort_keys=True)) not in graphs:
            graphs[params] = graph_for(graph, item)
            require_same_workspace(item, graphs[params], next(iter(graphs.values())))
        if item.check and not has_files(graphs[params]):
            raise BadInput(
                f"the item {quoted(item.id)} has a check, but the graph has no workspace to run "
                "it in; pass --repo, or set workspace in the graph"
            )
        numbers[index] = tuple(map(table.add, checks_of(item, graphs[params], graph)))
        budgets[index] = caps_of(graphs[params].budget)
    return Backlog(
        graph=graph,
        items=tuple(everything.values()),
        checks=tuple(table.checks),
        checks_of=tuple(numbers.values()),
        budgets=budgets,
        default_budget=kept.default_budget if kept else {},
    )


def differs(item: Item, other: Item) -> bool:
    return (item.task, item.check, item.params) != (other.task, other.check, other.params)


def require_same_workspace(item: Item, graph: Graph, first: Graph) -> None:
    for what, part_of in (("workspace.repo or workspace.ref", _source), ("the install", _install)):
        if part_of(graph) != part_of(first):
            raise BadInput(
                f"the params of the item {quoted(item.id)} change {what}, but all the items of a "
                "batch share one base and one install; run a batch for each"
            )


def _source(graph: Graph) -> object:
    return graph.workspace and (graph.workspace.repo, graph.workspace.ref)


def _install(graph: Graph) -> object:
    install = graph.workspace.install if graph.workspace else None
    commands = " ".join(install.run) if install else ""
    return install, {name: it for name, it in graph.sandbox.env.items() if name in commands}


def has_files(graph: Graph) -> bool:
    return graph.workspace is not None or isinstance(graph.deliverable.check, CommandCheck)


def graph_for(data: Mapping[str, Any], item: Item, task: str | None = None) -> Graph:
    try:
        return parse_graph(apply_overrides(data, task=task or item.task, params=item.params))
    except InvalidGraph as error:
        raise InvalidGraph(error.problems, f"With the item {quoted(item.id)}, the graph") from None


def within(graph: Graph, share: Amounts) -> Graph:
    """`graph` with `share` as its budget. No worker's ceiling is above it."""
    dollars = share.get("nanodollars")
    given = {"max_tokens": share.get("tokens"), "max_usd": dollars and dollars / 1e9}
    caps = {name: cap for name, cap in given.items() if cap}
    lowered = {n: min(cap, own) for n, cap in caps.items() if (own := getattr(graph.per_worker, n))}
    budget, per_worker = graph.budget.model_copy(update=caps), graph.per_worker
    return graph.model_copy(
        update={"budget": budget, "per_worker": per_worker.model_copy(update=lowered)}
    )


def first_graph(given: BatchInput, backlog: Backlog, first: Item) -> Graph:
    """The first item's graph, with the batch's caps where it has none, for a host to check."""
    graph = graph_for(backlog.graph, first)
    return within(graph, caps_in(given.budget) | caps_of(graph.budget))


def caps_in(budget: BatchBudget) -> Amounts:
    return caps_of(Limits(max_usd=budget.max_usd, max_tokens=budget.max_tokens))


def make_plan(
    backlog: Backlog,
    stored: BlobRef,
    first: int,
    caps: Amounts,
    options: BatchInput | BatchPlan | BatchProgress,
) -> BatchPlan:
    """`stored` is the backlog's blob, and `first` the item whose check runs on the base."""
    graph = graph_for(backlog.graph, backlog.items[first], "The items of a batch.")
    index_of = {item.id: index for index, item in enumerate(backlog.items)}
    own, default = caps_of(graph.budget), backlog.default_budget
    return BatchPlan(
        backlog=stored,
        graph=graph,
        first=first,
        after={
            index: tuple(index_of[name] for name in item.after)
            for index, item in enumerate(backlog.items)
            if item.after
        },
        checks_of=backlog.checks_of,
        caps=caps,
        ceiling=default | own,
        ceilings={index: default | it for index, it in backlog.budgets.items() if it != own},
        parallel=options.parallel,
        merge=options.merge,
        retries=options.retries,
        is_eval=bool(backlog.cases),
        with_tests=tuple(index for index, case in enumerate(backlog.cases) if case.has_tests),
        warnings=tuple(one_line(each, 300) for each in backlog.warnings[-10:]),
    )
