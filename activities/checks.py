"""The activities that decide whether a worker's output is valid."""

import structlog
from temporalio import activity
from temporalio.exceptions import ApplicationError

from retinue.activities import CHECK_COMMAND, CHECK_OUTPUT, SUMMARIZE_PATCH
from retinue.checks.evaluate import evaluate_output
from retinue.checks.patch_concerns import summarize
from retinue.checks.proof import Proof
from retinue.checks.runs import ServiceStopped
from retinue.checks.suite import WholeSuite
from retinue.core.payloads.checks import CheckCommandInput, CheckOutputInput, CheckResult
from retinue.core.payloads.patches import PatchSummary, SummarizePatchInput
from retinue.core.payloads.workspace import SETUP_FAILED, StepReport
from retinue.core.records.outcome import Verdict
from retinue.host.context import current_host

log = structlog.get_logger()


@activity.defn(name=CHECK_OUTPUT.name)
async def check_output(args: CheckOutputInput) -> Verdict:
    return await evaluate_output(args)


@activity.defn(name=CHECK_COMMAND.name)
async def check_command(args: CheckCommandInput) -> CheckResult:
    stage = Proof(args) if args.stage == "new-tests" else WholeSuite(args)
    try:
        result = await stage.run()
    except ServiceStopped as error:
        report = StepReport(failure=error.failure)
        raise ApplicationError(str(error), report, type=SETUP_FAILED, non_retryable=True) from None
    log.info("output checked", valid=result.verdict.valid, stage=args.stage)
    return result


@activity.defn(name=SUMMARIZE_PATCH.name)
async def summarize_patch(args: SummarizePatchInput) -> PatchSummary:
    return await summarize(args, current_host().blobs)
