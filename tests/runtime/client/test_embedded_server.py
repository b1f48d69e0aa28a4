"""The embedded server: who can reach it, what happens where it cannot be hidden, and upgrades."""

import asyncio
import os
import pwd
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import httpx
import psutil
import pytest
from temporalio.client import Client, Interceptor, OutboundInterceptor, WorkflowFailureError

from retinue import Host
from retinue.cli.doctor_checks import CheckFailed, _temporal
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings, load_settings
from retinue.runtime.client import embedded_server as embedded
from retinue.runtime.client import server_forwarder
from retinue.runtime.client.connection import connect
from retinue.runtime.client.retention import FOREVER
from retinue.testing import ScriptedModel
from tests.needs import missing, until
from tests.runs import ANSWER, ROOT, embedded_server, graph, history_of, team
from tests.runtime.hosts import execute

# Neither is in /etc/passwd, as in many containers.
OWNER = max(user.pw_uid for user in pwd.getpwall() if user.pw_uid < 60_000) + 4321
OTHER = OWNER + 1
PYTHON = shutil.which("python3", path=os.defpath)  # one that every user can run
# It sends a request and prints the answer's status, or nothing if it is turned away.
HTTP_GET = """
import socket, sys
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as link:
    try:
        link.sendall(b"GET /api/v1/namespaces HTTP/1.1\\r\\nHost: localhost\\r\\n\\r\\n")
        print(link.recv(12).decode()[9:], end="")
    except ConnectionError:
        pass
"""
NO_NAMESPACES = 'echo 0 > /proc/sys/user/max_net_namespaces && exec "$@"'


def ports_on_this_network(pid):
    return {it.laddr.port for it in psutil.Process(pid).net_connections() if it.status == "LISTEN"}


def ui_is_connected(state):
    """The UI starts before the server, and tries again after a second."""
    return until(partial(lists_namespaces, state.ui_port))


@pytest.mark.slow
@pytest.mark.parametrize("owner", [OWNER, 0], ids=["user", "root"])
async def test_only_the_owner_reaches_the_server(owner, monkeypatch):
    if os.geteuid() != 0:
        missing("only root can become another user")
    program = await embedded._program()
    with tempfile.TemporaryDirectory() as name:
        # Those users cannot read root's files. The home is readable, to show that it need not hide.
        home = Path(name)
        (home / "server").mkdir()
        for folder in (home, home / "server"):
            os.chown(folder, owner, owner)
            folder.chmod(0o755)
        temporal, forwarder = (shutil.copy(it, home) for it in (program, server_forwarder.__file__))
        monkeypatch.setattr(embedded, "_program", partial(asyncio.sleep, 0, Path(temporal)))
        monkeypatch.setattr(embedded, "_forwarder", lambda: [PYTHON, "-IS", forwarder])
        popen = partial(subprocess.Popen, user=owner, group=owner, extra_groups=[])
        monkeypatch.setattr(subprocess, "Popen", popen)

        def run_as(user, *command):
            env = {"HOME": name, "USER": "someone"}
            return execute(*command, user=user, group=user, cwd="/", env=env)

        async with embedded_server(home) as state:
            count = (temporal, "workflow", "count", "--address", state.address)
            get_ui = (PYTHON, "-c", HTTP_GET, str(state.ui_port))

            assert await run_as(owner, *count) == (0, "Total: 0\n")
            await ui_is_connected(state)
            assert await run_as(owner, *get_ui) == (0, "200")
            status, said = await run_as(OTHER, *count)
            assert (status, "failed reaching server" in said) == (1, True)
            assert await run_as(OTHER, *get_ui) == (0, "")
            assert (await run_as(OTHER, "test", "-w", home / "server/socket"))[0] == 1
            assert (await run_as(OTHER, "test", "-r", home / "server/temporal.db"))[0] == 1
            server = psutil.Process(state.pid)
            assert server.uids().real == owner
            assert ports_on_this_network(server.pid) == set()
            assert ports_on_this_network(server.ppid()) == {state.port, state.ui_port}


def test_a_connection_that_was_closed_has_no_owner():
    """The kernel reports it as root's, and what was sent on it can still be read."""
    owners = server_forwarder.SocketOwners()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()) as client:
            ends = client.getsockname(), listener.getsockname()
            assert owners.user_at(*ends) == os.geteuid()
        assert owners.user_at(*ends) is None


async def test_the_ui_answers_only_its_own_pages(shared_server):
    await ui_is_connected(shared_server)
    port = shared_server.ui_port
    count = "/api/v1/namespaces/default/workflow-count"
    async with httpx.AsyncClient(base_url=shared_server.ui_url, trust_env=False) as http:

        async def status(**headers):
            return (await http.get(count, headers=headers)).status_code

        assert "<html" in (await http.get("/")).text
        assert await status() == await status(host="localhost:9000") == 200  # as through `ssh -L`
        assert await status(host=f"example.org:{port}") == 403
        assert await status(host=f"localhost.example.org:{port}") == 403
        assert await status(origin="http://example.org") == 403
        assert await status(origin=f"http://127.0.0.1:{port + 1}") == 403
        started = await http.post(
            "/api/v1/namespaces/default/workflows/from-the-ui",
            json={"workflowType": {"name": "Other"}, "taskQueue": {"name": "nobody"}},
            headers={"origin": shared_server.ui_url, "x-csrf-token": http.cookies["_csrf"]},
        )
        assert started.status_code == 200, started.text


