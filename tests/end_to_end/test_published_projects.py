"""What a new user does: `init --repo`, `check`, then a run, on projects as they were published."""

import asyncio
import sys
from subprocess import PIPE

import pytest

from retinue.testing import ScriptedModel
from tests.needs import missing
from tests.repo.workspaces.repositories import repository, sh
from tests.runs import reaching
from tests.tickets import coder, reviewed

pytestmark = pytest.mark.usefixtures("home")

# The download, the file in which a bug is planted, its right and its wrong text, and the exit
# status and words of `check` with the bug. With a report, the base's failures are allowed.
PROJECTS = {
    "flask": (
        [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary=flask", "flask==3.1.2"],
        ("src/flask/config.py", "key = key.lower()", "key = key.upper()"),
        (0, ["FAILED tests/test_config.py::test_get_namespace", "1 failed as `mayFail` allows"]),
    ),
    "minimist": (
        ["npm", "pack", "minimist@1.2.8"],
        ("index.js", "setArg(key, false, arg)", "setArg(key, 1 > 0, arg)"),
        (1, ["not ok", "The check fails on the base"]),
    ),
}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", PROJECTS)
async def test_a_planted_bug_is_fixed_with_the_graph_that_init_writes(name, cli, tmp_path):
    download, (file, right, wrong), (status, words) = PROJECTS[name]
    process = await asyncio.create_subprocess_exec(
        *download, cwd=tmp_path, stderr=PIPE, stdout=PIPE
    )
    _, said = await process.communicate()
    if process.returncode:
        missing(f"cannot download {name}: {said.decode()[-500:]}")
    repo = repository(tmp_path / name, "tar -xzof ../*gz --strip-components=1")
    sh(repo, f"git tag published; sed -i 's/{right}/{wrong}/' {file}; git commit -qam bug")

    written = await cli("init", "--repo", repo)
    assert written.status == 0, written.err
    checked = await cli("check", "graph.yaml")
    assert checked.status == status, checked.out + checked.err
    assert all(each in checked.out for each in words), checked.out
    async with ScriptedModel(reviewed(coder(f"sed -i 's/{wrong}/{right}/' {file}"))) as model:
        run = ["run", "graph.yaml", "--task", "Fix it.", "--patch", "fix.patch", "--json"]
        done = await cli(*run, env=reaching(model))

    assert done.status == 0, done.out + done.err
    assert (done.json["warnings"], done.json["ledger"][0]["warnings"]) == ([], [])
    sh(repo, f"git apply --index {cli.folder}/fix.patch; git diff --cached --exit-code published")
