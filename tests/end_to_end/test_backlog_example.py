"""examples/backlog, run as its comment says, on a project as it was published."""

import asyncio
import os
import shutil
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.needs import missing
from tests.repo.workspaces.repositories import sh
from tests.runs import ROOT, unique


@pytest.mark.timeout(900)
async def test_the_backlog_lands_what_can_pass_together_as_one_commit_each(home, cli, tmp_path):
    example, night = tmp_path / "backlog", unique("night")
    shutil.copytree(ROOT / "examples" / "backlog", example, ignore=shutil.ignore_patterns("repo"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    making = await asyncio.create_subprocess_exec(
        "sh", example / "make-repo.sh", env=os.environ | {"PATH": path}, stderr=PIPE
    )
    _, said = await making.communicate()
    if making.returncode:
        missing(f"cannot download inflection: {said.decode()[-500:]}")

    done = await cli(
        *("batch", "backlog/graph.yaml", "backlog/items.yaml", "--id", night, "--max-usd", 5),
        *("--script", "backlog/script.yaml", "--json"),
    )

    items = {each["id"]: each for each in done.json["items"]}
    statuses = {name: each["status"] for name, each in items.items()}
    assert statuses == dict.fromkeys(items, "landed") | {"octopus": "failed"}, done.out
    assert done.status == 1
    assert "octop" in items["octopus"]["reason"]
    sent_back = {name for name, each in items.items() if each.get("retries")}
    assert len(sent_back & {"cactus", "goose"}) == len(sent_back & {"rename", "filename"}) == 1

    applied = await cli("apply", night, "--branch", "night")

    assert applied.status == 0, applied.err
    repo = example / "repo"
    order = sh(
        repo, "git log --reverse --format='%(trailers:key=Retinue-Item,valueonly)' ..night"
    ).split()
    assert sorted(order) == sorted(items.keys() - {"octopus"})
    assert order.index("filename") < order.index("pdf")
    assert sh(repo, "git status --porcelain") == ""
    tested = sh(repo, f"git checkout -q night; '{sys.executable}' -m pytest -q -c {os.devnull} .")
    assert "459 passed" in tested
    assert sh(repo, "git grep -c transliterate -- inflection || true") == ""
