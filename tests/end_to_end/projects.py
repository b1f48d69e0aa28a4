"""The sample project as a repository, and graphs that work on it."""

import json

from retinue.storage.blobs.directory import DirectoryStore
from tests.repo.workspaces.repositories import sh
from tests.runs import ROOT, graph, told_to_lead

TESTS = "python3 -m unittest discover -s tests"
MEND_DAYS = """sed -i 's/3600}/3600, "d": 86_400}/' src/durations.py"""
MEND_PARTS = r"sed -i 's/parts\[:1]/parts/' src/durations.py"
MEND = f"{MEND_DAYS}; {MEND_PARTS}"


def sample_repository(folder):
    sh(folder.parent, f"sh '{ROOT}/examples/make-repo.sh' '{folder}'")
    return folder


def job(repo, harness="cli-base", *, check=None, workspace=None, **keys):
    """A graph whose coder wins by making the sample project's tests pass."""
    workspace = {"repo": str(repo)} | (workspace or {})
    return graph(harness, check={"command": TESTS} | (check or {}), workspace=workspace, **keys)


def answers(model):
    """What `spawn_worker` told the lead."""
    return [json.loads(result) for result in told_to_lead(model)]


async def patch_text(home, ref):
    return (await DirectoryStore(home / "blobs").get(ref)).decode()


def assert_mends(repo, patch):
    """The patch applies to the repository, and the sample's tests then pass."""
    (repo.parent / "applied.patch").write_text(patch)
    sh(repo, f"git apply ../applied.patch; {TESTS}")
