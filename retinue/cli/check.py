"""`retinue check`: the install, setup and check of a graph, with their output as it comes."""

import asyncio
import re
import signal
import sys
import uuid
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path

import structlog

from retinue.cli.graph_files import params_of
from retinue.cli.lookup import open_named
from retinue.cli.render.live import without_routine_events
from retinue.cli.render.output import indented, plain, print_json, print_lines
from retinue.core.errors import BadInput
from retinue.core.graph.errors import InvalidGraph
from retinue.core.graph.loading import load_graph, read_graph
from retinue.core.graph.models.check import CommandCheck
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.overrides import placeholders
from retinue.core.graph.rules import parse_graph
from retinue.core.payloads.checks import GraphCheckInput
from retinue.core.records.ids import is_base_id, run_of
from retinue.core.records.outcome import Outcome, Winner
from retinue.core.records.text import printable
from retinue.core.redaction import holds_host_secret
from retinue.host.config.settings import Settings
from retinue.journal import reading
from retinue.journal.origin import patch_of
from retinue.journal.transcript import TranscriptReader
from retinue.repo.workspaces.steps import PATCH_LIMIT
from retinue.runtime.client.connection import Temporal
from retinue.runtime.client.run_handle import Run
from retinue.runtime.launcher import RunLauncher
from retinue.runtime.options import HostOptions
from retinue.storage.blobs.store import BlobStore

log = structlog.get_logger()

_NO_COMMAND = CommandCheck(command="true", allow_empty=True)
# By the outcome's reason: the word for --json, and the exit status.
_ENDINGS = {
    "winner": ("passed", 0),
    "no-result-selected": ("failed", 1),
    "install-failed": ("install-failed", 2),
    "setup-failed": ("setup-failed", 2),
}
_CANCELLED = ("cancelled", 130)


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
    return without_agents(graph, check or _NO_COMMAND)


def without_agents(graph: Graph, check: CommandCheck) -> Graph:
    return parse_graph(
        {
            "nodes": [{"id": "check", "command": "true"}],
            "entry": ["check"],
            "deliverable": {"check": check},
            "budget": {},
            "sandbox": graph.sandbox,
            "workspace": graph.workspace,
        }
    )


async def read_patch(settings: Settings, file: Path | None, source: str | None) -> bytes | None:
    """The patch that `--patch` or `--from` names. None means the base."""
    if file and source:
        raise BadInput("give --patch or --from, not both")
    if source:
        return await _patch_from(settings, source)
    return await asyncio.to_thread(_read, file) if file else None


async def check_graph(graph: Graph, patch: bytes | None, backend: str | None, as_json: bool) -> int:
    launcher = RunLauncher(HostOptions(backend=backend))
    await launcher.validate(graph)
    with without_routine_events():
        async with launcher:
            blobs = launcher.context.blobs
            ref = await blobs.put(patch) if patch else None
            args = GraphCheckInput(on_base=patch is None, patch=ref)
            run = await start_check(graph, args, launcher.queue, launcher.temporal, blobs)
            printing = _print_output(
                launcher, run.id, has_patch=patch is not None, to_stderr=as_json
            )
            with cancelling_on_signals(run):
                try:
                    await launcher.lifecycle.while_polling(printing)
                except Exception:  # such as a closed pipe; the sandboxes must still be deleted
                    await run.cancel()
                    await launcher.lifecycle.while_polling(run.outcome())
                    raise
                outcome = await launcher.lifecycle.while_polling(run.outcome())
    return _conclude(outcome, graph, "the base" if patch is None else "the patch", as_json)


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
        with file.open("rb") as stream:
            patch = stream.read(PATCH_LIMIT + 1)
    except OSError as error:
        raise BadInput(f"cannot read --patch {file}: {error.strerror}") from None
    if len(patch) > PATCH_LIMIT:
        raise BadInput(f"--patch {file} is over the limit of {PATCH_LIMIT >> 20} MiB")
    return patch


async def _patch_from(settings: Settings, source: str) -> bytes:
    name = run_of(source)
    run = await open_named(settings, name)
    _, ref = patch_of(run.view, None if name == source else source.removeprefix(f"{name}:"))
    return await run.blobs.get(ref) if ref else b""


@contextmanager
def cancelling_on_signals(run: Run) -> Iterator[None]:
    """A second signal gets its usual effect."""
    loop, tasks, numbers = asyncio.get_running_loop(), [], (signal.SIGINT, signal.SIGTERM)

    def cancel(number: int) -> None:
        loop.remove_signal_handler(number)
        tasks.append(asyncio.create_task(run.cancel()))

    for number in numbers:
        loop.add_signal_handler(number, cancel, number)
    try:
        yield
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)


async def _print_output(
    launcher: RunLauncher, check_id: str, *, has_patch: bool, to_stderr: bool
) -> None:
    """Until the workflow ends. With --json, stdout is kept for the result."""
    transcripts, shown = TranscriptReader(launcher.context.blobs), ""

    def write(text: str, style: str = "") -> None:
        if to_stderr:
            print(printable(text), file=sys.stderr, flush=True)
        else:
            print_lines(plain(text, style))

    async with aclosing(reading.follow(launcher.temporal.client, check_id)) as batches:
        async for batch in batches:
            for entry in batch:
                if entry.kind != "printed":
                    continue
                where = " on the base" if has_patch and is_base_id(entry.worker_id) else ""
                async for line in transcripts.lines(entry):
                    if (heading := f"== {line.tool}{where}") != shown:
                        write(shown := heading, "bold")
                    write(indented(line.text))


def _conclude(outcome: Outcome, graph: Graph, subject: str, as_json: bool) -> int:
    result = outcome.result
    passed = isinstance(result, Winner)
    reason = "winner" if isinstance(result, Winner) else result.reason
    word, status = _ENDINGS.get(reason, _CANCELLED)
    detail = result.out.content if isinstance(result, Winner) else result.detail
    if as_json:
        print_json({"result": word, "detail": detail or None, "warnings": outcome.warnings})
        return status
    headlines = {
        "passed": f"The check passes on {subject}",
        "failed": f"The check fails on {subject}",
        "install-failed": "The install failed",
        "setup-failed": "The setup failed",
        "cancelled": "Cancelled",
    }
    if passed and graph.checks[0] == _NO_COMMAND:
        headlines["passed"] = "The environment builds. The graph has no command check to run"
    if not detail.startswith("cannot "):  # unlike a command's, a step's output was not printed
        detail = re.split(r"\. The end of its output:|; its output ends:", detail)[0]
    print_lines("", plain(headlines[word], "bold green" if passed else "bold red"))
    print_lines(*([indented(detail)] if detail else []))
    for warning in outcome.warnings:
        print_lines(plain(f"Warning: {indented(warning).lstrip()}", "yellow"))
    return status
