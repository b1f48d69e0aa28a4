"""`retinue check`, with no model key in the environment."""

import signal

import pytest

from tests.needs import until
from tests.repo.install.projects import FIX, installing
from tests.repo.workspaces.repositories import sh
from tests.runs import run_scripted, team

pytestmark = pytest.mark.usefixtures("home")

CHECK = "cat ~/built; cat answer; grep -qx 42 answer"


async def test_it_checks_the_base_a_patch_file_and_a_runs_patch(cli, client, repo, no_indexes):
    data = installing(repo, "echo built | tee ~/built", CHECK, workspace={"setup": "echo ready"})
    outcome, _ = await run_scripted(team("echo 40 > answer", FIX), data)
    file = cli.write("graph.json", data)

    base = await cli("check", file)
    assert base.status == 1, base.err
    assert base.out.splitlines()[2:] == [
        *("== setup", "  $ echo ready", "  ready"),
        *("== check", f"  $ {CHECK}", "  built", "  41"),
        *("", "The check fails on the base", "  the check's command exited with status 1"),
    ]
    assert base.out.startswith("== install\n  Using the cached install")
    checks = client.list_workflows("WorkflowType = 'GraphCheck'")
    latest = max([each async for each in checks], key=lambda each: each.start_time)
    assert "[check] 41" in (await cli("logs", latest.id)).out

    patch = cli.write("fix.patch", sh(repo, f"{FIX}; git diff; git checkout -q answer") + "\n")
    fixed = await cli("check", file, "--patch", patch)
    assert (fixed.status, fixed.out.splitlines()[-1]) == (0, "The check passes on the patch")

    loser = await cli("check", file, "--from", f"{outcome.run_id}:s0", "--json")
    assert (loser.status, loser.json["result"]) == (1, "failed")
    assert "  40\n" in loser.err


async def test_an_environment_that_cannot_be_built_is_status_2(cli, repo):
    data = installing(repo, None, workspace={"setup": "echo no compiler; exit 7"})
    done = await cli("check", cli.write("graph.json", data))

    assert done.status == 2, done.err
    assert done.out.splitlines()[-4:] == [
        *("  no compiler", "", "The setup failed"),
        "  workspace.setup[0], `echo no compiler; exit 7`, exited 7",
    ]


async def test_output_streams_and_ctrl_c_deletes_the_sandbox(cli, repo):
    data = installing(repo, None, "echo halfway; sleep 600")
    running = await cli.start("check", cli.write("graph.json", data))
    await until(lambda: "  halfway\n" in running.out)
    running.signal(signal.SIGINT)

    assert (await running.done()).status == 130
