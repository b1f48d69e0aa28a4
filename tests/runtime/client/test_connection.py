"""The connection: Temporal Cloud's settings, and the user's payload codec."""

import asyncio
import signal
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from retinue import BadInput, Host, Unavailable, open_run, run_graph
from retinue.host.heartbeats import set_heartbeat_details
from retinue.testing import Call, Reply, ScriptedModel
from tests.needs import until
from tests.runs import (
    ROOT,
    embedded_server,
    graph,
    history_of,
    is_lead,
    leftovers,
    spawn,
    team,
    unique,
)
from tests.runtime.client.codec import SEALED, Sealing
from tests.runtime.hosts import ANSWER, program, worker

KEY = "tmprl-key-for-tests"
CANARY = "canary"


def self_signed(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=temporal.example.org")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1)
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("temporal.example.org")]), False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "cert.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    return str(folder / "cert.pem"), str(folder / "key.pem")


@pytest.fixture(scope="module")
async def shared_server(tmp_path_factory):
    """A server for this file alone: its encrypted histories would stop other tests' `gc`."""
    async with embedded_server(tmp_path_factory.mktemp("server")) as state:
        yield state


@pytest.fixture
async def front(home, shared_server, tmp_path, monkeypatch):
    """Puts TLS and authentication before the server, and gives the certificate and its key."""
    cert, key = self_signed(tmp_path)
    process = await asyncio.create_subprocess_exec(
        await program("nodejs", "22", "node"),
        *(Path(__file__).with_name("tls_front.mjs"), cert, key, KEY, shared_server.address),
        stdout=asyncio.subprocess.PIPE,
    )
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{int(await process.stdout.readline())}")
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH", cert)
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_NAME", "temporal.example.org")
    yield cert, key
    process.kill()
    await process.wait()


@pytest.mark.parametrize("credential", ["api key", "certificate"])
async def test_a_run_goes_through_tls_with_either_credential(credential, front, monkeypatch):
    if credential == "api key":
        monkeypatch.setenv("TEMPORAL_API_KEY", KEY)
    else:
        monkeypatch.setenv("TEMPORAL_TLS_CLIENT_CERT_PATH", front[0])
        monkeypatch.setenv("TEMPORAL_TLS_CLIENT_KEY_PATH", front[1])
    async with ScriptedModel(team(ANSWER)) as model:
        outcome = await run_graph(graph(), providers={"openai": model.endpoint})

    assert outcome.result.kind == "winner"


async def test_a_wrong_key_or_an_unknown_certificate_is_reported(front, monkeypatch):
    monkeypatch.setenv("TEMPORAL_API_KEY", "a-key-that-was-revoked")
    with pytest.raises(Unavailable, match=r"refused: Bearer \[redacted\].*credentials"):
        await Host().__aenter__()
    monkeypatch.setenv("TEMPORAL_API_KEY", KEY)
    monkeypatch.delenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH")
    with pytest.raises(Unavailable, match="UnknownIssuer"):
        await Host().__aenter__()


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ({"TEMPORAL_NAMESPACE": "nowhere"}, 'no namespace "nowhere"'),
        ({"TEMPORAL_ADDRESS": None, "TEMPORAL_API_KEY": KEY}, "Set TEMPORAL_ADDRESS"),
        ({"TEMPORAL_ADDRESS": None, "TEMPORAL_NAMESPACE": "prod"}, "Set TEMPORAL_ADDRESS"),
        ({"TEMPORAL_TLS_CLIENT_CERT_PATH": "/nowhere.pem"}, "nowhere.pem"),
        ({"RETINUE_CODEC": "nowhere:Codec"}, "cannot be loaded"),
        ({"RETINUE_CODEC": "builtins:dict"}, "MODULE:NAME of a PayloadCodec"),
    ],
)
async def test_bad_connection_settings_are_named(variables, named, home, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name)
    with pytest.raises(BadInput, match=named):
        await Host().__aenter__()


async def stored(client, workflow_id):
    """All that the server tells a client without the codec."""
    described = await client.get_workflow_handle(workflow_id).describe()
    parts = [described.raw_description, *await history_of(client, workflow_id)]
    return b"".join(part.SerializeToString() for part in parts)


@pytest.mark.parametrize("codec", [Sealing(), None], ids=["sealed", "plain"])
async def test_a_codec_leaves_no_task_reply_error_or_heartbeat_readable(codec, home, client):
    run_id, go = unique(), asyncio.Event()
    secrets = [f"{CANARY}-{what}" for what in ("job", "task", "beat", "tool", "setup", "reply")]

    async def look() -> str:
        """Look."""
        set_heartbeat_details(f"{CANARY}-beat")
        await go.wait()
        raise ValueError(f"{CANARY}-tool")

    def script(request):
        if not is_lead(request):
            return f"{CANARY}-reply"
        turns = [Call("look", {}), spawn(f"{CANARY}-task")]
        return Reply(calls=[turns[request.turn]]) if request.turn < 2 else "Finished."

    async def beating():
        pending = (await client.get_workflow_handle(run_id).describe()).raw_description
        return any(each.heartbeat_details.payloads for each in pending.pending_activities)

    job = {"describe": f"{CANARY}-job", "check": {"contains": "ANSWER=42"}}
    failing = {"setup": [f"echo {CANARY}-$(echo setup); false"]}
    async with (
        ScriptedModel(script) as model,
        Host(tools=[look], codec=codec, providers={"openai": model.endpoint}) as host,
    ):
        run = await host.start(graph(lead_tools=["look"], deliverable=job), run_id=run_id)
        await until(beating)
        seen = await stored(client, run_id)
        go.set()
        await run.outcome()
        down = await host.run(graph(lead_tools=["look"], workspace=failing))

    assert f"{CANARY}-setup" in down.ledger[0].reason
    for each in (run_id, down.run_id):
        seen += await stored(client, each) + await stored(client, f"{each}:s0")
    assert [each for each in secrets if each.encode() in seen] == ([] if codec else secrets)
    assert (CANARY.encode() in seen, b"spent" in seen) == (not codec, not codec)


async def test_a_restarted_host_reads_sealed_history_and_finds_its_sandbox(
    cli, home, client, monkeypatch
):
    monkeypatch.setenv("RETINUE_CODEC", "tests.runtime.client.codec:Sealing")
    queue, run_id = unique("queue"), unique()
    command = f"touch began; until [ -e go ]; do sleep 0.05; done; {ANSWER} # {CANARY}"
    env = {"RETINUE_TASK_QUEUE": queue, "PYTHONPATH": str(ROOT)}
    async with ScriptedModel(team(command)) as model:
        first = await worker(cli, model, queue, **env)
        # A client without the codec may start a run, and only its own input stays readable.
        await client.start_workflow(
            "GraphRun", graph(), id=run_id, task_queue=queue, task_timeout=timedelta(seconds=3)
        )
        began = await until(lambda: next(home.glob("sandboxes/**/began"), None))
        first.signal(signal.SIGTERM)
        assert (await first.done()).status == 0
        assert leftovers(home)
        began.with_name("go").touch()
        await worker(cli, model, queue, **env)
        outcome = await (await open_run(run_id)).outcome()

    assert outcome.result.out.content.strip() == "ANSWER=42"
    assert [request.turn for request in model.requests] == [0, 0, 1, 1]
    assert CANARY in model.requests[2].task
    seen = await stored(client, run_id) + await stored(client, f"{run_id}:s0")
    assert (SEALED in seen, CANARY.encode() in seen) == (True, False)
