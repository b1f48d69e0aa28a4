"""The activities that decide whether a worker's output is valid."""

from temporalio import activity

from retinue.activities import CHECK_COMMAND, CHECK_OUTPUT
from retinue.checks.command import run_check_command
from retinue.checks.evaluate import (
    evaluate_output,
)
from retinue.core.payloads.checks import CheckCommandInput, CheckOutputInput, CheckResult
from retinue.core.records.outcome import Verdict


@activity.defn(name=CHECK_OUTPUT.name)
async def check_output(args: CheckOutputInput) -> Verdict:
    return await evaluate_output(args)


@activity.defn(name=CHECK_COMMAND.name)
async def check_command(args: CheckCommandInput) -> CheckResult:
    return await run_check_command(args)
