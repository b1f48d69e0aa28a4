"""The activities on a workspace: pinning, installing, preparing, collecting and merging."""

import asyncio
from functools import partial

import structlog
from temporalio import activity
from temporalio.exceptions import ApplicationError

from retinue.activities import (
    COLLECT_PATCH,
    INSTALL,
    MERGE_PATCHES,
    PIN_WORKSPACE,
    PREPARE_WORKSPACE,
)
from retinue.core.errors import BadInput
from retinue.core.payloads.patches import (
    MergePatchesInput,
    MergeResult,
)
from retinue.core.payloads.sandbox import Labels
from retinue.core.payloads.workspace import (
    INSTALL_FAILED,
    SETUP_FAILED,
    Base,
    CollectPatchInput,
    InstallInput,
    InstallResult,
    PinWorkspaceInput,
    PrepareWorkspaceInput,
    StepReport,
)
from retinue.core.records.failure import Failure
from retinue.core.records.record import BlobRef
from retinue.host.agents.command_log import CommandLog
from retinue.host.context import current_host
from retinue.host.egress import egress_for
from retinue.host.store_outage import when_store_works
from retinue.host.sweep import sweep_after
from retinue.repo import workspaces
from retinue.repo.install.build import WorkspaceInstaller
from retinue.repo.install.patches import reinstall
from retinue.repo.install.steps import check_out_installed
from retinue.repo.services import start_services
from retinue.repo.workspaces import WorkspaceError
from retinue.repo.workspaces.base import failure_of
from retinue.sandboxes.protocol import SandboxGone

log = structlog.get_logger()


@activity.defn(name=INSTALL.name)
async def install_workspace(args: InstallInput) -> InstallResult:
    """It deletes its own sandbox, unless a retry may still attach to it."""
    installer = WorkspaceInstaller(args)
    try:
        result = await installer.run()
    except (WorkspaceError, BadInput) as error:
        raise await _failed(installer, failure_of(error)) from None
    except asyncio.CancelledError:
        why = activity.cancellation_details()
        if why and why.cancel_requested:  # as a failure, since a cancellation carries no log
            stopped = Failure(kind="cancelled", message="the install was stopped")
            raise await _failed(installer, stopped) from None
        if why and why.not_found:  # the run was terminated, or this attempt timed out
            await sweep_after(args.claim.owners[Labels.WORKER])
        raise
    if installer.used_sandbox or activity.info().attempt > 1:
        await installer.delete_sandbox()
    return result


async def _failed(installer: WorkspaceInstaller, failure: Failure) -> ApplicationError:
    await installer.delete_sandbox()
    report = StepReport(
        failure=failure, warnings=installer.refusals, log=installer.output.last_page
    )
    return ApplicationError(failure.reason, report, type=INSTALL_FAILED, non_retryable=True)


@activity.defn(name=PIN_WORKSPACE.name)
async def pin_workspace(args: PinWorkspaceInput) -> Base:
    services = args.workspace.services if args.workspace else ()
    if args.pinned:  # the install runs again, in case its snapshot has left the cache
        return args.pinned.model_copy(update={"environment": None, "services": services})
    host = current_host()
    base = await workspaces.pin(
        args.workspace,
        host.blobs,
        allowed=host.registry.allowed_repos,
        scratch=host.scratch,
        checks=args.checks,
        mounts=host.registry.backend.capabilities.mounts,
    )
    for warning in base.warnings:
        log.warning(warning)
    return base.model_copy(update={"services": services})


@activity.defn(name=PREPARE_WORKSPACE.name)
async def prepare_workspace(args: PrepareWorkspaceInput) -> StepReport:
    """Check out the base on the installed files, start services, run the setup, apply a patch."""
    host, output = current_host(), CommandLog()
    sandbox = host.sandbox(args.box)
    warnings: tuple[str, ...] = ()
    if not args.box.member:  # who has a copy of a workspace for which this was done
        await check_out_installed(sandbox, args.base, host.blobs)
        warnings = await _set_up(args, output) if args.setup or args.base.services else ()
    if args.patch:
        changed = await workspaces.apply(sandbox, args.patch, host.blobs)
        # A failure is only a warning: this worker may be here to fix that very patch.
        installed = await reinstall(args.box, args.base, changed, output, for_agent=True)
        warnings += (*filter(None, [installed.error]), *installed.warnings)
    return StepReport(warnings=warnings, log=output.last_page)


async def _set_up(args: PrepareWorkspaceInput, output: CommandLog) -> tuple[str, ...]:
    sandbox, lifetime = current_host().sandbox(args.box), args.box.lifetime
    async with egress_for(args.box) as egress:
        try:
            await start_services(sandbox, args.base.services, output)
            await workspaces.set_up(
                sandbox, args.setup, env=egress.env, timeout=lifetime, log=output
            )
        except workspaces.WorkspaceError as error:
            egress.read(str(error))
            report = StepReport(
                failure=failure_of(error), warnings=egress.warnings, log=output.last_page
            )
            raise ApplicationError(
                str(error), report, type=SETUP_FAILED, non_retryable=True
            ) from None
    return egress.warnings


@activity.defn(name=COLLECT_PATCH.name)
async def collect_patch(args: CollectPatchInput) -> BlobRef | None:
    host = current_host()
    # Not as a member of a shared sandbox, who may start no command once it has been restarted.
    sandbox = host.sandbox(args.box.model_copy(update={"member": None}))
    collect = partial(workspaces.collect, sandbox, args.base, host.blobs, when_store_works)
    try:
        return await collect()
    except SandboxGone:
        if not await host.restart(args.box):
            raise
    log.info("sandbox restarted to recover its patch", sandbox=sandbox.info.key)
    return await collect()


@activity.defn(name=MERGE_PATCHES.name)
async def merge_patches(args: MergePatchesInput) -> MergeResult:
    """Merge in a prepared sandbox. An agent's workspace gets the result, conflicts included."""
    host = current_host()
    sandbox = host.sandbox(args.box)
    merged = await workspaces.merge(sandbox, args.merge, host.blobs)
    if merged.patch is None or args.base is None:
        return merged
    changed, output = await workspaces.apply(sandbox, merged.patch, host.blobs), CommandLog()
    # A failure is only a warning: the worker may be here to resolve a conflict in a manifest.
    installed = await reinstall(args.box, args.base, changed, output, for_agent=True)
    warnings = (*filter(None, [installed.error]), *installed.warnings)
    return merged.model_copy(update={"warnings": warnings, "log": output.last_page})
