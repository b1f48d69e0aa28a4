import asyncio
import socket
from email.utils import formatdate

import pytest

from retinue.core.errors import BadInput, Unavailable
from retinue.core.graph.models.sandbox import EgressPolicy, Resources
from retinue.sandboxes.protocol import Command, SandboxGone, SandboxSpec
from retinue.sandboxes.tangle import TangleProvider, api
from retinue.sandboxes.tangle.bodies import create_body
from tests.needs import until
from tests.sandboxes.clouds.fake_tangle import KEY, Box

SPEC = SandboxSpec(key="box")
BRIDGE = "https://bridge.example.org/retinue"


async def test_an_image_is_tried_once_in_a_sandbox_that_is_then_deleted(tangle):
    provider = tangle.provider()
    for _ in range(2):
        await provider.check(SandboxSpec(key="box", image="universal"))
    assert (tangle.count("POST", "/sandboxes"), tangle.boxes) == (1, {})


async def test_a_spec_becomes_a_create_request(tangle):
    spec = SandboxSpec(
        key="box",
        labels={"run": "demo"},
        lifetime_seconds=900,
        image="universal",
        env={"CI": "1"},
        resources=Resources(cpu_cores=2, memory_mb=4096, disk_gb=10),
        options={"runtime": "firecracker", "metadata": {"team": "search"}},
    )
    await tangle.provider().create(spec)
    assert tangle.box("box").body == {
        "name": "box",
        "cwd": "workspace",
        "agent": False,
        "environment": "universal",
        "env": {"CI": "1"},
        "resources": {"cpuCores": 2, "memoryMB": 4096, "diskGB": 10},
        "maxLifetimeSeconds": 900,
        "idleTimeoutSeconds": 900,
        "deleteAfterStoppedSeconds": 300,
        "egressPolicy": {"mode": "blocked"},
        "runtime": "firecracker",
        "metadata": {"team": "search", "retinueKey": "box", "retinueLabels": {"run": "demo"}},
        "idempotencyKey": "retinue-box",
    }


@pytest.mark.parametrize(
    ("change", "hosts"),
    [
        ({}, []),
        ({"egress": EgressPolicy(mode="blocked", allow_domains=("a.example.org",))}, []),
        ({"egress": EgressPolicy(mode="strict", allow_domains=("*.example.org",))}, ["*"]),
        ({"options": {"egressPolicy": {"mode": "strict", "allowDomains": ["b.example.org"]}}}, "b"),
    ],
)
def test_the_bridge_is_added_to_any_closed_policy(change, hosts):
    policy = create_body(SandboxSpec(key="box", bridge_url=BRIDGE, **change))["egressPolicy"]
    listed = [f"{host}.example.org" for host in (*hosts, "bridge")]
    assert policy == {"mode": "strict", "allowDomains": listed}


def test_too_many_hosts_are_refused_with_the_bridge_counted():
    egress = EgressPolicy(mode="strict", allow_domains=[f"h{n}.example.org" for n in range(100)])
    create_body(SandboxSpec(key="box", egress=egress))
    with pytest.raises(BadInput, match="at most 100 hosts"):
        create_body(SandboxSpec(key="box", egress=egress, bridge_url=BRIDGE))


async def test_an_unknown_option_is_named(tangle):
    with pytest.raises(BadInput, match=r"VALIDATION_ERROR.*'image'"):
        await tangle.provider().create(SandboxSpec(key="box", options={"image": "x"}))


async def test_resources_over_the_plan_are_refused_before_anything_is_made(tangle):
    with pytest.raises(BadInput, match=r"cpuCores is 16.0, and this Tangle account allows 8"):
        await tangle.provider().check(SandboxSpec(key="box", resources=Resources(cpu_cores=16)))


async def test_settings_come_from_the_environment(tangle, monkeypatch):
    monkeypatch.setenv("TANGLE_API_KEY", f"{KEY}\n")
    monkeypatch.setenv("TANGLE_BASE_URL", f"{tangle.url}/")
    provider = TangleProvider()
    await provider.check(SPEC)
    await provider.aclose()
    assert (tangle.requests[0], tangle.boxes) == ("GET /v1/shapes", {})


