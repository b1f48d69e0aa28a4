"""Bringing back the home and the repository that a release stored."""

import tarfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from tests.compatibility.stored.batches import RECORDED_IN, REPO

STORED = Path(__file__).with_name("5b31fde")


@dataclass
class Restored:
    """`repo` is the test's own copy, for `--repo`. The one that the batches name is shared."""

    home: Path
    repo: Path


def restore(home, repo):
    """Fill an empty home. Its embedded server starts when something first needs it."""
    unpack("home", home)
    unpack("repo", repo)
    RECORDED_IN.mkdir(exist_ok=True)
    with FileLock(RECORDED_IN / "lock"):
        unpack("repo", REPO)
    return Restored(home, repo)


def unpack(name, folder):
    """Files that exist are left alone, since another test may be reading them."""
    with tarfile.open(STORED / f"{name}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
        absent = [member for member in archive if not (folder / member.name).exists()]
        archive.extractall(folder, absent, numeric_owner=True)
