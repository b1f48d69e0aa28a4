"""The workflow behind `retinue check`: a run's install, setup and check, with no agent."""

from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from retinue.core.graph.models.graph import Graph
from retinue.core.graph.tokens import token_warnings
from retinue.core.payloads.checks import GraphCheckInput
from retinue.core.payloads.delegation import DelegationResult
from retinue.core.records import ids
from retinue.core.records.outcome import (
    NoWinner,
    Outcome,
    Output,
    Winner,
    choose_winner,
    is_setup_failure,
)
from retinue.core.records.spend import Spend
from retinue.workflows.common.activity_runner import ActivityRunner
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
            judged = await launcher.run(check)
            await launcher.base_checks.finish()
            self._warnings += judged.warnings
            self._scope.raise_if_stopped()
            return _result(child_id, judged)
        return choose_winner(None, self._scope.outcome_reasons, (), Spend())

    async def _prepare(self, graph: Graph) -> DelegationLauncher:
        runner = ActivityRunner(self._scope)
        config = await configure(runner, graph)
        launcher = DelegationLauncher(self._id, graph, config, None, None, runner)
        try:
            await prepare_base(launcher)
        finally:
            self._warnings += launcher.base.warnings if launcher.base else ()
        return launcher


def _result(child_id: str, judged: DelegationResult) -> Winner | NoWinner:
    reason = judged.reason or ""
    if judged.valid:
        tests = judged.evidence and judged.evidence.tests
        out = Output(content=tests.headline() if tests else "", patch=judged.patch)
        return Winner(worker_id=child_id, out=out, spent_total=Spend())
    if judged.status == "done":
        return NoWinner(reason="no-result-selected", detail=reason, spent_total=Spend())
    if is_setup_failure(reason):
        return NoWinner(reason="setup-failed", detail=reason, spent_total=Spend())
    raise ApplicationError(f"the check could not be run: {reason}", type="Unavailable")
