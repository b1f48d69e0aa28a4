"""Planning tickets: find the environment, pin the base, check it with no model, make the graph."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import structlog
from temporalio.converter import PayloadCodec

from retinue.core.backlog.plan import check_batch_id
from retinue.core.errors import BadInput, RetinueError
from retinue.core.graph.errors import InvalidGraph
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.rules import parse_graph, without_agents
from retinue.core.payloads.batch import BatchInput
from retinue.core.payloads.checks import BaseResult, GraphCheckInput
from retinue.core.payloads.origin import RunOrigin
from retinue.core.records.hidden_text import visible
from retinue.core.records.ids import check_run_id
from retinue.core.records.outcome import Outcome, Winner
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.jobs.check import run_check, start_check
from retinue.jobs.hosting import warn_if_no_host
from retinue.jobs.ticket.base import BaseState, read_base
from retinue.jobs.ticket.graph import Job, job_of
from retinue.jobs.ticket.options import TicketOptions
from retinue.journal.view import View
from retinue.repo.detection import Detected
from retinue.runtime.client import batch_handle, follow_up, run_handle
from retinue.runtime.client.batch_handle import Batch
from retinue.runtime.client.connection import Temporal, connect
from retinue.runtime.client.run_handle import Run
from retinue.runtime.launcher import RunLauncher
from retinue.runtime.options import HostOptions

log = structlog.get_logger()

# The option behind each key of the graph that an error may name. The first that matches counts.
_OPTIONS = {
    ".harness": "--harness",
    "nodes[0].profile.model": "--model",
    ".model": "--review-model",
    "deliverable.describe": "TASK",
    "workspace.setup": "--setup",
    "workspace.services": "--service",
}


class PlanCancelled(RetinueError):
    """The check on the base was cancelled."""


@dataclass(frozen=True)
class TicketPlan:
    """The graph as in a file, and the base to run it on, with its check's result there."""

    graph: dict[str, Any]
    origin: RunOrigin | None = None  # None for work that has a base already


class PlanObserver:
    """Is told each step of planning. These methods do nothing; override those that you need."""

    def found(self, job: Job, notes: tuple[str, ...], left_out: tuple[str, ...] = ()) -> None:
        """The graph is known. `notes` say where its environment comes from."""

    def will_check(self) -> None:
        """The environment is about to be built."""

    async def watch(self, check: Run) -> None:
        """The check has started on the base."""

    def checked(self, base: BaseState) -> None:
        """The check has run on the base, and can judge a patch."""

    def unusable(self, error: BadInput) -> None:
        """The graph is only a draft, and cannot run as it is."""


