"""Work goes on without a terminal, and says so when it has no host."""

import asyncio
import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from retinue.host.config.home import Home
from retinue.host.config.settings import load_settings
from retinue.runtime.client.connection import connect
from retinue.runtime.client.waiting import waiting_of
from retinue.testing import Reply
from tests.durability.gated_run import (
    EACH_TURN_ONCE,
    assert_won_with_one_launch,
    open_gates,
    workspace_in,
)
from tests.needs import until
from tests.runs import ANSWER, graph, is_lead, reaching, team


@pytest.fixture
def detach(gated):
    """Runs a command with `--detach`, and returns the process that hosts the work."""
    hosts = []

    async def run(*words, env=None):
        done = await gated.cli(
            *words, "--detach", "--json", env=reaching(gated.model) | (env or {})
        )
        assert (done.status, done.json["id"]) == (0, gated.id), done.err
        hosts.append(psutil.Process(done.json["pid"]))
        return hosts[-1]

    yield run
    for host in filter(is_alive, hosts):
        host.kill()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def waiting(run_id, state=None):
    """What the work waits for, or with `state`, only that kind of wait."""
    home = Home(load_settings())
    found = await waiting_of(run_id, home, await connect(home))
    return found if found and state in (None, found.state) else None


async def test_a_run_goes_on_when_its_terminal_closes(home, gated, client):
    file, (ours, theirs) = gated.cli.write("graph.json", graph()), pty.openpty()
    host = subprocess.Popen(
        [sys.executable, "-m", "retinue", "run", file, "--id", gated.id],
        env=os.environ | reaching(gated.model) | {"TERM": "xterm"},
        preexec_fn=lambda: os.login_tty(theirs),
    )
    try:
        asyncio.get_running_loop().add_reader(ours, os.read, ours, 1 << 16)
        await workspace_in(home)

        asyncio.get_running_loop().remove_reader(ours)
        os.close(ours)
        (log,) = await until(lambda: list(home.glob("logs/*.log")))
        open_gates(home)

        assert await asyncio.to_thread(host.wait, 60) == 0, log.read_text()
    finally:
        host.kill()
        os.close(theirs)
    assert "ANSWER=42" in log.read_text()
    assert gated.asked == EACH_TURN_ONCE


async def test_a_detached_run_that_loses_its_host_says_how_to_go_on(home, gated, client, detach):
    host = await detach("run", gated.cli.write("graph.json", graph()), "--id", gated.id)
    await workspace_in(home)
    assert await waiting(gated.id) is None

    host.send_signal(signal.SIGKILL)
    said = await until(lambda: waiting(gated.id))
    assert (said.state, said.message.split(": ")[-1]) == ("no host", f"retinue resume {gated.id}")

    host = await detach("resume")
    open_gates(home)
    assert_won_with_one_launch(await client.get_workflow_handle(gated.id).result())
    await until(lambda: not is_alive(host))
    assert await waiting(gated.id) is None


async def test_with_detach_a_refusal_is_printed_and_has_its_usual_status(home, cli):
    done = await cli("run", cli.write("graph.json", graph()), "--detach")

    assert (done.status, done.out) == (2, "")
    assert "OPENAI_API_KEY" in done.err


@pytest.mark.parametrize("harness", ["cli-base", "codex"])
async def test_resume_with_another_key_takes_over_a_run_that_waits_for_credit(
    home, gated, client, detach, harness
):
    usual = team(ANSWER)

    def script(request):
        is_first = is_lead(request) and not request.turn
        paid = is_first or "another" in request.headers["authorization"]
        return usual(request) if paid else Reply("Top up your account", status=402)

    gated.script = script
    first = await detach("run", gated.cli.write("graph.json", graph(harness)), "--id", gated.id)
    await until(lambda: waiting(gated.id, "waiting"))

    second = await detach("resume", gated.id, env={"OPENAI_API_KEY": "sk-another-dummy-key"})

    await until(lambda: not is_alive(first), timeout=25)  # less than the time to drain
    outcome = await client.get_workflow_handle(gated.id).result()
    assert [row["valid"] for row in outcome["ledger"]] == [True]
    assert outcome["result"]["spentTotal"]["tokens"] == gated.model.billed.model_dump()
    await until(lambda: not is_alive(second))
