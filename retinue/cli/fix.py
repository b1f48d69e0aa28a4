"""`retinue fix`: plan a run for one task, try its check with no model, then run it."""

import sys
from collections.abc import Awaitable
from dataclasses import dataclass, replace

import structlog

from retinue.cli.check import cancelling_on_signals, start_check, without_agents
from retinue.cli.fix_graph import KEEP_PASSING, Choice, Job, choose_check, with_new_tests
from retinue.cli.fix_request import FixRequest, default_model, job_of
from retinue.cli.init import as_yaml
from retinue.cli.render import output
from retinue.cli.render.fix import check_lines, setup_lines
from retinue.cli.render.live import without_routine_events
from retinue.cli.run import run_here, run_remotely
from retinue.cli.saved_options import SavedOptions
from retinue.cli.stdout import say
from retinue.core.errors import BadInput
from retinue.core.graph.errors import InvalidGraph
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.rules import parse_graph
from retinue.core.payloads.checks import GraphCheckInput
from retinue.core.records.ids import check_run_id
from retinue.core.records.outcome import Outcome, Winner
from retinue.core.records.text import printable
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.journal.view import View
from retinue.runtime import compatibility
from retinue.runtime.client import follow_up, run_handle
from retinue.runtime.client.connection import connect
from retinue.runtime.client.run_handle import Run
from retinue.runtime.launcher import RunLauncher

log = structlog.get_logger()

_CANCELLED = 130
# The option behind each key of the graph that an error may name.
_OPTIONS = {".harness": "--harness", ".model": "--model", "deliverable.describe": "TASK"}


class _Cancelled(Exception):
    """A signal came while the check ran on the base."""


@dataclass
class Fix:
    """One use of the command."""

    settings: Settings
    request: FixRequest
    launch: SavedOptions
    remote: bool
    as_json: bool
    print_graph: bool

    async def execute(self, run_id: str | None) -> int:
        if self.remote:
            self.launch.refuse_for_remote()
        try:
            graph = await self._graph_of(run_id) if run_id is not None else None
            if graph is None:
                job = await (self._plan_follow_up() if self.request.from_run else self._plan())
                data = job.graph()
                graph = parse_graph(data)
            else:
                data = graph.model_dump(mode="json", exclude_defaults=True)
            if self.print_graph:
                output.print_json(data) if self.as_json else say(as_yaml(data).rstrip("\n"))
                return 0
            begin = run_remotely if self.remote else run_here
            source = self.request.from_run
            return await begin(self.settings, graph, run_id, self.launch, self.as_json, source)
        except InvalidGraph as error:
            raise _in_terms_of_options(error) from None
        except _Cancelled:
            self._tell("Cancelled. No model was called.")
            return _CANCELLED

    async def _graph_of(self, run_id: str) -> Graph | None:
        """The graph of a run that has this id. The repository may have changed since it began."""
        check_run_id(run_id)
        temporal = await connect(Home(self.settings))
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
        needs_key = not (self.print_graph or self.launch.script)
        model = self.request.chosen_model() or default_model(
            self.settings, needs_key=needs_key, remote=self.remote
        )
        job, found = await self.request.new_job(model)
        graph = parse_graph(job.graph())
        try:
            outcome, view = await self._check_the_base(graph, job, setup_lines(job, found.guesses))
            choice = self._choose(job, found.test_paths, outcome, view)
        except BadInput as error:
            if not self.print_graph or isinstance(error, InvalidGraph):
                raise
            self._tell(f"Warning: this graph needs your changes before it can run. {error}")
            return job
        return self._with(job, choice)

    async def _plan_follow_up(self) -> Job:
        """The earlier run has shown that the environment builds, and what its check does."""
        home, source = Home(self.settings), self.request.from_run
        assert source is not None
        graph, origin = await follow_up.read_origin(source, await connect(home), home.blobs())
        if (earlier := job_of(graph)) is None or origin.follows is None:
            raise BadInput(
                f"{source} had no repository with a command check, which `retinue fix` needs; "
                f"follow it up with `retinue run FILE --from {source}`"
            )
        job, test_paths = await self.request.follow_up_job(earlier)
        self._tell(*setup_lines(job, (f"as for {origin.follows.worker_id}, with its changes",)))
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
            raise _Cancelled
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
        self._tell(*check_lines(choice), "")
        return replace(job, check=choice.check)

    async def _check_the_base(
        self, graph: Graph, job: Job, plan: list[str]
    ) -> tuple[Outcome, View]:
        """Print the `plan` once the graph is known to suit this host, and run the check."""
        plan = [*plan, "Building the environment and running the check, with no model..."]
        alone, args = without_agents(graph, job.check), GraphCheckInput(on_base=True)
        if self.remote:
            home, queue = Home(self.settings), self.settings.task_queue
            temporal = await connect(home)
            self._tell(*plan)
            if not await compatibility.pollers_of(temporal.client, queue):
                log.warning("no host polls the queue; start `retinue worker`", queue=queue)
            run = await start_check(alone, args, queue, temporal, home.blobs())
            return await _result_of(run, run.outcome())
        with without_routine_events():
            async with self.launch.options(self.settings) as options:
                launcher = RunLauncher(options)
                await launcher.validate(alone if self.print_graph else graph)
                self._tell(*plan)
                async with launcher:
                    blobs = launcher.context.blobs
                    run = await start_check(alone, args, launcher.queue, launcher.temporal, blobs)
                    return await _result_of(run, launcher.wait_for_outcome(run))

    def _tell(self, *lines: str) -> None:
        """On stderr if stdout is kept for a graph or for JSON."""
        if self.as_json or self.print_graph:
            print(printable("\n".join(lines)), file=sys.stderr, flush=True)
        else:
            output.print_lines(*lines)


async def _result_of(run: Run, ending: Awaitable[Outcome]) -> tuple[Outcome, View]:
    with cancelling_on_signals(run):
        outcome = await ending
    return outcome, View(run.id, await run.journal())


def _in_terms_of_options(error: InvalidGraph) -> BadInput:
    """The user wrote no graph, so a path in one would mean nothing to them."""
    lines = []
    for problem in error.problems:
        option = next((name for key, name in _OPTIONS.items() if key in problem.path), None)
        lines.append(f"{option or problem.path} {problem.message}")
    return BadInput("\n".join(dict.fromkeys(lines)))
