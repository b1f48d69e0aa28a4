"""`workspace.services`, with the real PostgreSQL and Redis."""

import socket

import pytest

from retinue.core.graph.errors import InvalidGraph
from retinue.core.graph.models.service import Service
from retinue.core.graph.rules import parse_graph
from retinue.repo.services import missing_service, stopped_service
from retinue.sandboxes.local.provider import LocalProvider
from retinue.sandboxes.protocol import SandboxSpec
from retinue.sandboxes.sandbox import Sandbox
from tests.end_to_end.projects import patch_text
from tests.repo.workspaces.repositories import repository
from tests.runs import graph, run_scripted, team

FIX = "echo 42 > answer"


@pytest.fixture
def repo(tmp_path):
    return repository(tmp_path / "repo", "echo 41 > answer; echo 'cp answer ~/served' > serve.sh")


def serving(repo, services, check, setup=(), **keys):
    workspace = {"repo": str(repo), "services": services, "setup": list(setup)}
    return graph(check={"command": check, "onBase": "skip"}, workspace=workspace, **keys)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


async def test_each_sandbox_has_its_own_servers_ready_before_setup(repo, home):
    postgres = {"name": "postgres", "user": "my app", "password": "p@ss/1", "database": 'a"b'}
    project = {
        "name": "api",
        "run": "rm -f ~/served; sh serve.sh",
        "ready": "sleep .2; cat ~/served",
    }
    setup = ["psql -c 'CREATE TABLE seen (n int)'", "redis-cli incr n"]
    work = f"psql -c 'INSERT INTO seen VALUES (1)' && redis-cli save && redis-cli incr n && {FIX}"
    check = (
        """psql "$DATABASE_URL" -Atc 'SELECT count(*), user FROM seen' | grep -x '0|my app' """
        '&& redis-cli -u "$REDIS_URL" get n | grep -x 1 && grep -x 42 ~/served'
    )
    data = serving(repo, [postgres, "redis", project], check, setup)
    outcome, _ = await run_scripted(team(work), data)

    assert outcome.result.kind == "winner", outcome.ledger
    assert (await patch_text(home, outcome.result.out.patch)).count("diff --git") == 1


@pytest.mark.usefixtures("home")
@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (
            {"run": "echo no such disk; exit 3"},
            "the service db exited 3; its output ends:\nno such",
        ),
        ({"run": "sleep 600", "timeoutMs": 300}, "db was not ready after 0.3 s: `false` still"),
    ],
)
async def test_a_service_that_fails_is_named_and_nothing_is_judged(repo, keys, words):
    data = serving(repo, [{"name": "db", "ready": "false"} | keys], "true")
    outcome, _ = await run_scripted(team(FIX), data)

    assert (outcome.result.reason, outcome.ledger[0].status) == ("setup-failed", "down")
    assert words in outcome.result.detail


@pytest.mark.slow
async def test_a_service_that_stops_later_is_told_from_the_projects_own_server(tmp_path):
    provider = LocalProvider(tmp_path / "sandboxes")
    sandbox = Sandbox(provider, await provider.create(SandboxSpec(key="services")))
    try:
        await sandbox.write("app.py", b"")
        own = Service(name="api", run="uvicorn app:main", ready="false")
        other = Service(name="db", run="memcached -p 1", ready="echo refused; test -e up")

        failure = await stopped_service(sandbox, [own, other])
        assert (failure.kind, failure.message) == ("setup", "the service db stopped answering")
        assert failure.output == "refused"
        await sandbox.write("up", b"")
        assert await stopped_service(sandbox, [own, other]) is None
    finally:
        await provider.delete("services")


@pytest.mark.usefixtures("home")
async def test_on_the_hosts_network_sandboxes_take_turns_and_use_no_other_server(repo):
    port = free_port()
    services = [{"name": "postgres", "port": port}]
    data = serving(repo, services, "psql -c 'CREATE TABLE mine ()'")
    work = f"psql -c 'CREATE TABLE mine ()' && {FIX}"
    outcome, _ = await run_scripted(team([work, work]), data, backend="process")
    assert [row.valid for row in outcome.ledger] == [True, True], outcome.ledger

    with socket.create_server(("127.0.0.1", port)):
        refused, _ = await run_scripted(team(work), data, backend="process")
    assert f"port {port} is in use" in refused.result.detail


@pytest.mark.parametrize(
    ("services", "words"),
    [
        (["postgress"], r'services\[0\] is "postgress", but only .*Did you mean "postgres"'),
        ([{"name": "redis", "user": "me"}], '"user", which redis does not use'),
        ([{"name": "x", "run": "x", "port": 8000}], '"port", which a service with `run` does not'),
        (["redis", {"name": "redis", "port": 6379}], r"services\[1\] has the port of an earlier"),
        ([{"name": "x", "command": "x"}], "command is not a known key"),
        ([{"name": "x", "run": "x", "env": {"PATH": "/x"}}], "workspace.install.path"),
    ],
)
def test_a_bad_service_is_refused(services, words):
    with pytest.raises(InvalidGraph, match=words):
        parse_graph(serving(".", services, "true"))


@pytest.mark.parametrize(
    ("output", "name"),
    [
        ("E   Error 111 connecting to localhost:6379. Connection refused.", "redis"),
        ('connection to server at "127.0.0.1", port 5432 failed: Connection refused', "postgres"),
        ("OSError: [Errno 111] Connect call failed ('127.0.0.1', 5432)", "postgres"),
        ("Error: connect ECONNREFUSED 127.0.0.1:27017", "MongoDB"),
        ("Error: connect ECONNREFUSED 127.0.0.1:8080", None),
        ("tests/test_a.py:5432: AssertionError", None),
    ],
)
def test_a_missing_service_is_named(output, name):
    message = missing_service(output)

    assert f"the {name} service is missing" in message if name else message is None
    both = [Service(name="redis"), Service(name="postgres")]
    assert bool(missing_service(output, both)) == (name == "MongoDB")
