"""One call of a host tool."""

import structlog
from temporalio import activity

from retinue.activities import services
from retinue.activities.messages import UseHostTool
from retinue.bridge.calls import ToolResult
from retinue.bridge.tools import ToolContext, failed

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
    context = ToolContext(run_id=step.run_id, worker_id=step.worker_id, call_id=call.id)
    result = await tool.invoke(await host.recall(call.arguments), context)
    log.info("host tool called", tool=call.name, call=call.id, failed=result.is_error)
    shown = await host.stash(result.text)
    return ToolResult(text=shown.text, whole=shown.whole, is_error=result.is_error)
