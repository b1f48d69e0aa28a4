import sys

import pytest

from retinue.core.errors import BadInput, Unavailable
from retinue.core.graph.models.sandbox import EgressPolicy, Resources
from retinue.sandboxes.daytona import DaytonaProvider, sdk
from retinue.sandboxes.daytona.options import create_options
from retinue.sandboxes.protocol import SandboxGone, SandboxLimitReached, SandboxSpec
from tests.sandboxes.clouds.fake_daytona import KEY

SPEC = SandboxSpec(key="box")
BRIDGE = "https://bridge.example.org"


def strict(*hosts):
    return EgressPolicy(mode="strict", allow_domains=hosts)


@pytest.fixture
def no_sdk(monkeypatch):
    """With no SDK to load, a guard that failed could still send nothing anywhere."""
    monkeypatch.setitem(sys.modules, "daytona", None)


@pytest.mark.usefixtures("no_sdk")
async def test_the_old_address_variable_alone_is_refused(monkeypatch):
    monkeypatch.setenv("DAYTONA_API_URL", "http://127.0.0.1:1")
    provider = DaytonaProvider(KEY)
    for call in (provider.check(SPEC), provider.create(SPEC), provider.delete("box")):
        with pytest.raises(BadInput, match="would talk to Daytona's own cloud; set DAYTONA_V2"):
            await call


@pytest.mark.usefixtures("no_sdk")
async def test_an_address_that_is_unset_later_is_refused(monkeypatch):
    monkeypatch.setenv("DAYTONA_V2_API_URL", "http://127.0.0.1:1")
    provider = DaytonaProvider(KEY)
    monkeypatch.delenv("DAYTONA_V2_API_URL")
    with pytest.raises(BadInput, match="DAYTONA_V2_API_URL has changed"):
        await provider.list({})


@pytest.mark.usefixtures("no_sdk")
async def test_a_missing_extra_is_named_with_its_mend(daytona):
    with pytest.raises(BadInput, match=r'pip install "\.\[daytona\]"'):
        await daytona.provider().check(SPEC)


async def test_the_key_comes_from_the_environment(daytona, monkeypatch):
    monkeypatch.setenv("DAYTONA_API_KEY", KEY)
    assert sdk.endpoint() == daytona.url
    await daytona.provider(None).check(SPEC)
    assert daytona.requests == ["GET /sandboxes/search"]


async def test_a_missing_image_is_refused_before_anything_is_made(daytona):
    await daytona.provider().check(SandboxSpec(key="box", image="debian"))
    with pytest.raises(BadInput, match=r"the image absent.*set sandbox\.image"):
        await daytona.provider().check(SandboxSpec(key="box", image="absent"))
    assert daytona.boxes == {}


async def test_a_spec_becomes_a_create_request(daytona):
    spec = SandboxSpec(
        key="box",
        labels={"run": "demo"},
        lifetime_seconds=900,
        image="debian",
        env={"CI": "1"},
        resources=Resources(cpu_cores=1.2, memory_mb=4096, disk_gb=10),
        egress=strict("*.A.example.org", "**.b.example.org", "192.0.2.7"),
        bridge_url=BRIDGE,
        options={"spot": True},
    )
    await daytona.provider().create(spec)
    hosts = ["a.example.org", "*.a.example.org", "*.b.example.org", "bridge.example.org"]
    wanted = {
        "name": "box",
        "image": "debian",
        "env": {"CI": "1"},
        "labels": {"run": "demo", "retinue": "sandbox", "name": "box"},
        "cpu": 0.6,
        "cores_max": 1,
        "memory_mib": 4096,
        "memory_max_mib": 4096,
        "disk_mib": 10240,
        "disk_max_mib": 10240,
        "spot": True,
        "lifecycle_policy": {
            "timeout_seconds": 900,
            "on_timeout": "delete",
            "idle_expiry_seconds": -1,
        },
        "network_policy": {
            "block_all": True,
            "allow_domains": hosts,
            "allow_cidrs": ["192.0.2.7/32"],
        },
    }
    assert {name: daytona.box("box").body.get(name) for name in wanted} == wanted


