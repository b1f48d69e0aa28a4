"""Running a graph for each item of a backlog."""

import asyncio
import os
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from retinue.checks.decorator import name_of
from retinue.core.backlog.plan import parse_input
from retinue.core.graph.errors import InvalidGraph
from retinue.core.graph.normalize import normalize
from retinue.core.payloads.batch import DEFAULT_PARALLEL, DEFAULT_RETRIES
from retinue.core.records.batch import BatchOutcome
from retinue.jobs.fix import FixArguments, planner_for
from retinue.jobs.item_files import load_items
from retinue.runtime.client import batch_handle
from retinue.runtime.client.batch_handle import Batch
from retinue.runtime.launcher import GraphLike, RunLauncher
from retinue.runtime.options import HostOptions


async def run_batch(
    graph: GraphLike | None,
    items: Iterable[Mapping[str, Any]] | str | os.PathLike[str],
    *,
    batch_id: str | None = None,
    max_usd: float | None = None,
    max_tokens: int | None = None,
    parallel: int = DEFAULT_PARALLEL,
    merge: bool = True,
    retries: int = DEFAULT_RETRIES,
    from_batch: str | None = None,
    **arguments: Unpack[FixArguments],
) -> BatchOutcome:
    """Host a batch in this process, and return its outcome. It takes the arguments of `Host`.

    `items` are mappings with `id` and `task`, or the path of a file. With the `batch_id` of an
    earlier call it resumes that batch. Cancelling the call cancels the batch.

    With no `graph` it runs the ticket graph, and takes the options of `fix`.
    """
    data: dict[str, Any] = {}
    if graph is None:
        planner, host = planner_for(arguments)
    else:
        data, problems = normalize(graph)
        if problems:
            raise InvalidGraph(problems)
        match data:
            case {"deliverable": {"check": function}} if callable(function):
                arguments["checks"] = [*(arguments.get("checks") or ()), function]
                data["deliverable"]["check"] = {"ref": name_of(function)}
        planner, host = None, HostOptions.of(arguments)
    async with RunLauncher(host) as launcher:
        if isinstance(items, str | os.PathLike):
            earlier = from_batch and Batch(from_batch, launcher.temporal, launcher.context.blobs)
            items = await items_from(items, earlier or None)
        budget = {"maxUsd": max_usd, "maxTokens": max_tokens}
        options = {"parallel": parallel, "merge": merge, "retries": retries, "from": from_batch}
        given = parse_input({"graph": data, "items": list(items), "budget": budget, **options})
        given = await planner.complete(given, batch_id) if planner else given
        batch_id = batch_handle.new_batch_id() if batch_id is None else batch_id
        return await launcher.run_batch(given, batch_id)


async def items_from(file: str | os.PathLike[str], earlier: Batch | None) -> list[dict[str, Any]]:
    done = [each.item.id for each in (await earlier.view()).done()] if earlier else []
    items = await asyncio.to_thread(load_items, file, done)
    return [item.model_dump(mode="json", exclude_defaults=True) for item in items]
