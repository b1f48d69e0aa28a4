"""Getting a node's result: from a command, or from an agent whose reply must fit a schema."""

from collections.abc import Callable

from retinue.activities import CHECK_OUTPUT, LOAD_TEXT, RUN_COMMAND
from retinue.core.graph.models.check import SchemaCheck
from retinue.core.payloads.checks import CheckOutputInput
from retinue.core.payloads.commands import LoadTextInput, RunCommandInput
from retinue.core.payloads.jobs import (
    AgentJob,
    CommandJob,
    Job,
)
from retinue.core.records.outcome import Output
from retinue.core.records.text import Text
from retinue.workflows.agent.loop import AgentFailed
from retinue.workflows.common.activity_runner import ActivityRunner
from retinue.workflows.common.ui import literal
from retinue.workflows.sandbox.owned import OwnedSandbox

MAX_RESULT_BYTES = 200_000
MAX_FOLLOW_UPS = 2  # how often a reply that does not fit is asked for again


async def run_command(sandbox: OwnedSandbox, job: CommandJob) -> Text:
    command = job.command
    args = RunCommandInput(box=sandbox.box, command=command, stdin=job.task.message)
    result = await sandbox.run(RUN_COMMAND, args, f"run {literal(command.command)}")
    sandbox.warn(*result.warnings)
    if result.reply is None:
        raise AgentFailed(result.error)
    return result.reply


async def schema_problem(
    runner: ActivityRunner, run_id: str, job: AgentJob, reply: Text
) -> str | None:
    """Why the reply does not fit the node's `output`, if it does not."""
    if job.output_schema is None:
        return None
    if reply.whole and reply.whole.size > MAX_RESULT_BYTES:
        return f"the reply is over the limit of {MAX_RESULT_BYTES:,} bytes for a result"
    args = CheckOutputInput(
        run_id=run_id,
        check=SchemaCheck(json_schema=job.output_schema),
        output=Output(content=reply.text, whole_content=reply.whole),
    )
    return (await runner.run(CHECK_OUTPUT, args, "check the reply against its schema")).reason


def ask_again(problem: str) -> str:
    return (
        f"Your reply was not accepted: {problem}\n"
        "Reply again with only one JSON value that fits the schema in your instructions."
    )


async def whole_reply(
    runner: ActivityRunner, job: Job, reply: Text, warn: Callable[[str], None]
) -> str | None:
    """All of a reply that history holds only in part, so that edges can read its JSON."""
    is_needed = job.needs_whole_reply if isinstance(job, AgentJob) else isinstance(job, CommandJob)
    if reply.whole is None or not is_needed:
        return None
    if reply.whole.size > MAX_RESULT_BYTES:
        warn(f"its reply is over {MAX_RESULT_BYTES:,} bytes, so its result is cut text")
        return None
    return await runner.run(LOAD_TEXT, LoadTextInput(text=reply.whole), "load the whole reply")
