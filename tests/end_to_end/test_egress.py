"""The egress policy in whole runs. Only the tests' own servers on loopback are asked for."""

from dataclasses import replace

import pytest

from retinue.sandboxes import EgressPolicy, LocalProvider, ProviderWrapper
from tests.end_to_end.projects import answers
from tests.host.bridge.raw_servers import Scripted, reply
from tests.runs import graph, run_scripted, team

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
async def listed():
    async with Scripted(reply(body=b"package")).on_loopback() as server:
        yield server


@pytest.fixture
async def unlisted():
    async with Scripted().on_loopback() as server:
        yield server


def fetch(server, path=""):
    request = f"urllib.request.urlopen('http://{server.address}/{path}')"
    return f'python3 -c "import urllib.request; print({request}.read().decode())"'


def policy(mode, *servers):
    return {"egressPolicy": {"mode": mode, "allowDomains": [each.address for each in servers]}}


@pytest.mark.parametrize(("mode", "harness"), [("strict", "codex"), ("open", "cli-base")])
async def test_setup_worker_and_check_reach_what_is_listed_and_refusals_are_in_the_ledger(
    mode, harness, listed
):
    async with (
        Scripted().on_loopback() as for_setup,
        Scripted().on_loopback() as for_worker,
        Scripted().on_loopback() as for_check,
    ):
        data = graph(
            harness,
            sandbox=policy(mode, listed),
            workspace={"setup": [f"{fetch(for_setup)}; {fetch(listed, 'setup')}"]},
            check={"command": f"{fetch(for_check)}; {fetch(listed, 'check')}"},
        )
        work = f"{fetch(for_worker)}; {fetch(listed, 'worker')}"
        outcome, model = await run_scripted(team(work), data)

    assert outcome.result.kind == "winner"
    paths = [seen.line.split()[1] for seen in listed.seen]
    assert paths == ["/setup", "/worker", "/setup", "/check"]
    warnings = outcome.ledger[0].warnings
    for warning, server in zip(warnings, (for_setup, for_worker, for_check), strict=True):
        assert f'add "{server.address}" to sandbox.egressPolicy.allowDomains' in warning
        assert server.seen == []
    assert answers(model)[0]["warnings"] == list(warnings)


async def test_a_setup_that_a_blocked_policy_fails_says_what_was_refused(unlisted):
    by_proxy = f"no_proxy= NO_PROXY= {fetch(unlisted)}"
    data = graph(sandbox=policy("blocked"), workspace={"setup": [by_proxy]})
    outcome, _ = await run_scripted(team("true"), data)

    (row,) = outcome.ledger
    assert (row.status, unlisted.seen) == ("down", [])
    assert f"{unlisted.address}: egress is blocked" in row.warnings[0]


OWN_LOOPBACK = """python3 - <<END
import urllib.request
for host in "localhost", "127.0.0.1":
    try:
        urllib.request.urlopen(f"http://{host}:1/")
    except OSError as error:
        assert isinstance(error.reason, ConnectionRefusedError), error
END"""


@pytest.mark.parametrize("mode", ["blocked", "open"])
async def test_a_closed_port_of_the_sandbox_refuses_connections_under_a_policy_too(mode):
    data = graph(sandbox=policy(mode), check={"command": OWN_LOOPBACK})
    outcome, _ = await run_scripted(team("true"), data)

    assert (outcome.result.kind, outcome.ledger[0].warnings) == ("winner", ())


# The sandbox has no network, so the look-up goes nowhere.
LOOK_UP = "python3 -c \"import socket; socket.getaddrinfo('packages.example.org', 443)\""


@pytest.mark.parametrize(
    ("command", "data"),
    [
        ("true", graph(workspace={"setup": [LOOK_UP]})),
        (LOOK_UP, graph()),
        (LOOK_UP, graph("codex")),
        ("true", graph(check={"command": LOOK_UP})),
    ],
    ids=["setup", "cli-base", "agent CLI", "check"],
)
async def test_with_no_policy_a_command_that_wants_the_network_gets_the_mend(command, data):
    outcome, _ = await run_scripted(team(command), data)

    (warning,) = outcome.ledger[0].warnings
    assert "set sandbox.egressPolicy" in warning


@pytest.mark.parametrize("closed", [None, EgressPolicy(mode="blocked")], ids=["none", "blocked"])
async def test_the_proxy_enforces_a_wrappers_policy_in_place_of_the_graphs(closed, listed, home):
    class Closed(ProviderWrapper):
        async def create(self, spec):
            return await super().create(replace(spec, egress=closed))

    backend = Closed(LocalProvider(home / "sandboxes/local"))
    data = graph(sandbox=policy("strict", listed))
    _, model = await run_scripted(team(fetch(listed)), data, backend=backend)

    assert "urllib.error" in answers(model)[0]["reply"]
    assert listed.seen == []
