"""The activities on a shared sandbox, as workers join and leave it."""

from contextlib import suppress

from temporalio import activity

from retinue.activities import CHECK_SANDBOX, JOIN_SANDBOX, LEAVE_SANDBOX
from retinue.core.payloads.sandbox import SandboxRef
from retinue.core.payloads.workspace import JoinSandboxInput, MemberInput
from retinue.host.context import current_host
from retinue.repo.sharing import add_member
from retinue.sandboxes.member import require_running, stop_member


@activity.defn(name=CHECK_SANDBOX.name)
async def check_sandbox(args: MemberInput) -> None:
    """Raises `SandboxGone` if the shared sandbox is lost."""
    await require_running(current_host().sandbox(args.box).provider, args.box.info.key)


@activity.defn(name=JOIN_SANDBOX.name)
async def join_sandbox(args: JoinSandboxInput) -> SandboxRef:
    host = current_host()
    box = await add_member(host.sandbox(args.box), args)
    if box.info.bridge_dir:
        with suppress(FileNotFoundError):  # it was deleted just now, as the next step will find
            (sockets := host.bridge_dir(box)).mkdir(exist_ok=True)
            sockets.chmod(0o755)
    return box


@activity.defn(name=LEAVE_SANDBOX.name)
async def leave_sandbox(args: MemberInput) -> None:
    """Stop what a worker that has ended was still waiting for. Its servers may need its relay."""
    keep = ("service-", "relay") if args.box.egress else ("service-",)
    await stop_member(current_host().sandbox(args.box), args.member_id, keep=keep)
