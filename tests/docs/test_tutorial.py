"""The tutorial's commands run as written, and print what it shows."""

import os
import shutil
import sys

import pytest

from retinue.host.config.home import Home
from retinue.host.config.settings import load_settings
from retinue.runtime.client.batch_handle import Batch
from retinue.runtime.client.connection import connect
from tests.docs.pages import blocks, run_shell
from tests.needs import missing
from tests.repo.workspaces.repositories import sh
from tests.runs import ROOT


def in_tutorial(language):
    return [block.text for block in blocks(language) if block.page.name == "tutorial.md"]


@pytest.mark.timeout(600)
async def test_the_tutorial_lands_the_real_changes_and_refuses_the_junk(home, tmp_path):
    _install, *steps, _with_a_real_model = in_tutorial("sh")
    example = "examples/backlog"
    shutil.copytree(ROOT / example, tmp_path / example, ignore=shutil.ignore_patterns("repo"))

    status, printed = await run_shell("".join(steps), tmp_path)

    if not (tmp_path / example / "repo").exists():
        missing(f"cannot download inflection: {printed[-500:]}")
    assert status == 0, printed
    assert "fail on the base: flake8 --extend-exclude=.venv\n" in printed  # and not isort or mypy
    shown = {line for text in in_tutorial("text") for line in text.splitlines()} - {"..."}
    assert shown - set(printed.splitlines()) == set(), printed
    outcome = await Batch("night", await connect(it := Home(load_settings())), it.blobs()).outcome()
    assert [item.status for item in outcome.items] == [*["landed"] * 4, "failed", "needs-input"]
    assert "which are acronyms" in outcome.items[4].reason
    repo = tmp_path / example / "repo"
    assert sh(repo, "git status --porcelain; git rev-list --count ..night") == "4"
    tested = sh(repo, f"git checkout -q night; '{sys.executable}' -m pytest -q -c {os.devnull} .")
    assert "461 passed" in tested
    assert sh(repo, "git grep -c 'Keeps acronyms' || true") == ""
