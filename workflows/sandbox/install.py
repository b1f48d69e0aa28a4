"""Running `workspace.install` from a workflow."""

from collections.abc import Awaitable
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import ApplicationError, FailureError

from retinue.activities import DELETE_SANDBOX
from retinue.core.payloads.sandbox import DeleteSandboxInput, Labels, SlotRequest
from retinue.core.payloads.workspace import INSTALL_FAILED, InstallInput, InstallResult, StepReport
from retinue.workflows.common.activity_runner import ActivityRunner
from retinue.workflows.common.cancellation import Stopped
from retinue.workflows.common.failures import cause_of, kind_of


def install_slot(backend: str, run_id: str, run_execution: str) -> SlotRequest:
    """The install's sandbox. It belongs to the current workflow, for the sweep."""
    info = workflow.info()
    return SlotRequest(
        key=f"rt-{workflow.uuid4().hex[:20]}",
        backend=backend,
        owners={
            Labels.BACKEND: backend,
            Labels.RUN: run_id,
            Labels.RUN_EXECUTION: run_execution,
            Labels.WORKER: info.workflow_id,
            Labels.WORKER_EXECUTION: info.first_execution_run_id,
            Labels.PURPOSE: "install",
        },
    )


async def await_install(
    runner: ActivityRunner, args: InstallInput, install: Awaitable[InstallResult]
) -> InstallResult:
    """Wait for the activity, and delete its sandbox if it ended in a way that may have left it."""
    try:
        return await install
    except (Stopped, FailureError) as error:
        if isinstance(error, Stopped) or kind_of(error) not in (INSTALL_FAILED, "MachineLost"):
            with suppress(FailureError):  # then it is left for the sweep
                sandbox = DeleteSandboxInput(key=args.claim.key, backend=args.claim.backend)
                await runner.run(DELETE_SANDBOX, sandbox, "delete the sandbox", local=False)
        runner.scope.raise_if_stopped()
        raise


def report_of(error: FailureError) -> StepReport:
    """What came with a failed install or setup."""
    cause = cause_of(error)
    details = tuple(cause.details) if isinstance(cause, ApplicationError) else ()
    return StepReport.model_validate(details[0]) if details else StepReport()
