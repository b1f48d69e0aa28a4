"""Pinning and checking out a large repository, against `git clone --no-hardlinks` of it."""

import os
import random
import time
import uuid
from pathlib import Path
from statistics import median

from benchmarks.figure import Figure
from benchmarks.repositories import commit_files, git
from benchmarks.testbed import NotDone, Testbed
from retinue.core.graph.models.workspace import Workspace
from retinue.repo.workspaces import checkout, pin
from retinue.sandboxes.protocol import Command, SandboxSpec
from retinue.sandboxes.sandbox import Sandbox
from retinue.storage.blobs.directory import DirectoryStore


async def workspace(testbed: Testbed) -> list[Figure]:
    """Preparing a workspace of 10,000 files, against `git clone`."""
    files, rounds = (200, 1) if testbed.quick else (10_000, 5)
    repo, figures = _repository(testbed.home.path / "repo", files), []
    for objects in ("loose", "packed"):
        if objects == "packed":
            git(repo, "gc", "--quiet")
        pairs = [await _pair(testbed, repo, files) for _ in range(rounds)]
        what = f"Median time to pin and check out, {objects} objects"
        figures += [
            Figure(what, median(ours for ours, _ in pairs), "s"),
            Figure(what, median(clone for _, clone in pairs), "s", "`git clone`"),
        ]
    return figures


def _repository(folder: Path, count: int) -> Path:
    """Text files of about 4 kB in one commit. With no history, a clone has least to copy."""
    chance, files = random.Random(0), {".gitattributes": "* text=auto\n"}
    words = [chance.randbytes(chance.randint(1, 5)).hex() for _ in range(2000)]
    for number in range(count):
        lines = (" ".join(chance.choices(words, k=8)) for _ in range(chance.randint(10, 130)))
        files[f"package{number // 500}/module{number // 20}/file{number}.py"] = "\n".join(lines)
    return commit_files(folder, files)


async def _pair(testbed: Testbed, repo: Path, files: int) -> tuple[float, float]:
    """Our seconds, and those of a clone.

    Nothing is deleted until the job ends, since ext4 is slow to make files after deleting many.
    """
    provider, key = testbed.sandboxes, uuid.uuid4().hex
    sandbox, folder = (
        Sandbox(provider, await provider.create(SandboxSpec(key=key))),
        repo.parent / key,
    )
    os.sync()
    began = time.perf_counter()
    git(repo, "clone", "--quiet", "--no-hardlinks", str(repo), str(folder / "clone"))
    clone = time.perf_counter() - began

    blobs = DirectoryStore(folder / "blobs")  # a new one, so that no round gains from another
    os.sync()
    began = time.perf_counter()
    base = await pin(Workspace(repo=str(repo)), blobs, allowed=None, scratch=folder / "scratch")
    await checkout(sandbox, base, blobs)
    ours = time.perf_counter() - began
    found = await sandbox.run(Command(argv=["find", ".", "-name", "*.py"]))
    if (count := len(found.stdout.splitlines())) != files:
        raise NotDone(f"the checkout has {count} of {files} files")
    return ours, clone
