"""Time `pin` and `checkout` of a 10,000-file repository against `git clone --no-hardlinks` of it.

python benchmarks/workspace.py
"""

import asyncio
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

from retinue.core.graph.models.workspace import Workspace
from retinue.repo.workspaces import checkout, pin
from retinue.sandboxes.local import LocalProvider
from retinue.sandboxes.protocol import Command, SandboxSpec
from retinue.sandboxes.sandbox import Sandbox
from retinue.storage.blobs.directory import DirectoryStore

FILES = 10_000
ROUNDS = 15


async def measure() -> dict[str, dict[str, float]]:
    """Median seconds and their ratio, for a repository of loose objects and for a packed one."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        repo = make_repository(root / "repo")
        loose = await compare(repo, root / "loose")
        git(repo, "gc", "--quiet")
        return {"loose": loose, "packed": await compare(repo, root / "packed")}


def make_repository(folder: Path) -> Path:
    """Text files of about 4 kB in one commit. With no history, a clone has least to copy."""
    chance = random.Random(0)
    words = [chance.randbytes(chance.randint(1, 5)).hex() for _ in range(2000)]
    for number in range(FILES):
        file = folder / f"package{number // 500}" / f"module{number // 20}" / f"file{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        lines = (" ".join(chance.choices(words, k=8)) for _ in range(chance.randint(10, 130)))
        file.write_text("\n".join(lines))
    (folder / ".gitattributes").write_text("* text=auto\n")
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--no-gpg-sign", "--message=Add the files")
    return folder


async def compare(repo: Path, root: Path) -> dict[str, float]:
    # Nothing is deleted until the end, since ext4 is slow to make files just after deleting many.
    provider = LocalProvider(root / "sandboxes")
    clones, ours, keys = [], [], []
    try:
        for _ in range(ROUNDS):
            keys.append(uuid.uuid4().hex)
            sandbox = Sandbox(provider, await provider.create(SandboxSpec(key=keys[-1])))
            clones.append(time_clone(repo, root / keys[-1] / "clone"))
            ours.append(await time_ours(repo, sandbox, root / keys[-1]))
    finally:
        for key in keys:
            await provider.delete(key)
    clone, prepare = statistics.median(clones), statistics.median(ours)
    figures = {"clone_seconds": clone, "pin_and_lay_seconds": prepare, "ratio": prepare / clone}
    return {name: round(value, 3) for name, value in figures.items()}


def time_clone(repo: Path, target: Path) -> float:
    os.sync()
    start = time.perf_counter()
    git(repo, "clone", "--quiet", "--no-hardlinks", str(repo), str(target))
    return time.perf_counter() - start


async def time_ours(repo: Path, sandbox: Sandbox, folder: Path) -> float:
    blobs = DirectoryStore(folder / "blobs")  # a new one, so that no round gains from another
    os.sync()
    start = time.perf_counter()
    base = await pin(Workspace(repo=str(repo)), blobs, allowed=None, scratch=folder / "scratch")
    await checkout(sandbox, base, blobs)
    seconds = time.perf_counter() - start
    found = await sandbox.run(Command(argv=["find", ".", "-name", "*.py"]))
    assert len(found.stdout.splitlines()) == FILES
    return seconds


def git(folder: Path, *args: str) -> None:
    settings = ["-c", "user.name=Benchmark", "-c", "user.email=b@example.org", "-c", "gc.auto=0"]
    subprocess.run(["git", *settings, *args], cwd=folder, check=True)


if __name__ == "__main__":
    print(json.dumps(asyncio.run(measure()), indent=2))
