import asyncio
import json
import uuid
from contextlib import aclosing, asynccontextmanager

import httpx
import pytest

from retinue import run_graph
from retinue.core.errors import BadInput, Unavailable
from retinue.host.bridge.relay import start_relay
from retinue.sandboxes import CloudflareProvider, Command, EgressPolicy, SandboxGone, SandboxSpec
from retinue.sandboxes.registry import provider_named
from retinue.sandboxes.sandbox import Sandbox
from retinue.serving import listen
from retinue.testing import ScriptedModel
from retinue.testing.conformance import CASES, check_provider
from tests.runs import ANSWER, graph, run_scripted, team
from tests.runtime.hosts import free_port
from tests.sandboxes.clouds.fake_cloudflare import DEPLOY, KEY, FakeCloudflare
from tests.sandboxes.clouds.test_conformance import WAITING

POST = """
import sys, urllib.error, urllib.request
for url in sys.argv[1:]:
    try:
        print(urllib.request.urlopen(url, b"sent").read().decode())
    except urllib.error.HTTPError as error:
        print(error.code)
"""


@pytest.fixture(scope="module")
async def cloud():
    async with FakeCloudflare() as fake:
        yield fake


def spec_of(**fields):
    return SandboxSpec(key=uuid.uuid4().hex, **fields)


def strict(*hosts):
    return EgressPolicy(mode="strict", allow_domains=hosts)


@asynccontextmanager
async def created(cloud, spec):
    """The sandbox, and the id of its container."""
    provider, before = cloud.provider(), set(cloud.boxes)
    try:
        sandbox = Sandbox(provider, await provider.create(spec))
        (box,) = cloud.boxes.keys() - before
        yield sandbox, box
    finally:
        await provider.delete(spec.key)


async def test_the_provider_conforms(cloud):
    provider, url = cloud.provider(), "http://page.example.net/"
    waiting, others = await asyncio.gather(
        *(
            check_provider(provider, cases=cases, factory=cloud.factory, url=url)
            for cases in (WAITING, [name for name in CASES if name not in WAITING])
        )
    )

    assert (await provider.list({}), cloud.boxes, waiting) == ([], {}, {})
    assert all("snapshot" in name or "programs" in name for name in others), others


async def test_a_whole_run_wins_and_leaves_nothing(cloud, home, monkeypatch):
    for name, value in cloud.env.items():
        monkeypatch.setenv(name, value)
    outcome, _ = await run_scripted(team(ANSWER), graph(), backend="cloudflare")

    assert (outcome.result.kind, cloud.boxes) == ("winner", {})


@pytest.mark.parametrize(
    ("bridge", "message"),
    [
        ("", "must reach this host.*Set RETINUE_BRIDGE_URL"),
        ("https://bridge.example.org:8443", "RETINUE_BRIDGE_URL names port 8443"),
    ],
)
async def test_a_missing_or_unusable_bridge_address_is_named_before_any_model_call(
    bridge, message, cloud, home, monkeypatch
):
    monkeypatch.setenv("RETINUE_BRIDGE_URL", bridge)
    monkeypatch.setenv("RETINUE_BRIDGE_LISTEN", str(free_port()))
    async with ScriptedModel(team(ANSWER)) as model:
        providers = {"openai": model.endpoint}
        with pytest.raises(BadInput, match=message):
            await run_graph(graph("opencode"), providers=providers, backend=cloud.provider())

    assert (model.requests, cloud.boxes) == ([], {})


async def test_a_lost_container_is_reported_and_never_started_again(cloud):
    spec = spec_of(labels={"test": "lost"})
    async with created(cloud, spec) as (sandbox, box):
        await sandbox.start("busy", Command(argv=["sleep", "600"]))
        attached = asyncio.create_task(sandbox.provider.attach(spec.key, "busy", wait=60))
        await cloud.lose(box)
        for call in (attached, sandbox.write("file", b""), sandbox.provider.create(spec)):
            with pytest.raises(SandboxGone, match="lost its container"):
                await call

        assert cloud.count("POST", f"{box}/start") == 1
        assert await sandbox.provider.list(spec.labels) == [sandbox.info]
    assert await sandbox.provider.list(spec.labels) == []


async def test_a_container_that_never_started_is_tried_again(cloud):
    spec = spec_of()
    cloud.fail("POST", "/start", 503, "no room")
    with pytest.raises(Unavailable, match="could not create sandbox"):
        await cloud.provider().create(spec)

    async with created(cloud, spec) as (sandbox, _):
        await sandbox.write("file", b"")


async def test_alarms_come_before_the_inactivity_timeout_also_after_a_restart(cloud):
    async with (
        created(cloud, spec_of(lifetime_seconds=86400)) as (sandbox, box),
        httpx.AsyncClient(proxy=cloud.proxy_of(box)) as client,
    ):
        await sandbox.write("file", b"kept")
        first = (await client.get("http://object/")).json()
        assert (await client.get("http://object/restart")).is_error
        later = (await client.get("http://object/alarm")).json()

        assert 0 < first["alarm"] < first["timeout"]
        assert 0 < later["alarm"] < later["timeout"]
        assert await sandbox.read("file", limit=9) == b"kept"