def test_the_bridge_is_added_to_a_policy_from_the_options():
    options = {"network_policy": {"allow_domains": ["example.org"]}}
    policy = create_options(SandboxSpec(key="box", bridge_url=BRIDGE, options=options))
    assert policy["network_policy"]["allow_domains"] == ["example.org", "bridge.example.org"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"options": {"spott": True}}, "no create option spott; use one of .*spot"),
        ({"labels": {"name": "x"}}, '"name" is reserved'),
        ({"egress": strict("intranet")}, "two parts or more"),
        ({"egress": strict("2001:db8::1")}, "IPv6"),
        ({"bridge_url": "https://192.0.2.7"}, "only by name"),
    ],
)
async def test_what_daytona_cannot_do_is_refused(daytona, change, said):
    with pytest.raises(BadInput, match=said):
        await daytona.provider().check(SandboxSpec(key="box", **change))


async def test_output_whose_head_was_evicted_is_an_error_and_not_a_shorter_file(daytona):
    provider = daytona.provider()
    await provider.create(SPEC)
    await provider.write("box", "file", bytes(3000))
    daytona.log_limit = 1002
    with pytest.raises(Unavailable, match=r"reading .*file failed"):
        await provider.read("box", "file", limit=3000)


async def test_the_maker_of_a_sandbox_does_not_depend_on_search(daytona):
    daytona.lag = 600
    provider = daytona.provider()
    info = await provider.create(SPEC)
    assert await daytona.provider().create(SPEC) == info
    assert await provider.list({}) == [info]
    await provider.delete("box")
    assert (len(daytona.boxes), daytona.live) == (1, [])


async def test_another_process_waits_for_search_to_catch_up(daytona):
    await daytona.provider().create(SPEC)
    nothing = {"sandboxes": [], "total": 0, "total_relation": "eq"}
    daytona.fail("GET", "/search", 200, nothing)
    await daytona.provider(search_lag=5).delete("box")
    assert daytona.live == []


async def test_a_failed_search_is_not_taken_for_absence(daytona):
    daytona.fail("GET", "/search", 503, {"code": "SEARCH_UNAVAILABLE", "message": f"no {KEY}"})
    with pytest.raises(Unavailable, match=r"SEARCH_UNAVAILABLE\): no \[redacted\]"):
        await daytona.provider().delete("box")


async def test_a_sandbox_that_fails_to_start_says_why_and_can_be_deleted(daytona):
    daytona.boot_error = "the disk is too small"
    provider = daytona.provider()
    with pytest.raises(SandboxGone, match="the disk is too small"):
        await provider.create(SPEC)
    await provider.delete("box")
    assert daytona.live == []


@pytest.mark.parametrize(
    ("status", "code", "error"),
    [(429, "LIMIT_EXCEEDED", SandboxLimitReached), (409, "IMAGE_CLASS_MISMATCH", BadInput)],
)
async def test_a_refused_create_is_classified_by_its_code(daytona, status, code, error):
    daytona.fail("POST", "/sandboxes", status, {"code": code, "message": "refused"})
    with pytest.raises(error, match=code):
        await daytona.provider().create(SPEC)
    assert daytona.count("GET", "/search") == 0


async def test_a_shape_that_daytona_refuses_is_found_before_the_run(daytona):
    daytona.fail("POST", "/sandboxes", 400, {"code": "BAD_REQUEST", "message": "too small"})
    with pytest.raises(BadInput, match=r"sandbox\.resources.*too small"):
        await daytona.provider().check(SandboxSpec(key="box", resources=Resources(memory_mb=1)))


async def test_a_state_that_the_sdk_does_not_know_is_not_the_sandboxes_end(daytona):
    provider = daytona.provider()
    await provider.create(SPEC)
    daytona.box("box").status = "migrating-to-the-moon"
    with pytest.raises(Unavailable, match="does not know the state"):
        await provider.create(SPEC)
