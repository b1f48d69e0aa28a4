"""Merging patches three ways, inside a sandbox. merge.sh is the other half."""

import re
from collections.abc import Iterable
from importlib.resources import files

from retinue.core.payloads.patches import CONFLICTS_FOLDER, Merge, MergeResult
from retinue.core.records.text import one_line
from retinue.repo.workspaces.steps import PATCH_LIMIT, download, new_folder, run_step, upload
from retinue.repo.workspaces.summary import summarize
from retinue.sandboxes.sandbox import Sandbox
from retinue.storage.blobs.store import BlobStore

_SCRIPT = files(__package__).joinpath("merge.sh").read_text(encoding="utf-8")
_MOST_CONFLICTS = 30  # that are described


async def merge(sandbox: Sandbox, plan: Merge, blobs: BlobStore) -> MergeResult:
    """Merge the heads, in order, into one patch against the base.

    The sandbox needs only `checkout`, and its workspace is left as it is.
    """
    folder, names = new_folder(sandbox), _branch_names(r.id for r in plan.revisions)
    patches, lines = {}, []
    for revision in plan.revisions:
        file = "-"
        if revision.patch:
            file = revision.patch.digest.removeprefix("sha256:")
            patches[file] = revision.patch
        parents = (names[parent] for parent in revision.parents)
        lines.append(" ".join([names[revision.id], file, *parents]) + "\n")
    await upload(sandbox, patches, blobs, to=folder)
    await sandbox.write(f"{folder}/plan", "".join(lines).encode())
    await sandbox.write(f"{folder}/heads", " ".join(names[head] for head in plan.heads).encode())
    words = ["merge", folder, CONFLICTS_FOLDER]
    await run_step(sandbox, words, "merge the patches", functions=_SCRIPT)

    stored = await blobs.put(download(sandbox, f"{folder}/patch", PATCH_LIMIT, "the merged patch"))
    patch = stored if stored.size else None
    described = await sandbox.read(f"{folder}/conflicts", limit=1 << 20)
    conflicts = [one_line(line, 400) for line in described.decode(errors="replace").splitlines()]
    if len(conflicts) > _MOST_CONFLICTS:
        conflicts[_MOST_CONFLICTS:] = [f"and {len(conflicts) - _MOST_CONFLICTS} more"]
    summary = await summarize(patch, blobs)
    if summary.unresolved and not conflicts:  # left over from an earlier merge
        conflicts = [f"CONFLICT (unresolved): {one_line(path, 400)}" for path in summary.unresolved]
    return MergeResult(patch=patch, summary=summary, conflicts=tuple(conflicts))


def _branch_names(ids: Iterable[str]) -> dict[str, str]:
    """A distinct name for each id that is safe as a shell word and as a file name."""
    names: dict[str, str] = {}
    for id_ in ids:
        name = re.sub(r"^\W|[^\w.-]", "_", id_[-80:], flags=re.ASCII) or "_"
        names[id_] = f"{name}+{len(names)}" if name in names.values() else name
    return names
