"""One call of a host tool.

A second attempt must assume that the first one ran the tool. So the blob store's troubles are
ridden out here, and never end an attempt.
"""

import structlog
from temporalio import activity

from retinue.activities import services
from retinue.activities.messages import UseHostTool
from retinue.blobs.store import patiently
from retinue.bridge.calls import ToolResult
from retinue.bridge.tools import ToolContext, failed
from retinue.errors import RetinueError
from retinue.graph.text import Text, cut

log = structlog.get_logger()


@activity.defn
async def host_tool(step: UseHostTool) -> ToolResult:
    host, call = services.current(), step.call
    if activity.info().attempt > 1 and not step.idempotent:
        log.warning("host tool was cut off", tool=call.name, call=call.id)
        return failed(
            f"The outcome of this call is unknown: the host stopped while {call.name} was running, "
            "and it was not run again. Find out whether it took effect before you repeat it."
        )
    tool = host.equipment.tool(call.name)
    try:
        arguments = await patiently(lambda: host.recall(call.arguments))
    except RetinueError as error:
        log.warning("a call's arguments cannot be read", tool=call.name, why=str(error))
        return failed(f"{call.name} did not run: the host could not read its arguments.")
    context = ToolContext(run_id=step.run_id, worker_id=step.worker_id, call_id=call.id)
    result = await tool.invoke(arguments, context)
    log.info("host tool called", tool=call.name, call=call.id, failed=result.is_error)
    try:
        shown = await patiently(lambda: host.stash(result.text))
    except RetinueError as error:
        log.warning("only a part of a result is kept", tool=call.name, why=str(error))
        shown = Text(text=cut(result.text))
    return ToolResult(text=shown.text, whole=shown.whole, is_error=result.is_error)
