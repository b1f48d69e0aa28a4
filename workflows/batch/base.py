"""A batch's base. It is pinned, installed and checked once, for all the items."""

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from retinue.core.backlog.schedule import RETRIES_AFTER_LOSS
from retinue.core.graph.models.check import CommandCheck
from retinue.core.graph.models.graph import Graph
from retinue.core.payloads.batch import BatchState
from retinue.core.payloads.checks import BaseResult, CheckPassed
from retinue.core.payloads.origin import RunOrigin
from retinue.core.payloads.run import INVALID_GRAPH
from retinue.core.payloads.workspace import Base
from retinue.core.records import ids
from retinue.workflows.common.activity_runner import ActivityRunner
from retinue.workflows.common.cancellation import Stopped
from retinue.workflows.run.start import prepare_base
from retinue.workflows.team.launcher import DelegationLauncher


async def installed_base(
    state: BatchState, runner: ActivityRunner, ref: str | None = None, graph: Graph | None = None
) -> Base | None:
    """The batch's base, or else the one that `ref` names now. A failed install stops `runner`.

    `graph` is that of an eval's case. An eval has no base of its own.
    """
    graph = graph or state.plan.graph
    if ref and graph.workspace:
        workspace = graph.workspace.model_copy(update={"ref": ref, "include_uncommitted": False})
        graph = graph.model_copy(update={"workspace": workspace})
    launcher = _launcher(state, graph, None, runner)
    launcher.origin = RunOrigin(base=None if ref else state.base)
    try:
        await prepare_base(launcher)
    except Stopped:
        if failure := runner.scope.reasons.get("install-failed"):
            raise _refusal(failure) from None
        raise
    return launcher.base


async def check_base(
    state: BatchState, base: Base | None, runner: ActivityRunner
) -> BaseResult | None:
    """It raises an `ApplicationError` if the check cannot run, and so could judge no item."""
    graph, check = state.plan.graph, state.plan.graph.deliverable.check
    if not isinstance(check, CommandCheck) or check.on_base == "skip":
        return None
    if check.on_base is None and not (base and base.commit):
        return None
    launcher = _launcher(state, graph, base, runner)
    child_id = ids.base_id(launcher.run_id, 0)
    for _ in range(1 + RETRIES_AFTER_LOSS):
        checked = await launcher.run(launcher.input_for_check(child_id, check, None, on_base=True))
        runner.scope.raise_if_stopped()
        if not (checked.failure and checked.failure.kind == "sandbox-lost"):
            break
    verdict = checked.verdict
    result = BaseResult.of(
        checked.evidence, None if isinstance(verdict, CheckPassed) else verdict.failure
    )
    if problem := result.cannot_run(check):
        raise _refusal(problem)
    return result


def _launcher(
    state: BatchState, graph: Graph, base: Base | None, runner: ActivityRunner
) -> DelegationLauncher:
    assert state.config is not None
    return DelegationLauncher(workflow.info().workflow_id, graph, state.config, base, None, runner)


def _refusal(message: str) -> ApplicationError:
    return ApplicationError(message, type=INVALID_GRAPH, non_retryable=True)
