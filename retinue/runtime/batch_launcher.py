"""Starting or resuming a batch on a host, shared by `run_batch` and the command line."""

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, Unpack

from retinue.checks.decorator import name_of
from retinue.core.backlog.plan import check_batch_id, first_graph, parse_input
from retinue.core.errors import BadInput
from retinue.core.graph.errors import InvalidGraph
from retinue.core.graph.normalize import normalize
from retinue.core.payloads.batch import DEFAULT_PARALLEL, DEFAULT_RETRIES, BatchInput
from retinue.core.records.batch import BatchOutcome
from retinue.jobs.item_files import load_items
from retinue.journal.batch_start import check_batch
from retinue.runtime.client import batch_handle, run_handle
from retinue.runtime.client.batch_handle import Batch
from retinue.runtime.launcher import GraphLike, RunLauncher
from retinue.runtime.options import HostArguments, HostOptions


async def run_batch(
    graph: GraphLike,
    items: Iterable[Mapping[str, Any]] | str | os.PathLike[str],
    *,
    batch_id: str | None = None,
    max_usd: float | None = None,
    max_tokens: int | None = None,
    parallel: int = DEFAULT_PARALLEL,
    merge: bool = True,
    retries: int = DEFAULT_RETRIES,
    from_batch: str | None = None,
    **arguments: Unpack[HostArguments],
) -> BatchOutcome:
    """Host a batch in this process, and return its outcome. It takes the arguments of `Host`.

    `items` are mappings with `id` and `task`, or the path of a file. With the `batch_id` of an
    earlier call it resumes that batch. Cancelling the call cancels the batch.
    """
    data, problems = normalize(graph)
    if problems:
        raise InvalidGraph(problems)
    match data:
        case {"deliverable": {"check": function}} if callable(function):
            arguments["checks"] = [*(arguments.get("checks") or ()), function]
            data["deliverable"]["check"] = {"ref": name_of(function)}
    async with RunLauncher(HostOptions.of(arguments)) as launcher:
        if isinstance(items, str | os.PathLike):
            earlier = from_batch and Batch(from_batch, launcher.temporal, launcher.context.blobs)
            items = await items_from(items, earlier or None)
        budget = {"maxUsd": max_usd, "maxTokens": max_tokens}
        options = {"parallel": parallel, "merge": merge, "retries": retries, "from": from_batch}
        given = parse_input({"graph": data, "items": list(items), "budget": budget, **options})
        batch_id = batch_handle.new_batch_id() if batch_id is None else batch_id
        passed_preflight = asyncio.Event()
        starting = asyncio.create_task(
            start(launcher, given, batch_id, passed_preflight=passed_preflight.set)
        )

        async def cancel() -> None:
            if not passed_preflight.is_set():
                starting.cancel()
                return
            await asyncio.wait([starting])  # if it was cancelled too, the batch may still exist
            if await batch_handle.describe_batch(batch_id, launcher.temporal):
                await (batch := Batch(batch_id, launcher.temporal, launcher.context.blobs)).cancel()
                await wait_for_outcome(launcher, batch)

        async with launcher.awaited.cancel_if_interrupted(cancel):
            return await wait_for_outcome(launcher, await asyncio.shield(starting))


async def items_from(file: str | os.PathLike[str], earlier: Batch | None) -> list[dict[str, Any]]:
    done = [each.item.id for each in (await earlier.view()).done()] if earlier else []
    items = await asyncio.to_thread(load_items, file, done)
    return [item.model_dump(mode="json", exclude_defaults=True) for item in items]


async def start(
    launcher: RunLauncher,
    given: BatchInput,
    batch_id: str | None,
    *,
    passed_preflight: Callable[[], None] = lambda: None,
) -> Batch:
    """Start the batch, or take up the one that has this id."""
    batch_id = batch_handle.new_batch_id() if batch_id is None else batch_id
    check_batch_id(batch_id)
    batch = Batch(batch_id, launcher.temporal, launcher.context.blobs)
    if found := await batch_handle.describe_batch(batch_id, launcher.temporal):
        await batch_handle.require_same_input(found, given)
    else:
        checked = await check_batch(batch_id, given, launcher.temporal.client, batch.blobs)
        await launcher.preflight(first_graph(given, checked.backlog, checked.first), batch_id)
    passed_preflight()
    if found or not await batch_handle.start_batch(batch, given, launcher.queue):
        await resume(launcher, batch)
    return batch


async def resume(launcher: RunLauncher, batch: Batch) -> None:
    found = await batch_handle.describe_batch(batch.id, launcher.temporal)
    if found is None:
        raise BadInput(f'there is no batch "{batch.id}"')
    await launcher.take_up(found, None)


async def wait_for_outcome(launcher: RunLauncher, batch: Batch) -> BatchOutcome:
    """The batch's outcome, once its sandboxes are gone."""
    outcome = await launcher.lifecycle.while_polling(batch.outcome())
    with suppress(TimeoutError):  # if it was terminated, its children are only now being cancelled
        await asyncio.wait_for(run_handle.children_closed(batch.id, launcher.temporal), 60)
    await launcher.lifecycle.sweep()
    return outcome