@dataclass(kw_only=True)
class Planner:
    """Makes the ticket graph for a repository. It calls no model."""

    settings: Settings
    options: TicketOptions
    # Gives the options of a host in this process. With None, the shared hosts run the check.
    host: Callable[[], AbstractAsyncContextManager[HostOptions]] | None
    codec: PayloadCodec | None = None
    needs_key: bool = True
    draft: bool = False  # the graph will be shown, and not run
    observer: PlanObserver = field(default_factory=PlanObserver)

    async def for_run(
        self,
        task: str,
        run_id: str | None = None,
        from_run: str | None = None,
        *,
        typed: bool = True,
    ) -> TicketPlan:
        """If the run `run_id` exists, this is its graph: the repository may have changed since.

        A task that was not `typed` may come straight from a tracker, so its HTML is hidden too.
        """
        shown = await asyncio.to_thread(visible, task, keep_tags=typed)
        if shown.note:
            log.warning(shown.note)
        given, task = task, shown.text.strip() if shown.note else task
        if not task.strip():
            raise BadInput('the task is empty; say what to do, as in: retinue fix "Accept days"')
        if run_id is not None:
            check_run_id(run_id)
            if await run_handle.describe_run(run_id, temporal := await self._connect()):
                graph = await run_handle.graph_of(run_id, temporal)
                has_all = graph.deliverable.describe == given  # as in an earlier release
                self._require_same("run", run_id, graph, given if has_all else task)
                return TicketPlan(graph.model_dump(mode="json", exclude_defaults=True))
        if from_run is None:
            plan = await self._plan(task)
            if not (shown.note and plan.origin):
                return plan
            return replace(plan, origin=plan.origin.model_copy(update={"warnings": (shown.note,)}))
        blobs = Home(self.settings).blobs()
        graph, origin = await follow_up.read_origin(from_run, await self._connect(), blobs)
        accepted = bool(origin.follows and origin.follows.accepted)
        return await self._follow_up(task, from_run, graph, accepted=accepted)

    async def for_batch(
        self, batch_id: str | None = None, from_batch: str | None = None
    ) -> TicketPlan:
        """As `for_run`. The graph has no task, and no budget unless the options give one."""
        if batch_id is not None:
            check_batch_id(batch_id)
            if await batch_handle.describe_batch(batch_id, await self._connect()):
                data = await self._graph_of_batch(batch_id)
                self._require_same("batch", batch_id, parse_graph(data), "")
                return TicketPlan(data)
        if from_batch is None:
            return await self._plan("")
        graph = parse_graph(await self._graph_of_batch(from_batch))
        return await self._follow_up("", from_batch, graph, accepted=False)

    async def complete(self, given: BatchInput, batch_id: str | None) -> BatchInput:
        """A batch's input, with the ticket graph and its base."""
        with errors_about_options():
            plan = await self.for_batch(batch_id, given.from_)
        return given.model_copy(update={"graph": plan.graph, "origin": plan.origin})

    async def _connect(self) -> Temporal:
        return await connect(Home(self.settings), self.codec)

    async def _graph_of_batch(self, batch_id: str) -> dict[str, Any]:
        batch = Batch(batch_id, await self._connect(), Home(self.settings).blobs())
        return (await batch.view()).backlog.graph

    def _require_same(self, kind: str, name: str, graph: Graph, task: str) -> None:
        differing = ["TASK"] if task and task != graph.deliverable.describe else []
        if differing := differing + self.options.differences(graph):
            raise BadInput(
                f'the {kind} "{name}" exists, and differs in {", ".join(differing)}. Choose a new '
                f"--id, and add --from {name} to build on that {kind} once it has ended"
            )

    async def _follow_up(
        self, task: str, source: str, graph: Graph, *, accepted: bool
    ) -> TicketPlan:
        """The earlier work has shown that the environment builds, and that the check runs."""
        if (earlier := job_of(graph)) is None:
            command = "run FILE" if task else "batch FILE ITEMS"
            raise BadInput(
                f"{source} had no repository with a command check, which the ticket graph needs; "
                f"follow it up with `retinue {command} --from {source}`"
            )
        job = await self.options.follow_up_job(task, earlier, accepted=accepted)
        self.observer.found(job, (f"as for {source}, with its changes",))
        return TicketPlan(job.graph())

    async def _plan(self, task: str) -> TicketPlan:
        remote = self.host is None
        model = self.options.coder_model(self.settings, needs_key=self.needs_key, remote=remote)
        job, found = await self.options.new_job(task, model)
        graph = parse_graph(job.graph())
        try:
            outcome, view = await self._check_the_base(graph, job, found)
            if found.commit and view.pinned and view.pinned.commit != found.commit:
                log.warning("the repository moved to another commit meanwhile; planning again")
                return await self._plan(task)
            result, base = self._read(job, found, outcome, view)
        except BadInput as error:
            if not self.draft or isinstance(error, InvalidGraph):
                raise
            self.observer.unusable(error)
            return TicketPlan(job.graph())
        self.observer.checked(base)
        job = replace(job, failing_linters=base.left_out)
        # Making a failing check pass is proof enough. In a batch only the first item can do that.
        if base.must_mend and (task or not job.review_model):
            job = replace(job, check=job.check.model_copy(update={"new_tests": ()}))
        return TicketPlan(job.graph(), RunOrigin(base=view.pinned, base_result=result))

    def _read(
        self, job: Job, found: Detected, outcome: Outcome, view: View
    ) -> tuple[BaseResult, BaseState]:
        result = outcome.result
        if not isinstance(result, Winner) and result.reason == "cancelled":
            raise PlanCancelled("the check on the base was cancelled, so no model was called")
        if not isinstance(result, Winner) and result.reason != "no-result-selected":
            raise BadInput(
                f"the environment could not be built, so no model was called: {result.detail}\n"
                "Give the right commands with --install COMMAND and --setup COMMAND, or edit the "
                "graph from `retinue init --repo` and try it with `retinue check`"
            )
        settled = next(iter(view.base_checks.values())).settled
        evidence = settled.evidence if settled else None
        on_base = BaseResult.of(evidence, None if isinstance(result, Winner) else result.failure)
        given, has_test_files = self.options.check is not None, bool(found.test_paths)
        return on_base, read_base(
            job, on_base, evidence, given=given, has_test_files=has_test_files
        )

    async def _check_the_base(
        self, graph: Graph, job: Job, found: Detected
    ) -> tuple[Outcome, View]:
        """The observer hears of the job only once the graph is known to suit this host."""
        alone, observer = without_agents(graph, job.check), self.observer
        if self.host is None:
            temporal, queue = await self._connect(), self.settings.task_queue
            observer.found(job, found.guesses, found.left_out)
            observer.will_check()
            await warn_if_no_host(temporal, queue)
            args, blobs = GraphCheckInput(on_base=True), Home(self.settings).blobs()
            run = await start_check(alone, args, queue, temporal, blobs)
            await observer.watch(run)
            return await run.outcome(), View(run.id, await run.journal())
        async with self.host() as options:
            launcher = RunLauncher(options)
            await launcher.validate(alone if self.draft else graph)
            observer.found(job, found.guesses, found.left_out)
            observer.will_check()
            async with launcher:
                run, outcome = await run_check(launcher, alone, None, observer.watch)
                return outcome, View(run.id, await run.journal())


@contextmanager
def errors_about_options() -> Iterator[None]:
    """The user wrote no graph, so a path in one would mean nothing to them."""
    try:
        yield
    except InvalidGraph as error:
        options: dict[str, str] = {}  # by message, since the reviewer repeats the coder's problems
        for problem in error.problems:
            option = next((name for key, name in _OPTIONS.items() if key in problem.path), None)
            options.setdefault(problem.message, option or problem.path)
        lines = (f"{option} {message}" for message, option in options.items())
        raise BadInput("\n".join(lines)) from None
