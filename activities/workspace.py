"""The repository's way into a sandbox, and the patch's way out."""

from temporalio import activity
from temporalio.exceptions import ApplicationError

from retinue import workspaces
from retinue.activities import services
from retinue.activities.messages import Collect, Furnish
from retinue.activities.sandboxes import egress_for
from retinue.graph.record import BlobRef

SETUP_FAILED = "SetupFailed"  # the details of this failure are warnings


@activity.defn
async def furnish_workspace(step: Furnish) -> tuple[str, ...]:
    """Lay the base, run the setup and apply any earlier worker's patch. Gives warnings."""
    host = services.current()
    sandbox = host.sandbox(step.box)
    await workspaces.lay(sandbox, step.base, host.blobs)
    warnings = await _set_up(step) if step.setup else ()
    if step.patch:
        await workspaces.apply(sandbox, step.patch, host.blobs)
    return warnings


async def _set_up(step: Furnish) -> tuple[str, ...]:
    sandbox = services.current().sandbox(step.box)
    async with egress_for(step.box) as egress:
        try:
            await workspaces.set_up(sandbox, step.setup, env=egress.env, timeout=step.box.lifetime)
        except workspaces.WorkspaceError as error:
            egress.read(str(error))
            raise ApplicationError(
                str(error), *egress.warnings, type=SETUP_FAILED, non_retryable=True
            ) from None
    return egress.warnings


@activity.defn
async def collect_patch(step: Collect) -> BlobRef | None:
    host = services.current()
    return await workspaces.collect(host.sandbox(step.box), step.base, host.blobs)
