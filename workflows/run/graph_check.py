"""The workflow behind `retinue check`: a run's install, setup and check, with no agent."""

from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from retinue.core.graph.models.graph import Graph
from retinue.core.graph.tokens import token_warnings
from retinue.core.payloads.checks import (
    CheckPassed,
    GraphCheckInput,
    NoVerdict,
)
from retinue.core.payloads.delegation import DelegationResult
from retinue.core.records import ids
from retinue.core.records.failure import Failure
from retinue.core.records.outcome import (
    NoWinner,
    Outcome,
    Output,
    Winner,
    choose_winner,
)
from retinue.core.records.spend import Spend
from retinue.workflows.common.activity_runner import ActivityRunner, recorded_version
from retinue.workflows.common.cancellation import Stopped, StopScope
from retinue.workflows.run.start import configure, prepare_base
from retinue.workflows.team.launcher import DelegationLauncher


@workflow.defn(name="GraphCheck", sandboxed=False)
class GraphCheck:
    """Judges the base or one patch by the deliverable's check. The graph must have no agents.

    Its result is an `Outcome`, so that the journal reads its history as it reads a run's. A check
    that passes is a winner, whose content is the summary of its tests.
    """

    def __init__(self) -> None:
        self._id = workflow.info().workflow_id
        self._scope = StopScope()
        self._warnings: list[str] = []
        self._install_failure: Failure | None = None

    @workflow.run
    async def run(self, graph: Graph, args: GraphCheckInput) -> Outcome:
        self._warnings += token_warnings(graph.sandbox.env)
        result = await self._scope.shield(self._check(graph, args))
        return Outcome(run_id=self._id, result=result, warnings=tuple(self._warnings))

    async def _check(self, graph: Graph, args: GraphCheckInput) -> Winner | NoWinner:
        with suppress(Stopped):
            launcher = await self._prepare(graph)
            child_id = ids.base_id(self._id, 0) if args.on_base else ids.worker_id(self._id, 0)
            check = launcher.input_for_check(
                child_id, graph.checks[0], args.patch, on_base=args.on_base
            )
            # Someone is waiting for the answer, and no paid work would be lost.
            job = check.job.replacing(checks=check.job.checks.replacing(waits=False))
            judged = await launcher.run(check.starting(job, None))
            await launcher.base_checks.finish()
            self._warnings += judged.warnings
            self._scope.raise_if_stopped()
            return _result(child_id, judged)
        result = choose_winner(None, self._scope.outcome_reasons, (), Spend())
        if isinstance(result, NoWinner) and result.reason == "install-failed":
            return result.model_copy(update={"failure": self._install_failure})
        return result

    async def _prepare(self, graph: Graph) -> DelegationLauncher:
        runner = ActivityRunner(self._scope)
        config = await configure(runner, graph, recorded_version(unmarked=2))
        launcher = DelegationLauncher(self._id, graph, config, None, None, runner)
        try:
            await prepare_base(launcher)
        finally:
            self._install_failure = launcher.install_failure
            self._warnings += launcher.base.warnings if launcher.base else ()
        return launcher


def _result(child_id: str, judged: DelegationResult) -> Winner | NoWinner:
    verdict = judged.verdict
    if isinstance(verdict, CheckPassed):
        tests = judged.evidence and judged.evidence.tests
        out = Output(content=tests.headline() if tests else "", patch=judged.patch)
        return Winner(worker_id=child_id, out=out, spent_total=Spend())
    failure = verdict.failure
    if isinstance(verdict, NoVerdict) and failure.kind != "setup":
        raise ApplicationError(f"the check could not be run: {failure.reason}", type="Unavailable")
    return NoWinner(
        reason="setup-failed" if failure.kind == "setup" else "no-result-selected",
        detail=failure.reason,
        spent_total=Spend(),
        failure=failure,
    )