async def test_a_blocked_sandbox_reaches_the_bridge_and_nothing_else(cloud):
    bridge = "http://bridge.example.org/team"
    async with created(cloud, spec_of(bridge_url=bridge)) as (sandbox, _):
        relay = await start_relay(sandbox, bridge_url=bridge)
        urls = (f"{relay.url}/worker/mcp", "http://example.org/", "http://bridge.example.org:81/")
        ran = await sandbox.run(Command(argv=["python3", "-c", POST, *urls]))
        trusted = await sandbox.run(Command(argv=["printenv", "SSL_CERT_FILE"]))

    reached = "bridge.example.org/team/worker/mcp sent"
    assert ran.stdout.decode().splitlines() == [reached, "403", "504"], ran.stderr
    assert trusted.stdout == b"/etc/cloudflare/certs/cloudflare-containers-ca.crt\n"


async def test_a_strict_policy_matches_whole_names_and_follows_no_redirect(cloud):
    spec = spec_of(egress=strict("One.example.org", "*.two.example.org", "**.three.example.org"))
    allowed = ("one", "two", "a.two", "a.b.three")
    refused = ("a.one", "anone", "atwo", "three", "one.example.org.a")
    async with (
        created(cloud, spec) as (_, box),
        httpx.AsyncClient(proxy=cloud.proxy_of(box)) as client,
    ):
        found = {
            name: (await client.get(f"http://{name}.example.org/")).status_code
            for name in allowed + refused
        }
        moved = await client.get("http://one.example.org/moved")

    assert found == dict.fromkeys(allowed, 200) | dict.fromkeys(refused, 403)
    assert moved.is_redirect


async def statuses(url, headers):
    routes = (("GET", ""), ("PUT", "/a"), ("POST", "/a/exec"), ("DELETE", "/a"), ("GET", "/a/b"))
    async with httpx.AsyncClient(headers=headers) as client:
        return {
            (await client.request(method, f"{url}/v1/sandboxes{path}")).status_code
            for method, path in routes
        }


@pytest.mark.slow
@pytest.mark.parametrize("secret", [None, " "])
async def test_a_worker_with_no_key_refuses_every_request(secret):
    async with FakeCloudflare(secret) as fake:
        for headers in ({}, {"Authorization": "Bearer"}, {"Authorization": "Bearer undefined"}):
            assert await statuses(fake.worker_url, headers) == {403}
        with pytest.raises(BadInput, match="wrangler secret put CLOUDFLARE_SANDBOX_API_KEY"):
            await fake.provider().check(spec_of())


async def test_a_wrong_key_address_or_image_is_named_by_the_check(cloud):
    assert await statuses(cloud.worker_url, {}) == {401}
    with listen() as closed:
        nobody = f"http://127.0.0.1:{closed.getsockname()[1]}"
    for key, url, image, kind, message in (
        ("a-wrong-key", cloud.worker_url, None, BadInput, "set CLOUDFLARE_SANDBOX_API_KEY to"),
        (KEY, f"{cloud.worker_url}/v1", None, BadInput, "route; check CLOUDFLARE_SANDBOX_URL"),
        (KEY, cloud.url, None, BadInput, "not from Retinue's Worker; check CLOUDFLARE_SANDBOX_URL"),
        (KEY, nobody, None, Unavailable, "no answer from .* check CLOUDFLARE_SANDBOX_URL"),
        (f"{KEY}\n", f"{cloud.worker_url}/\n", "big", BadInput, 'no image "big".*one of: default'),
    ):
        async with aclosing(CloudflareProvider(key, base_url=url)) as provider:
            with pytest.raises(kind, match=message):
                await provider.check(spec_of(image=image))


@pytest.mark.parametrize(
    ("url", "fields", "message"),
    [
        ("", {}, "CLOUDFLARE_SANDBOX_URL is not set; deploy the Worker"),
        ("worker.example.org", {}, "CLOUDFLARE_SANDBOX_URL must be an http"),
        ("http://127.0.0.1:1", {}, "CLOUDFLARE_SANDBOX_API_KEY is not set"),
        ("", {"egress": strict("192.0.2.0/24")}, "only by name"),
        ("", {"egress": strict("example.org:22")}, "names a port"),
        ("", {"bridge_url": "https://192.0.2.1"}, "only by name"),
        ("", {"bridge_url": "https://example.org:8443"}, "names port 8443"),
        ("", {"bridge_url": "https://192.0.2.1:1", "egress": EgressPolicy(mode="open")}, "not set"),
        ("", {"options": {"size": 1}}, "has no options"),
    ],
)
async def test_bad_settings_are_refused_before_any_request(
    url, fields, message, monkeypatch, tmp_path
):
    monkeypatch.setenv("CLOUDFLARE_SANDBOX_URL", url)
    monkeypatch.delenv("CLOUDFLARE_SANDBOX_API_KEY", raising=False)
    with pytest.raises(BadInput, match=message):
        await provider_named("cloudflare", root=tmp_path).check(spec_of(**fields))


def test_the_default_image_has_its_dockerfile():
    (container,) = json.loads((DEPLOY / "wrangler.json").read_text())["containers"]
    assert (DEPLOY / container["images"]["default"]["dockerfile"]).is_file()
