"""Reading parts of the base and of a patch, inside a sandbox. parts.sh is the other half."""

from collections.abc import Sequence
from importlib.resources import files

from retinue.core.records.record import BlobRef
from retinue.repo.workspaces.steps import (
    PATCH_LIMIT,
    download,
    new_folder,
    read_paths,
    run_step,
    upload,
)
from retinue.sandboxes.sandbox import Sandbox
from retinue.storage.blobs.store import BlobStore

_SCRIPT = files(__package__).joinpath("parts.sh").read_text(encoding="utf-8")


async def file_with(sandbox: Sandbox, patch: BlobRef | None, path: str, blobs: BlobStore) -> bytes:
    """A file of the base with `patch` applied, or its last MiB. Empty if there is none."""
    folder = await _folder_with(sandbox, blobs, start=patch)
    return await run_step(sandbox, ["show_file", folder, path], "read a file", functions=_SCRIPT)


async def restore(
    sandbox: Sandbox,
    patch: BlobRef | None,
    existing: Sequence[str],
    added: Sequence[str],
    blobs: BlobStore,
) -> None:
    """Put `existing` back as they are in the base with `patch` applied, and delete `added`."""
    folder = await _folder_with(sandbox, blobs, start=patch)
    for name, paths in {"paths": [*existing, *added], "existing": existing}.items():
        await sandbox.write(f"{folder}/{name}", "".join(f"{path}\0" for path in paths).encode())
    purpose, name = "restore files of the base", "workspace-restore"
    await run_step(sandbox, ["restore", folder], purpose, name=name, functions=_SCRIPT)


async def paths_with(sandbox: Sandbox, patch: BlobRef | None, blobs: BlobStore) -> tuple[str, ...]:
    """The paths of the base with `patch` applied."""
    folder = await _folder_with(sandbox, blobs, start=patch)
    await run_step(sandbox, ["list_start", folder], "list the base's files", functions=_SCRIPT)
    return await read_paths(sandbox, f"{folder}/paths", "the list of the base's files")


async def changed_between(
    sandbox: Sandbox, start: BlobRef | None, patch: BlobRef, blobs: BlobStore
) -> tuple[str, ...]:
    """The paths at which two patches against the base differ."""
    folder = await _folder_with(sandbox, blobs, patch=patch, start=start)
    await run_step(sandbox, ["list_changes", folder], "compare the patches", functions=_SCRIPT)
    return await read_paths(sandbox, f"{folder}/paths", "the list of paths that the patch changes")


async def select_part(
    sandbox: Sandbox,
    patch: BlobRef,
    patterns: Sequence[str],
    blobs: BlobStore,
    *,
    start: BlobRef | None = None,
) -> BlobRef | None:
    """`start`, with only those changes of `patch` whose paths match gitignore patterns.

    None if `patch` has no such change.
    """
    folder = await _folder_with(sandbox, blobs, patch=patch, start=start)
    await sandbox.write(f"{folder}/patterns", "".join(f"{line}\n" for line in patterns).encode())
    await run_step(sandbox, ["select_part", folder], "split the patch", functions=_SCRIPT)
    part = await blobs.put(download(sandbox, f"{folder}/part", PATCH_LIMIT, "the patch"))
    return part if part.size else None


async def show_diff(
    sandbox: Sandbox, start: BlobRef | None, patch: BlobRef, blobs: BlobStore
) -> tuple[bytes, str]:
    """The files that `patch` changes beyond `start`, and the path of a file with the diff."""
    folder = await _folder_with(sandbox, blobs, patch=patch, start=start)
    stat = await run_step(sandbox, ["show_diff", folder], "make the diff", functions=_SCRIPT)
    return stat, f"{folder}/diff"


async def _folder_with(sandbox: Sandbox, blobs: BlobStore, **patches: BlobRef | None) -> str:
    """A new folder, with a file of that name for each patch that is not None."""
    folder = new_folder(sandbox)
    await upload(sandbox, {name: it for name, it in patches.items() if it}, blobs, to=folder)
    return folder
