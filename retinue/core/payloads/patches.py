"""Summaries of patches, and the inputs and results of merging them."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Literal, Self

from retinue.core.payloads.checks import Resolves
from retinue.core.payloads.deployment import ActivityInput
from retinue.core.payloads.sandbox import SandboxRef
from retinue.core.payloads.workspace import Base
from retinue.core.records.concerns import Concern
from retinue.core.records.record import BlobRef, Record
from retinue.core.records.text import one_line

# Holds each side's version of a file whose conflict cannot be written as markers.
CONFLICTS_FOLDER = ".retinue-conflicts"


class ChangedFile(Record):
    """One file that a patch changes."""

    path: str
    status: Literal["added", "modified", "deleted", "renamed"]
    old_path: str | None = None  # of a renamed file
    insertions: int = 0
    deletions: int = 0
    binary: bool = False

    def line(self) -> str:
        name = f"{self.old_path} -> {self.path}" if self.old_path else self.path
        size = "binary" if self.binary else f"+{self.insertions} -{self.deletions}"
        return f"{self.status} {one_line(name, 250)} ({size})"


class PatchSummary(Record):
    """A patch's diffstat. The totals cover every file, and `files` lists only the first ones."""

    files_changed: int = 0
    insertions: int = 0
    deletions: int = 0
    files: tuple[ChangedFile, ...] = ()
    unresolved: tuple[str, ...] = ()  # files in which a merge conflict was left
    concerns: tuple[Concern, ...] = ()  # those that the patch's text shows
    warnings: tuple[str, ...] = ()  # in histories of version 2, in place of `concerns`

    def headline(self) -> str:
        if not self.files_changed:
            return "no changes"
        files = "1 file" if self.files_changed == 1 else f"{self.files_changed} files"
        return f"{files} changed, +{self.insertions} -{self.deletions}"

    def text(self, most: int = 20) -> str:
        """The headline, then a line for each of the first `most` files."""
        lines = [file.line() for file in self.files[:most]]
        if self.files_changed > len(lines):
            lines.append(f"and {self.files_changed - len(lines)} more")
        return "\n  ".join([self.headline(), *lines])

    def unresolved_reason(self) -> str | None:
        """Why the patch is invalid, if it still has a merge conflict."""
        if not self.unresolved:
            return None
        paths = one_line(", ".join(self.unresolved), 1000)
        return f"the patch still has merge conflicts in {paths}"


class Revision(Record):
    """A patch against the base, and the revisions that its author started from, like a commit."""

    id: str  # such as a worker id; conflict markers show it
    patch: BlobRef | None
    parents: tuple[str, ...] = ()  # none: it started from the base


class Merge(Record):
    """The revisions to merge, with the earlier revisions that serve as their merge bases."""

    heads: tuple[str, ...]
    revisions: tuple[Revision, ...]  # parents come before their children

    @classmethod
    def of(cls, heads: Sequence[str], known: Mapping[str, Revision]) -> Self:
        """Select what merging `heads` needs from `known`, in which parents precede children."""
        heads = tuple(dict.fromkeys(heads))
        ancestors: dict[str, frozenset[str]] = {}
        for name, revision in known.items():
            inherited = (ancestors[parent] for parent in revision.parents)
            ancestors[name] = frozenset(revision.parents).union(*inherited)

        def latest(names: frozenset[str]) -> frozenset[str]:
            return names.difference(*(ancestors[name] for name in names))

        # Where two heads have several merge bases, git merges those first, so it needs theirs too.
        needed, added = frozenset(heads), frozenset(heads)
        while added:
            pairs = combinations(added, 2)
            common = {ancestors[one] & ancestors[other] for one, other in pairs}
            bases = [latest(names) for names in common]
            needed = needed.union(*bases)
            added = frozenset().union(*(names for names in bases if len(names) > 1))
        revisions = [
            revision.model_copy(update={"parents": tuple(sorted(latest(ancestors[name] & needed)))})
            for name, revision in known.items()
            if name in needed
        ]
        return cls(heads=heads, revisions=tuple(revisions))


class Parents(Record):
    """The patches that a job's own patch is built on. Each is against the run's base."""

    start: BlobRef | Merge | None = None  # what its workspace holds at first; None is the base
    # Other people's work in `start`. Only changes beyond it count as the job's own.
    inherited: BlobRef | None = None
    # The batch items that have already landed. The check's rules on paths start from them.
    landed: BlobRef | None = None

    @classmethod
    def of(cls, heads: Sequence[str], known: Mapping[str, Revision], start: BlobRef | None) -> Self:
        """For a job that follows the revisions `heads`. With none, it starts from `start`."""
        if len({known[name].patch for name in heads}) > 1:
            return cls(start=Merge.of(heads, known))
        return cls(start=known[heads[0]].patch if heads else start)

    @property
    def patch(self) -> BlobRef | None:
        """The patch to apply. None for the base, and for a merge."""
        return self.start if isinstance(self.start, BlobRef) else None

    @property
    def merge(self) -> Merge | None:
        return self.start if isinstance(self.start, Merge) else None


class MergeResult(Record):
    """With conflicts, `patch` holds the markers, and `conflicts` has git's description of each."""

    patch: BlobRef | None
    summary: PatchSummary
    conflicts: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    log: BlobRef | None = None  # of the install, if the patch made it run again

    def instructions(self) -> str:
        """What to add to the task of a worker that starts from this merge. Empty if it is clean."""
        return how_to_resolve(self.conflicts)


def how_to_resolve(conflicts: Sequence[str]) -> str:
    if not conflicts:
        return ""
    return "\n".join(
        [
            "Your workspace holds several patches that were merged with conflicts:",
            *(f"- {conflict}" for conflict in conflicts),
            "Resolve each conflict so that the intent of both sides is kept, and remove every "
            "conflict marker (<<<<<<<, ======= and >>>>>>>). Where a conflict cannot be "
            f"written as markers, each side's version of the file is in {CONFLICTS_FOLDER}/. "
            "Put the right version in place, then delete that folder. "
            "Your work is invalid while any marker or that folder remains.",
        ]
    )


class Picked(Record):
    """A tree with one more change. With conflicts, it holds their markers in `paths`."""

    tree: BlobRef | None
    conflicts: tuple[str, ...] = ()  # as git describes them
    paths: tuple[str, ...] = ()


class Pick(Record):
    """The change from `start` to `patch`, to be applied to another tree as in a cherry-pick."""

    name: str  # conflict markers show it
    start: BlobRef | None
    patch: BlobRef | None

    def without_merging(self, onto: BlobRef | None) -> Picked | None:
        """The result, if two of the three trees are the same."""
        if self.patch in (self.start, onto):
            return Picked(tree=onto)
        return Picked(tree=self.patch) if self.start == onto else None

    def merge(self, onto: BlobRef | None) -> Merge:
        revisions = (
            Revision(id="(start)", patch=self.start),
            Revision(id="(landed)", patch=onto, parents=("(start)",)),
            Revision(id=self.name, patch=self.patch, parents=("(start)",)),
        )
        return Merge(heads=("(landed)", self.name), revisions=revisions)


class MergePatchesInput(ActivityInput):
    """The input of the activity that merges patches in a sandbox."""

    box: SandboxRef
    merge: Merge
    base: Base | None = None  # set if a worker follows, who needs the merged dependencies


class SummarizePatchInput(ActivityInput):
    """The input of the activity that lists the files that a patch changes, and its concerns."""

    patch: BlobRef
    start: BlobRef | None = None  # other people's work in `patch`, which raises no concern
    resolves: Resolves | None = None
    base: Base | None = None  # needed with `start`