async def test_a_bad_address_is_named():
    with pytest.raises(BadInput, match="TANGLE_BASE_URL must be"):
        await TangleProvider(KEY, "127.0.0.1").check(SPEC)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        provider = TangleProvider(KEY, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(Unavailable, match=r"cannot reach Tangle.*TANGLE_BASE_URL"):
            await provider.check(SPEC)
    await provider.aclose()


@pytest.mark.parametrize(
    ("status", "body", "error", "said"),
    [
        (
            400,
            {"error": {"code": "INVALID_REQUEST", "message": "no good", "nextStep": "Mend it."}},
            BadInput,
            r"\(400 INVALID_REQUEST\): no good; Mend it\.",
        ),
        (429, {"error": "too many", "code": "QUOTA_EXCEEDED"}, Unavailable, "EXCEEDED.: too many"),
        (
            402,
            {"success": False, "error": {"code": "PAYMENT_REQUIRED", "message": "no credit"}},
            BadInput,
            "REQUIRED.: no credit; add credit",
        ),
        (
            403,
            {"error": "forbidden", "message": f"{KEY} is for the router"},
            BadInput,
            r"\(403\): \[redacted\] is for the router; check that TANGLE_API_KEY",
        ),
        (
            503,
            {"error": {"code": "FIRECRACKER_IMAGE_UNAVAILABLE", "requestId": "req-7"}},
            BadInput,
            r"IMAGE_UNAVAILABLE.*\[requestId req-7\]",
        ),
        (400, "<html>", BadInput, r"\(400\): Bad Request"),
        (200, "<html>", Unavailable, "no JSON object; check TANGLE_BASE_URL"),
    ],
)
async def test_each_shape_of_error_is_read(tangle, status, body, error, said):
    tangle.fail("POST", "/sandboxes", status, body)
    with pytest.raises(error, match=said):
        await tangle.provider().create(SPEC)
    assert tangle.count("POST", "/sandboxes") == 1


async def test_a_create_is_repeated_under_one_idempotency_key(tangle):
    tangle.fail("POST", "/sandboxes", 503, {"error": "full", "code": "CAPACITY_EXHAUSTED"})
    tangle.fail("POST", "/sandboxes", 504, after=True)
    await tangle.provider().create(SPEC)
    assert (tangle.count("POST", "/sandboxes"), len(tangle.boxes)) == (3, 1)


async def test_a_rate_limit_is_waited_out_for_as_long_as_it_says(tangle, monkeypatch):
    provider = tangle.provider()
    await provider.create(SPEC)
    pauses = []

    class Clock:
        @staticmethod
        async def sleep(seconds):
            pauses.append(seconds)

    monkeypatch.setattr(api, "asyncio", Clock)
    for wait in ("42", formatdate(0, usegmt=True), "soon"):
        tangle.fail("POST", "/spawn", 429, headers={"Retry-After": wait})
    await provider.write("box", "file", b"once", append=True)
    assert pauses == [42, 0, api.FIRST_PAUSE * 4]
    assert await provider.read("box", "file", limit=9) == b"once"

    tangle.fail("POST", "/spawn", 429, headers={"Retry-After": "3600"})
    with pytest.raises(Unavailable, match="429"):
        await provider.read("box", "file", limit=9)


async def test_a_call_that_may_have_taken_effect_is_not_repeated(tangle):
    provider = tangle.provider()
    await provider.create(SPEC)
    tangle.fail("POST", "/spawn", 502, after=True)
    with pytest.raises(Unavailable, match="502"):
        await provider.write("box", "file", b"once", append=True)
    assert await provider.read("box", "file", limit=9) == b"once"


async def test_ours_are_found_among_pages_of_others_and_remembered(tangle):
    tangle.boxes |= {f"other-{n}": Box(f"other-{n}", {"name": "other"}) for n in range(2100)}
    info = await tangle.provider().create(SPEC)
    provider = tangle.provider()
    assert await provider.list({}) == [info]
    await provider.write("box", "file", b"")
    pages = tangle.count("GET", "/v1/sandboxes")
    await provider.delete("box")
    assert tangle.count("GET", "/v1/sandboxes") == pages == 6
    assert len(tangle.boxes) == 2100


async def test_an_incomplete_listing_is_not_taken_for_absence(tangle):
    tangle.listing_complete = False
    for call in (tangle.provider().delete("box"), tangle.provider().list({})):
        with pytest.raises(Unavailable, match="only some"):
            await call


async def test_a_stopped_sandbox_is_listed_never_resumed_and_must_be_deleted(tangle):
    provider = tangle.provider()
    info = await provider.create(SPEC)
    await tangle.stop(tangle.box("box"))
    for call in (provider.start("box", "late", Command(argv=["true"])), provider.create(SPEC)):
        with pytest.raises(SandboxGone, match="stopped"):
            await call
    await provider.stop_agent("box")
    assert (await provider.list({}), tangle.resumed) == ([info], [])
    await provider.delete("box")
    assert tangle.boxes == {}


async def test_a_sandbox_that_fails_to_start_says_why(tangle, monkeypatch):
    monkeypatch.setattr(tangle, "boot", lambda *_, **__: asyncio.Future())
    creating = asyncio.create_task(tangle.provider().create(SPEC))
    await until(lambda: tangle.boxes)
    tangle.box("box").status, tangle.box("box").error = "failed", "the pull was denied"
    with pytest.raises(SandboxGone, match="failed: the pull was denied"):
        await creating


async def test_a_request_that_reached_nothing_is_sent_again(tangle):
    provider = tangle.provider()
    await provider.create(SPEC)
    restarting = {"error": {"code": "HOST_AGENT_RESTARTING"}}
    tangle.fail("POST", "/spawn", 503, restarting, times=api.ATTEMPTS + 2)
    await provider.write("box", "file", b"once", append=True)
    assert await provider.read("box", "file", limit=9) == b"once"

    tangle.fail("DELETE", tangle.box("box").id, 404, {"error": {"code": "NOT_MANAGED"}})
    await provider.delete("box")
    assert tangle.boxes == {}


async def test_a_startup_script_that_needs_an_agent_is_found_before_the_run(tangle):
    tangle.fail("POST", "/sandboxes", 400, {"error": "a startup script needs the agent"})
    with pytest.raises(BadInput, match="startup scripts, disable them"):
        await tangle.provider().check(SPEC)
