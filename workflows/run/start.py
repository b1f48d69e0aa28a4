"""The steps of a run before its first model call."""

from temporalio import workflow
from temporalio.exceptions import FailureError

from retinue.activities import INSTALL, PIN_WORKSPACE, PREPARE_RUN
from retinue.core.graph.models.check import CommandCheck
from retinue.core.graph.models.graph import Graph
from retinue.core.payloads.run import RunConfig
from retinue.core.payloads.workspace import INSTALL_FAILED, Base, InstallInput, PinWorkspaceInput
from retinue.workflows.common.activity_runner import ActivityRunner
from retinue.workflows.common.cancellation import Stopped
from retinue.workflows.common.failures import failing_the_run, kind_of, reason_of
from retinue.workflows.sandbox.install import await_install, install_slot, report_of
from retinue.workflows.sandbox.owned import GRACE, lifetime_of
from retinue.workflows.team.launcher import DelegationLauncher


async def install_on_base(launcher: DelegationLauncher) -> None:
    """Add the installed environment to `launcher.base`. A failed install stops the run."""
    graph, runner, base = launcher.graph, launcher.runner, launcher.base
    install = graph.workspace.whole_install if graph.workspace else None
    if base is None or install is None:
        return
    execution = workflow.info().first_execution_run_id
    args = InstallInput(
        claim=install_slot(launcher.config.backend.name, launcher.run_id, execution),
        install=install,
        base=base,
        options=graph.sandbox,
        lifetime=lifetime_of(graph.sandbox, launcher.deadline),
    )
    running = runner.run(INSTALL, args, "install", timeout=args.lifetime + GRACE)
    with failing_the_run():
        try:
            result = await await_install(runner, args, running)
        except FailureError as error:
            if kind_of(error) != INSTALL_FAILED:
                raise
            report = report_of(error)
            launcher.install_failure, warnings = report.failure, (*base.warnings, *report.warnings)
            launcher.base = base.model_copy(update={"warnings": warnings})
            runner.scope.stop("install-failed", reason_of(error))
            raise Stopped from None
    changes = {"environment": result.environment, "warnings": (*base.warnings, *result.warnings)}
    launcher.base = base.model_copy(update=changes)


async def configure(runner: ActivityRunner, graph: Graph, version: int) -> RunConfig:
    """Have a host check the graph, and set up `runner` with that host's configuration."""
    with failing_the_run():
        config = await runner.run(PREPARE_RUN, graph, "check the graph")
    terms = config.terms.model_copy(update={"version": version})
    runner.configure(terms)
    return config.model_copy(update={"terms": terms})


async def prepare_base(launcher: DelegationLauncher) -> None:
    """Set `launcher.base`, which every sandbox of the run starts from.

    This runs once in a run. `base` is all of its result that continue-as-new keeps.
    """
    launcher.base = await _pin(launcher.runner, launcher.graph, launcher.origin.base)
    await install_on_base(launcher)


async def _pin(runner: ActivityRunner, graph: Graph, pinned: Base | None) -> Base | None:
    has_command = isinstance(graph.deliverable.check, CommandCheck)
    if graph.workspace is None and not has_command and not graph.is_flow:
        return None
    checks = tuple(check for check in graph.checks if isinstance(check, CommandCheck))
    with failing_the_run():
        pin = PinWorkspaceInput(workspace=graph.workspace, checks=checks, pinned=pinned)
        return await runner.run(PIN_WORKSPACE, pin, "pin the base commit")
