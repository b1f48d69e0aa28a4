"""Giving a worker its own worktree and home in a shared sandbox.

The sandbox's own workspace and home are prepared once, and no agent works in them. Each worker gets
a copy of both, in which the paths that the install and the setup wrote point at the copy.
"""

from importlib.resources import files

from retinue.core.payloads.sandbox import Member, SandboxRef
from retinue.core.payloads.workspace import JoinSandboxInput
from retinue.repo.workspaces.base import WorkspaceError
from retinue.repo.workspaces.steps import run_step
from retinue.sandboxes.member import records_of
from retinue.sandboxes.protocol import Command
from retinue.sandboxes.sandbox import Sandbox

_FUNCTIONS = files(__package__).joinpath("sharing.sh").read_text(encoding="utf-8")
_RELOCATE = files("retinue.repo.install").joinpath("relocate.py").read_text(encoding="utf-8")


async def add_member(shared: Sandbox, args: JoinSandboxInput) -> SandboxRef:
    """Make the worker's folders, and return the sandbox as that worker uses it."""
    info, name = shared.info, f"join-{args.member_id}"
    folder = f"{info.home}/retinue-workers/{args.folder}"
    workspace, home = f"{folder}/workspace", f"{folder}/home"
    shared = Sandbox(shared.provider, info)  # without the project's own programs on PATH
    # A worker that resumes a conversation takes over the folder that the conversation names.
    script = '{ [ ! -e "$1" ] || mv "$1" "$1.before-$2"; } && mkdir -p "$1/workspace" "$1/home"'
    command = Command(argv=("sh", "-c", script, "sh", folder, args.member_id), timeout=60)
    if (done := await shared.run(command, name=name)).exit_code:
        said = done.stderr.decode(errors="replace").strip()[-500:]
        raise WorkspaceError(f"cannot make the worker's folders in the shared sandbox: {said}")
    if args.has_base:
        words = ["copy_workspace", workspace, home, _RELOCATE if args.relocates else ""]
        purpose = "copy the shared sandbox's workspace for the worker"
        await run_step(shared, words, purpose, name=f"{name}-copy", functions=_FUNCTIONS)

    def moved(path: str) -> str:
        for old, new in ((info.workspace, workspace), (info.home, home)):
            if f"{path}/".startswith(f"{old}/"):
                return new + path.removeprefix(old)
        return path

    env = {key: ":".join(map(moved, value.split(":"))) for key, value in args.env.items()}
    env = {key: value for key, value in env.items() if value != args.env[key]}
    bridge_dir = info.bridge_dir and f"{info.bridge_dir}/{args.member_id}"
    own = {"workspace": workspace, "home": home, "bridge_dir": bridge_dir}
    member = Member(id=args.member_id, records=records_of(shared), env=env | {"HOME": home})
    path = tuple(map(moved, args.box.path))
    return args.box.model_copy(
        update={"info": info.model_copy(update=own), "path": path, "member": member}
    )
