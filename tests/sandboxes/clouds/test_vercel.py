import hashlib
import sys
import uuid

import pytest

from retinue.core.errors import BadInput
from retinue.core.graph.models.sandbox import EgressPolicy, Resources
from retinue.core.payloads.sandbox import Labels
from retinue.sandboxes import Command, SandboxGone, SandboxSpec, VercelProvider
from retinue.sandboxes.vercel.options import labels_of, tags_of
from tests.sandboxes.clouds.fake_vercel import FakeVercel

SPEC = SandboxSpec(key="box")


@pytest.fixture
async def vercel():
    async with FakeVercel() as fake:
        yield fake


async def test_a_sandbox_is_not_persistent_and_is_never_resumed(vercel):
    spec = SandboxSpec(
        key="box",
        resources=Resources(cpu_cores=1.5),
        egress=EgressPolicy(mode="strict", allow_domains=("*.example.org", "192.0.2.7")),
        bridge_url="https://bridge.example.com",
    )
    provider = vercel.provider()
    info = await provider.create(spec)
    box = vercel.boxes["retinue-box"]
    assert (box.body["persistent"], box.body["resources"]) == (False, {"vcpus": 2})
    assert box.body["networkPolicy"] == {
        "allow": {"example.org": [], "*.example.org": [], "bridge.example.com": []},
        "subnets": {"allow": ["192.0.2.7/32"]},
    }

    await vercel.stop(box)
    for call in provider.start("box", "late", Command(argv=["true"])), provider.create(spec):
        with pytest.raises(SandboxGone, match="stopped"):
            await call
    assert (await provider.list({}), vercel.resumed) == ([info], [])


async def test_a_create_whose_reply_was_lost_finds_its_sandbox(vercel):
    vercel.fail("POST", "/v3/sandboxes", 504, after=True)
    await vercel.provider().create(SPEC)
    assert list(vercel.boxes) == ["retinue-box"]


def test_the_labels_of_the_longest_run_id_fit_in_four_tags():
    run = hashlib.shake_128().hexdigest(100)
    names = [value for name, value in vars(Labels).items() if name.isupper()]
    labels = {name: str(uuid.uuid4()) for name in names}
    labels |= {Labels.RUN: run, Labels.WORKER: f"{run}:s1"}
    assert len(tags_of(labels)) <= 4
    assert labels_of(tags_of(labels)) == labels
    assert labels_of({"team": "search"}) is None


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        ("VERCEL_TOKEN", "", "VERCEL_TOKEN is not set"),
        ("VERCEL_TOKEN", "wrong-token", r"403.*check VERCEL_TOKEN"),
        ("VERCEL_TEAM_ID", "", "VERCEL_TEAM_ID is not set"),
        ("VERCEL_PROJECT_ID", "prj_other", "check VERCEL_PROJECT_ID"),
    ],
)
async def test_bad_credentials_are_named(vercel, monkeypatch, variable, value, said):
    for name, text in (vercel.env | {variable: value}).items():
        monkeypatch.setenv(name, text)
    provider = VercelProvider()
    with pytest.raises(BadInput, match=said):
        await provider.check(SPEC)
    await provider.aclose()


async def test_what_vercel_refuses_is_named(vercel, monkeypatch):
    provider, vercel.longest_timeout_ms = vercel.provider(), 2700_000
    with pytest.raises(BadInput, match=r"sandbox\.image.*Image not found"):
        await provider.check(SandboxSpec(key="box", image="absent"))
    with pytest.raises(BadInput, match="persistent itself"):
        await provider.check(SandboxSpec(key="box", options={"persistent": True}))
    with pytest.raises(BadInput, match=r"set sandbox\.maxLifetimeSeconds"):
        await provider.create(SPEC)
    monkeypatch.setitem(sys.modules, "vercel.sandbox", None)
    with pytest.raises(BadInput, match=r'pip install "\.\[vercel\]"'):
        await vercel.provider().check(SPEC)
