"""The host's half of steps.sh: getting an install's files out of one sandbox and into others."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from importlib.resources import files

from retinue.core.payloads.sandbox import Archives
from retinue.core.payloads.workspace import Base
from retinue.core.records.record import BlobRef
from retinue.repo.workspaces.base import some
from retinue.repo.workspaces.steps import checkout, download, new_folder, run_step, upload
from retinue.sandboxes.sandbox import Sandbox
from retinue.storage.blobs.store import BlobStore

ARCHIVE_LIMIT = 16 << 30

_FUNCTIONS = files(__package__).joinpath("steps.sh").read_text(encoding="utf-8")
_RELOCATE = files(__package__).joinpath("relocate.py").read_text(encoding="utf-8")


async def begin(
    sandbox: Sandbox, home_files: Mapping[str, bytes], tools: BlobRef | None, blobs: BlobStore
) -> None:
    name, folder = "install-begin", new_folder(sandbox)
    if not await _has_started(sandbox, name):
        for path, content in home_files.items():
            await sandbox.write(f"{folder}/home/{path}", content)
        await upload(sandbox, {"tools.tar.gz": tools} if tools else {}, blobs, to=folder)
    await _step(sandbox, ["begin_install", folder], "prepare the install", name)


async def end(sandbox: Sandbox, base: Base, secrets: Sequence[str]) -> tuple[str, ...]:
    """Remove the base's files, and every file that holds one of `secrets`. Returns warnings."""
    name, folder = "install-end", new_folder(sandbox)
    if secrets and not await _has_started(sandbox, name):
        await sandbox.write(f"{folder}/secrets", "".join(f"{each}\n" for each in secrets).encode())
    words = ["end_install", folder, *(each.path for each in base.checkouts)]
    printed = await _step(sandbox, words, "finish the install", name)
    info = sandbox.info
    leaks = dict.fromkeys(
        path.removeprefix(f"{info.workspace}/").replace(f"{info.home}/", "~/", 1)
        for path in printed.decode(errors="backslashreplace").split("\0")[:-1]
    )
    warning = f"workspace.install wrote a secret to {some(list(leaks))}; workers get no such file"
    return (warning,) if leaks else ()


async def copies(sandbox: Sandbox, name: str) -> list[str]:
    """The `direct_url.json` of each Python package that is a copy of the workspace's source."""
    printed = await _step(sandbox, ["find_copies"], "inspect the install", name)
    return printed.decode(errors="replace").splitlines()


async def changed_tracked(sandbox: Sandbox) -> list[str]:
    words = ["changed_tracked", new_folder(sandbox)]
    listing = await _step(sandbox, words, "list what the install changed", "install-tracked")
    return listing.decode(errors="backslashreplace").split("\0")[:-1]


async def current_tree(sandbox: Sandbox, suffix: str) -> str:
    words = ["current_tree", new_folder(sandbox)]
    tree = await _step(sandbox, words, "list the files", f"install-before{suffix}")
    return tree.decode().strip()


async def changed_since(sandbox: Sandbox, tree: str, suffix: str) -> list[str]:
    words = ["changed_since", new_folder(sandbox), tree]
    listing = await _step(sandbox, words, "list what the install changed", f"install-after{suffix}")
    return listing.decode(errors="backslashreplace").split("\0")[:-1]


async def remove_state(sandbox: Sandbox) -> None:
    """Before a provider's own snapshot, which takes the whole home."""
    await _step(sandbox, ["remove_state"], "finish the install", "install-clean")


async def pack(sandbox: Sandbox, blobs: BlobStore) -> Archives:
    folder = f"{sandbox.info.home}/.retinue-archives"
    await _step(sandbox, ["pack_install", folder], "archive the installed files", "install-pack")

    async def store(part: str) -> BlobRef:
        what = f"the archive of the installed {part}"
        return await blobs.put(download(sandbox, f"{folder}/{part}.tar.gz", ARCHIVE_LIMIT, what))

    return Archives(
        workspace=await store("workspace"),
        home=await store("home"),
        workspace_path=sandbox.info.workspace,
        home_path=sandbox.info.home,
    )


async def check_out_installed(sandbox: Sandbox, base: Base, blobs: BlobStore) -> None:
    """Check out the base over the installed files, if there are any."""
    if base.environment and (archives := base.environment.archives):
        name, folder = "install-unpack", new_folder(sandbox)
        refs = {"workspace.tar.gz": archives.workspace, "home.tar.gz": archives.home}
        await upload(sandbox, refs, blobs, to=folder, unless_started=name)
        words = ["unpack_install", folder, archives.workspace_path, archives.home_path, _RELOCATE]
        await _step(sandbox, words, "unpack the installed files", name)
    await checkout(_without_path(sandbox), base, blobs)
    if base.environment is None:
        return
    profile = f'export PATH={shlex.quote(":".join(sandbox.path))}:"$PATH"'
    words = ["note_install", new_folder(sandbox), profile]
    await _step(sandbox, words, "note what the install left", "install-note")


async def installed_folders(sandbox: Sandbox) -> tuple[str, ...]:
    """The ignored folders that the install made, each with a final slash."""
    listing = await sandbox.read(f"{sandbox.info.home}/.retinue-workspace/installed", limit=1 << 20)
    lines = listing.decode(errors="backslashreplace").splitlines()
    return tuple(line for line in lines if line.endswith("/"))


async def _step(sandbox: Sandbox, words: Sequence[str], purpose: str, name: str) -> bytes:
    return await run_step(_without_path(sandbox), words, purpose, name=name, functions=_FUNCTIONS)


def _without_path(sandbox: Sandbox) -> Sandbox:
    """The installed programs may not work until these steps are done."""
    return dataclasses.replace(sandbox, path=())


async def _has_started(sandbox: Sandbox, name: str) -> bool:
    try:
        await sandbox.provider.attach(sandbox.info.key, name)
    except LookupError:
        return False
    return True
