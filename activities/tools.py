"""Tool calls: a host tool's, or a `cli-base` worker's in its sandbox, alone or with a turn."""

import asyncio
from contextlib import suppress

import pydantic
import structlog
from temporalio import activity

from retinue.activities import HOST_TOOL, READ_INSTRUCTIONS, SANDBOX_TOOL, TOOLS_AND_TURN
from retinue.activities.model import ModelCalls, take_turn
from retinue.core.errors import RetinueError
from retinue.core.payloads.agent import AgentProgress
from retinue.core.payloads.builtin_tools import INSTALL_TOOL, TOOLS_BY_NAME, ReadInstructionsInput
from retinue.core.payloads.model import (
    ToolsAndTurnInput,
    ToolsAndTurnResult,
    result_message,
    size_of,
    thinking,
)
from retinue.core.payloads.tools import (
    HostToolInput,
    SandboxToolInput,
    SandboxToolResult,
    ToolResult,
    argument_errors,
    failed,
)
from retinue.core.records.text import Text, cut
from retinue.core.redaction import redact
from retinue.host.agents.builtin_tools import repository_instructions, run_tool
from retinue.host.agents.text_files import ToolError
from retinue.host.context import current_host
from retinue.host.heartbeats import set_heartbeat_details
from retinue.host.tools.decorator import ToolContext
from retinue.repo.install.patches import install_for_agent

log = structlog.get_logger()
# A slower call gains nothing from this activity. It goes on in the sandbox and an activity of its
# own attaches to it, so that no budget is held and no message to the agent is delayed meanwhile.
_QUICK_SECONDS = 0.5


@activity.defn(name=READ_INSTRUCTIONS.name)
async def read_instructions(args: ReadInstructionsInput) -> str:
    return redact(await repository_instructions(current_host().sandbox(args.box)))


@activity.defn(name=HOST_TOOL.name)
async def host_tool(args: HostToolInput) -> ToolResult:
    """A retry must assume that the tool ran, so a blob store error never fails an attempt."""
    host, call = current_host(), args.call
    if activity.info().attempt > 1 and not args.idempotent:
        log.warning("host tool was cut off", tool=call.name, call=call.id)
        return failed(
            f"The outcome of this call is unknown: the host stopped while {call.name} was running, "
            "and it was not run again. Find out whether it took effect before you repeat it."
        )
    tool = host.registry.tool(call.name)
    try:
        arguments = await host.load_text(call.arguments)
    except RetinueError as error:
        log.warning("a call's arguments cannot be read", tool=call.name, why=str(error))
        return failed(f"{call.name} did not run: the host could not read its arguments.")
    context = ToolContext(run_id=args.run_id, worker_id=args.worker_id, call_id=call.id)
    result = await tool.invoke(arguments, context, host.blobs)
    log.info("host tool called", tool=call.name, call=call.id, failed=result.is_error)
    try:
        shown = await host.store_text(result.text)
    except RetinueError as error:
        log.warning("only a part of a result is kept", tool=call.name, why=str(error))
        shown = Text(text=cut(result.text))
    return result.model_copy(update={"text": shown.text, "whole": shown.whole})


@activity.defn(name=SANDBOX_TOOL.name)
async def sandbox_tool(args: SandboxToolInput) -> SandboxToolResult:
    host, call = current_host(), args.call
    if call.name == INSTALL_TOOL.name:
        return await install_for_agent(args)
    try:
        tool = TOOLS_BY_NAME[call.name].model_validate_json(await host.load_text(call.arguments))
    except pydantic.ValidationError as error:
        return SandboxToolResult(
            text=f"Bad arguments for {call.name}: {argument_errors(error)}", is_error=True
        )
    try:
        if "\0" in getattr(tool, "path", ""):
            raise ToolError("A path cannot hold a NUL character.")
        result = await run_tool(tool, host.sandbox(args.box), args)
    except ToolError as refusal:
        result = SandboxToolResult(text=str(refusal), is_error=True)
    shown = await host.store_text(redact(result.text) or "[no output]")
    return result.model_copy(update={"text": shown.text, "whole": shown.whole})


@activity.defn(name=TOOLS_AND_TURN.name)
async def tools_and_turn(args: ToolsAndTurnInput) -> ToolsAndTurnResult:
    model, results = ModelCalls(args), list[SandboxToolResult]()
    # The call's own activity also retries a failing sandbox, and reports the error.
    with suppress(TimeoutError, RetinueError, OSError):
        async with asyncio.timeout(_QUICK_SECONDS):
            for call in args.calls:
                results.append(await sandbox_tool(SandboxToolInput(box=args.box, call=call)))
    if len(results) < len(args.calls):
        return ToolsAndTurnResult(results=tuple(results), spend=model.spend)
    set_heartbeat_details(AgentProgress(doing=thinking(args.turn)))
    answers = list(map(result_message, args.model_ids, results))
    whole = {"new": (*args.new, *answers), "input_tokens": args.input_tokens + size_of(answers)}
    turn = await take_turn(args.model_copy(update=whole), model)
    return ToolsAndTurnResult(results=tuple(results), turn=turn)
