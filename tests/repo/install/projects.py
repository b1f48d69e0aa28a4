"""Graphs with an install, and ways to look at their runs."""

from retinue import open_run
from retinue.journal.transcript import TranscriptReader
from retinue.storage.blobs.directory import DirectoryStore
from tests.runs import graph

FIX = "echo 42 > answer"
UV = {
    "tools": ["uv"],
    "run": [
        "uv venv -q --allow-existing --no-python-downloads env",
        "uv pip install -p env -r requirements.txt",
    ],
    "inputs": ["requirements.txt"],
    "path": ["env/bin"],
}


def installing(repo, install, check="grep -x 42 answer", *, workspace=None, **keys):
    workspace = {"repo": str(repo), "install": install} | (workspace or {})
    return graph(check={"command": check, "onBase": "skip"}, workspace=workspace, **keys)


async def logged(run_id, home):
    """What `retinue logs` has of the run, as (label, text)."""
    reader = TranscriptReader(DirectoryStore(home / "blobs"))
    journal = await (await open_run(run_id)).journal()
    return [(line.tool, line.text) for entry in journal async for line in reader.lines(entry)]


def snapshots(home):
    return [path for path in home.glob("sandboxes/local/snapshots/*") if path.is_dir()]
