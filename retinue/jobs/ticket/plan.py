"""Planning a ticket: find its environment, try its check with no model, and make its graph."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from typing import Any

from temporalio.converter import PayloadCodec

from retinue.core.errors import BadInput, RetinueError
from retinue.core.graph.errors import InvalidGraph
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.rules import parse_graph
from retinue.core.payloads.checks import GraphCheckInput
from retinue.core.records.ids import check_run_id
from retinue.core.records.outcome import Outcome, Winner
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.jobs.check import run_check, start_check, without_agents
from retinue.jobs.hosting import warn_if_no_host
from retinue.jobs.ticket.graph import KEEP_PASSING, Choice, Job, choose_check, with_new_tests
from retinue.jobs.ticket.request import FixRequest, default_model, job_of
from retinue.journal.view import View
from retinue.runtime.client import follow_up, run_handle
from retinue.runtime.client.connection import connect
from retinue.runtime.client.run_handle import Run
from retinue.runtime.launcher import RunLauncher
from retinue.runtime.options import HostOptions

# The option behind each key of the graph that an error may name.
_OPTIONS = {".harness": "--harness", ".model": "--model", "deliverable.describe": "TASK"}


class PlanCancelled(RetinueError):
    """The check on the base was cancelled."""


class PlanObserver:
    """Is told each step of planning. These methods do nothing; override those that you need."""

    def found(self, job: Job, guesses: tuple[str, ...]) -> None:
        """All but the kind of check is known."""

    def will_check(self) -> None:
        """The environment is about to be built."""

    async def watch(self, check: Run) -> None:
        """The check has started on the base."""

    def chose(self, choice: Choice) -> None:
        """The check is chosen."""

    def unusable(self, error: BadInput) -> None:
        """The graph is only a draft, and cannot run as it is."""


@dataclass(kw_only=True)
class Planner:
    """Makes the graph for one request."""

    settings: Settings
    request: FixRequest
    # Gives the options of a host in this process. With None, the shared hosts run the check.
    host: Callable[[], AbstractAsyncContextManager[HostOptions]] | None
    codec: PayloadCodec | None = None
    needs_key: bool = True
    draft: bool = False  # the graph will be shown, and not run
    observer: PlanObserver = field(default_factory=PlanObserver)

    async def graph(self, run_id: str | None) -> dict[str, Any]:
        """The graph as in a file. If the run `run_id` exists, it is that run's graph."""
        if run_id is not None and (graph := await self._graph_of(run_id)):
            return graph.model_dump(mode="json", exclude_defaults=True)
        return (await (self._plan_follow_up() if self.request.from_run else self._plan())).graph()

    async def _graph_of(self, run_id: str) -> Graph | None:
        """The graph of a run that has this id. The repository may have changed since it began."""
        check_run_id(run_id)
        temporal = await connect(Home(self.settings), self.codec)
        if not await run_handle.describe_run(run_id, temporal):
            return None
        graph = await run_handle.graph_of(run_id, temporal)
        if differing := self.request.differences(graph):
            raise BadInput(
                f'the run "{run_id}" exists, and differs in {", ".join(differing)}. Choose a new '
                f"--id, and add --from {run_id} to build on that run once it has ended"
            )
        return graph

    async def _plan(self) -> Job:
        model = self.request.chosen_model() or default_model(
            self.settings, needs_key=self.needs_key, remote=self.host is None
        )
        job, found = await self.request.new_job(model)
        graph = parse_graph(job.graph())
        try:
            outcome, view = await self._check_the_base(graph, job, found.guesses)
            choice = self._choose(job, found.test_paths, outcome, view)
        except BadInput as error:
            if not self.draft or isinstance(error, InvalidGraph):
                raise
            self.observer.unusable(error)
            return job
        return self._with(job, choice)

    async def _plan_follow_up(self) -> Job:
        """The earlier run has shown that the environment builds, and what its check does."""
        home, source = Home(self.settings), self.request.from_run
        assert source is not None
        graph, origin = await follow_up.read_origin(
            source, await connect(home, self.codec), home.blobs()
        )
        if (earlier := job_of(graph)) is None or origin.follows is None:
            raise BadInput(
                f"{source} had no repository with a command check, which `retinue fix` needs; "
                f"follow it up with `retinue run FILE --from {source}`"
            )
        job, test_paths = await self.request.follow_up_job(earlier)
        self.observer.found(job, (f"as for {origin.follows.worker_id}, with its changes",))
        # A run's own `onBase` is about the tree without the earlier changes.
        check = job.check.model_copy(update={"on_base": None if job.check.junit else "skip"})
        if self.request.check:
            choice = Choice(check, "was not tried", "pass it")
        elif not origin.follows.accepted:
            choice = Choice(check, "had not accepted the earlier changes", "pass the same check")
        elif test_paths:
            choice = with_new_tests(check, test_paths, "passes")
        else:
            choice = Choice(check, "passes", KEEP_PASSING)
        return self._with(job, choice)

    def _choose(
        self, job: Job, test_paths: tuple[str, ...], outcome: Outcome, view: View
    ) -> Choice:
        result = outcome.result
        if not isinstance(result, Winner) and result.reason == "cancelled":
            raise PlanCancelled("the check on the base was cancelled, so no model was called")
        if not isinstance(result, Winner) and result.reason != "no-result-selected":
            raise BadInput(
                f"the environment could not be built, so no model was called: {result.detail}\n"
                "Give the right command with --install COMMAND, or edit the graph from "
                "--print-graph and try it with `retinue check`"
            )
        settled = next(iter(view.base_checks.values())).settled
        reason = None if isinstance(result, Winner) else result.detail
        evidence, given = settled.evidence if settled else None, self.request.check is not None
        return choose_check(job.check, test_paths, evidence, reason, given=given)

    def _with(self, job: Job, choice: Choice) -> Job:
        self.observer.chose(choice)
        return replace(job, check=choice.check)

    async def _check_the_base(
        self, graph: Graph, job: Job, guesses: tuple[str, ...]
    ) -> tuple[Outcome, View]:
        """The observer hears of the job only once the graph is known to suit this host."""
        alone, observer = without_agents(graph, job.check), self.observer
        if self.host is None:
            home, queue = Home(self.settings), self.settings.task_queue
            temporal = await connect(home, self.codec)
            observer.found(job, guesses)
            observer.will_check()
            await warn_if_no_host(temporal, queue)
            args = GraphCheckInput(on_base=True)
            run = await start_check(alone, args, queue, temporal, home.blobs())
            await observer.watch(run)
            return await run.outcome(), View(run.id, await run.journal())
        async with self.host() as options:
            launcher = RunLauncher(options)
            await launcher.validate(alone if self.draft else graph)
            observer.found(job, guesses)
            observer.will_check()
            async with launcher:
                run, outcome = await run_check(launcher, alone, None, observer.watch)
                return outcome, View(run.id, await run.journal())


def in_terms_of_options(error: InvalidGraph) -> BadInput:
    """The user wrote no graph, so a path in one would mean nothing to them."""
    lines = []
    for problem in error.problems:
        option = next((name for key, name in _OPTIONS.items() if key in problem.path), None)
        lines.append(f"{option or problem.path} {problem.message}")
    return BadInput("\n".join(dict.fromkeys(lines)))
