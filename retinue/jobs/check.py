"""Running a graph's install, setup and check, with no model."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial
from pathlib import Path

import structlog

from retinue.core.errors import BadInput
from retinue.core.graph.errors import InvalidGraph
from retinue.core.graph.loading import load_graph, read_graph
from retinue.core.graph.models.check import CommandCheck
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.overrides import placeholders
from retinue.core.graph.rules import without_agents
from retinue.core.payloads.checks import GraphCheckInput
from retinue.core.records.ids import run_of
from retinue.core.records.outcome import Outcome
from retinue.core.redaction import holds_host_secret
from retinue.core.user_files import BadFile, read_bytes
from retinue.host.config.settings import Settings
from retinue.jobs.graph_files import params_of
from retinue.journal.origin import patch_of
from retinue.repo.workspaces.steps import PATCH_LIMIT
from retinue.runtime.client.connection import Temporal
from retinue.runtime.client.lookup import open_named
from retinue.runtime.client.run_handle import Run
from retinue.runtime.launcher import RunLauncher
from retinue.storage.blobs.store import BlobStore

log = structlog.get_logger()

NO_COMMAND = CommandCheck(command="true", allow_empty=True)


def load_for_check(
    file: Path, options: list[str] | None, repo: str | None, include_uncommitted: bool
) -> Graph:
    """The graph's workspace, sandbox and command check, as a flow that needs no model."""
    given, missing = params_of(options), placeholders(read_graph(file))
    if unset := sorted(missing.keys() - given):
        log.warning("these params get a stand-in; set them with --param", params=", ".join(unset))
    load = partial(
        load_graph, file, repo=repo, include_uncommitted=include_uncommitted, params=missing | given
    )
    try:
        graph = load()
    except InvalidGraph as error:  # a lead's backend is an option of `run`, and is not used here
        if not any(problem.path == "driverBackend" for problem in error.problems):
            raise
        graph = load(driver_backend="local")
    check = next((each for each in graph.checks if isinstance(each, CommandCheck)), None)
    if check is None and graph.workspace is None:
        raise BadInput(f"{file} has no workspace and no command check, so there is nothing to run")
    return without_agents(graph, check or NO_COMMAND)


async def read_patch(settings: Settings, file: Path | None, source: str | None) -> bytes | None:
    """The patch that `--patch` or `--from` names. None means the base."""
    if file and source:
        raise BadInput("give --patch or --from, not both")
    if source:
        return await _patch_from(settings, source)
    return await asyncio.to_thread(_read, file) if file else None


async def run_check(
    launcher: RunLauncher,
    graph: Graph,
    patch: bytes | None,
    watch: Callable[[Run], Awaitable[None]],
) -> tuple[Run, Outcome]:
    """Check the patch, or else the base, on an open host. `watch` gets the check once it runs."""
    blobs = launcher.context.blobs
    args = GraphCheckInput(on_base=patch is None, patch=await blobs.put(patch) if patch else None)
    run = await start_check(graph, args, launcher.queue, launcher.temporal, blobs)

    async def cancel() -> None:
        await run.cancel()
        await launcher.wait_for_outcome(run)

    async with launcher.awaited.cancel_if_interrupted(cancel):
        try:
            await launcher.lifecycle.while_polling(watch(run))
        except Exception:  # such as a closed pipe; the sandboxes must still be deleted
            await cancel()
            raise
        return run, await launcher.wait_for_outcome(run)


async def start_check(
    graph: Graph, args: GraphCheckInput, queue: str, temporal: Temporal, blobs: BlobStore
) -> Run:
    """`graph` comes from `without_agents`."""
    if holds_host_secret(graph.model_dump_json()):
        raise BadInput("the graph holds one of this host's keys; use a secret-ref in its place")
    check_id = f"check-{uuid.uuid4().hex[:10]}"
    await temporal.client.start_workflow(
        "GraphCheck",
        args=[graph, args],
        id=check_id,
        task_queue=queue,
        execution_timeout=timedelta(days=1),  # nothing resumes it if this process dies
    )
    return Run(check_id, temporal, blobs)


def _read(file: Path) -> bytes:
    try:
        return read_bytes(file, PATCH_LIMIT)
    except OSError as error:
        raise BadInput(f"cannot read --patch {file}: {error.strerror}") from None
    except BadFile as problem:
        raise BadInput(f"--patch {file} {problem}") from None


async def _patch_from(settings: Settings, source: str) -> bytes:
    name = run_of(source)
    run = await open_named(settings, name)
    _, ref = patch_of(run.view, None if name == source else source.removeprefix(f"{name}:"))
    return await run.blobs.get(ref) if ref else b""