@pytest.mark.slow
async def test_a_client_finds_the_server_again_when_it_has_lost_its_ports(tmp_path):
    """The home's path is too long for a socket's address."""
    home = Home(Settings.model_construct(home=tmp_path / ("long" * 30)))
    async with embedded_server(home.path) as first:
        temporal = await connect(home)
        psutil.Process(first.pid).parent().kill()
        await until(lambda: not temporal.server.running())
        await temporal.server.stop()  # or it would wait for its ports
        with socket.create_server(("127.0.0.1", first.port)) as taken:
            second = await temporal.server.start()

            assert (second.port != first.port, second.ui_port) == (True, first.ui_port)
            assert (await temporal.client.count_workflows()).count == 0
            taken.setblocking(False)
            with pytest.raises(BlockingIOError):
                taken.accept()


async def test_where_it_cannot_be_hidden_a_host_serves_only_runs_with_proof(own_home, monkeypatch):
    limited = ["unshare", "--map-root-user", "sh", "-c", NO_NAMESPACES, "sh"]
    if (await execute(*limited, "true"))[0]:
        missing("this machine does not allow user namespaces")
    assert await embedded.why_not_hidden() == ""
    monkeypatch.setattr(embedded, "_forwarder", partial(list, [*limited, *embedded._forwarder()]))
    monkeypatch.setenv("RETINUE_BACKEND", "process")
    monkeypatch.setenv("RETINUE_HISTORY_EVENTS", "20")
    home = Home(load_settings())
    with pytest.raises(CheckFailed, match="not running, and the embedded server cannot be hidden"):
        await _temporal(home)

    async with (
        ScriptedModel(team(ANSWER)) as model,
        Host(task_queue="retinue", providers={"openai": model.endpoint}) as host,
    ):
        assert (await host.run(graph(), run_id="own")).result.kind == "winner"
        calls, state = len(model.requests), embedded.EmbeddedServer(home).running()
        plain = await Client.connect(state.address)
        assert (await plain.count_workflows("ExecutionStatus = 'ContinuedAsNew'")).count
        last = (await history_of(plain, "own"))[0].workflow_execution_started_event_attributes
        first = plain.get_workflow_handle("own", run_id=last.first_execution_run_id)
        proof = (await first.fetch_history()).events[0].workflow_execution_started_event_attributes
        assert proof.header.fields

        with pytest.raises(WorkflowFailureError) as refused:
            await plain.execute_workflow("GraphRun", graph(), id="other", task_queue="retinue")
        assert "carries no proof of the host's secret" in str(refused.value.cause)
        copying = await Client.connect(state.address, interceptors=[WithHeader(proof.header)])
        changed = graph(check={"contains": "anything"})
        with pytest.raises(WorkflowFailureError) as refused:
            await copying.execute_workflow("GraphRun", changed, id="own", task_queue="retinue")
        assert "carries no proof" in str(refused.value.cause)
        assert len(model.requests) == calls

    with pytest.raises(CheckFailed, match=r"network namespace.*read every run's task"):
        await _temporal(home)
    # No port serves a web page's request, except the UI's own, which browsers refuse to use.
    await ui_is_connected(state)
    ports = ports_on_this_network(state.pid)
    served = {port for port in ports if await lists_namespaces(port)}
    assert len(ports) > 2
    assert served
    assert served <= set(server_forwarder._BLOCKED_IN_BROWSERS)


async def lists_namespaces(port):
    async with httpx.AsyncClient(trust_env=False) as http:
        try:
            return (await http.get(f"http://127.0.0.1:{port}/api/v1/namespaces")).is_success
        except httpx.TransportError:
            return False


class WithHeader(Interceptor):
    def __init__(self, header):
        self.fields = dict(header.fields)

    def intercept_client(self, next):
        fields = self.fields

        class Adding(OutboundInterceptor):
            async def start_workflow(self, input):
                input.headers = fields
                return await super().start_workflow(input)

        return Adding(next)


def deletions_within(days, home):
    """The timers of the workflow `ended` that are due between tomorrow and that many days."""
    soon, late = (str(datetime.now(UTC) + timedelta(days=each)) for each in (0.9, days))
    query = "SELECT data FROM timer_tasks WHERE visibility_timestamp BETWEEN ? AND ?"
    with closing(sqlite3.connect(home.path / "server/temporal.db")) as database:
        return [data for (data,) in database.execute(query, (soon, late)) if b"ended" in data]


async def test_the_last_releases_server_is_replaced_and_its_results_are_kept(cli, tmp_path):
    if (await execute("git", "archive", "-o", tmp_path / "old.tar", "5b31fde", cwd=ROOT))[0]:
        missing("this checkout lacks commit 5b31fde; run `git fetch --unshallow`")
    await execute("tar", "xf", "old.tar", cwd=tmp_path)
    started = await cli("server", "start", "--json", program=("-m", "retinue"))  # from `tmp_path`
    old, home = started.json, Home(load_settings())
    assert len(ports_on_this_network(old["pid"])) > 2
    plain = await Client.connect(old["address"])
    begin = partial(plain.start_workflow, "Other", task_queue="nobody")
    await (ended := await begin(id="ended")).terminate()
    waiting = await begin(id="open", run_timeout=timedelta(seconds=3))
    await until(lambda: deletions_within(91, home))

    temporal = await connect(home)

    new = temporal.server.running()
    assert (new.address, new.ui_url) == (old["address"], old["ui"])
    assert ports_on_this_network(new.pid) == set()
    assert (temporal.retention, temporal.expiry_note) == (FOREVER, None)
    assert (await ended.describe()).close_time  # the old client has reconnected
    assert not deletions_within(91, home)
    with pytest.raises(WorkflowFailureError) as failed:
        await waiting.result()
    assert "timed out" in str(failed.value.cause)  # other timers are left
    assert (await _temporal(home)).endswith("for this user only")
