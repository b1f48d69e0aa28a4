"""What holds on both Tangle and Daytona."""

import asyncio
import subprocess
import sys
from functools import partial

import pytest

from retinue.core.errors import BadInput, Unavailable
from retinue.core.graph.models.sandbox import EgressPolicy, Resources
from retinue.core.redaction import redact
from retinue.host.bridge.relay import start_relay
from retinue.sandboxes.protocol import Command, SandboxGone, SandboxSpec
from retinue.sandboxes.sandbox import Sandbox
from retinue.sandboxes.tangle import TangleProvider
from retinue.testing.conformance import CASES
from tests.needs import until
from tests.sandboxes.clouds import fake_daytona, fake_tangle

SPEC = SandboxSpec(key="box")
FETCH = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())"


async def made(cloud, spec=SPEC):
    provider = cloud.provider()
    return Sandbox(provider, await provider.create(spec))


def strict(*hosts):
    return EgressPolicy(mode="strict", allow_domains=hosts)


@pytest.mark.parametrize("case", CASES)
async def test_the_provider_conforms(cloud, case, page):
    provider = cloud.provider()
    if provider.name == "tangle":
        factory = partial(TangleProvider, fake_tangle.KEY, cloud.url)
    else:
        factory = partial(fake_daytona.provider_at, cloud.url)
    skipped = await CASES[case](provider, factory=factory, url=page)
    assert bool(skipped) == case.startswith(("programs_from_the_host", "a_snapshot"))
    assert await provider.list({}) == []


async def test_the_bridge_is_reached_whatever_the_policy(cloud, page):
    sandbox = await made(cloud, SandboxSpec(key="box", bridge_url=page))
    relay = await start_relay(sandbox, bridge_url=page)
    ran = await sandbox.run(Command(argv=["python3", "-c", FETCH, f"{relay.url}/mcp"]))
    assert ran.stdout == b"the page\n"


async def test_a_sandbox_whose_create_reply_was_lost_is_deleted_by_another_process(cloud):
    cloud.fail("POST", "/sandboxes", 500, {"message": "lost"}, times=4, after=True)
    with pytest.raises(Unavailable):
        await cloud.provider().create(SPEC)
    assert len(cloud.boxes) == 1
    await cloud.provider().delete("box")
    assert await cloud.provider().list({}) == []


async def test_a_create_with_other_settings_returns_the_sandbox_of_that_key(cloud):
    first = await made(cloud, SandboxSpec(key="box", labels={"try": "1"}))
    await first.write("kept", b"kept")
    second = await made(cloud, SandboxSpec(key="box", labels={"try": "2"}, lifetime_seconds=99))
    assert second.info == first.info
    assert await second.read("kept", limit=9) == b"kept"


async def test_secrets_are_on_no_command_line_and_in_no_file(cloud):
    sandbox = await made(cloud)
    await sandbox.start("holder", Command(argv=["sleep", "600"], env={"TOKEN": "hush-hush"}))
    script = 'cat /proc/*/cmdline; find "$HOME" -type f -exec cat {} +; env'

    async def seen_once_it_runs():
        seen = (await sandbox.run(Command(argv=["sh", "-c", script]))).stdout
        return b"sleep\x00600" in seen and seen

    seen = (await until(seen_once_it_runs)).decode()
    assert "hush-hush" not in seen
    assert redact(seen) == seen
    assert redact(cloud.env[f"{sandbox.provider.name.upper()}_API_KEY"]) == "[redacted]"


async def test_a_waiting_attach_learns_that_the_sandbox_is_gone(cloud):
    sandbox = await made(cloud)
    await sandbox.start("long", Command(argv=["sleep", "600"]))
    asked = len(cloud.requests)
    waiting = asyncio.create_task(sandbox.provider.attach("box", "long", wait=60))
    await until(lambda: any(each.startswith("POST") for each in cloud.requests[asked:]))
    await cloud.provider().delete("box")
    with pytest.raises(SandboxGone):
        await waiting


async def test_one_provider_serves_several_event_loops(cloud):
    sandbox = await made(cloud)
    for text in (b"a", b"b"):
        await asyncio.to_thread(asyncio.run, sandbox.write("file", text, append=True))
    await sandbox.provider.aclose()
    assert await sandbox.read("file", limit=9) == b"ab"


@pytest.mark.parametrize(
    ("key", "said"),
    [
        ("", "_API_KEY is not set"),
        ("two words", "_API_KEY holds a space"),
        ("a-wrong-key-0123", r"401.*check \w+_API_KEY"),
    ],
)
async def test_a_bad_key_is_refused_with_its_mend(cloud, key, said):
    with pytest.raises(BadInput, match=said) as refusal:
        await cloud.provider(key).check(SPEC)
    assert not key or key not in str(refusal.value)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"key": "Box"}, "is not a sandbox key"),
        ({"env": {"A-B": ""}}, "cannot name a variable"),
        ({"egress": strict("example.org:8443")}, "remove the port"),
        ({"egress": strict("https://example.org")}, "is a URL"),
        ({"resources": Resources(max_processes=9)}, "remove sandbox.resources.maxProcesses"),
        ({"bridge_url": "example.org"}, "RETINUE_BRIDGE_URL must be"),
    ],
)
async def test_what_a_cloud_cannot_do_is_refused_before_any_request(cloud, change, said):
    with pytest.raises(BadInput, match=said):
        await cloud.provider().check(SandboxSpec(**{"key": "box", **change}))
    assert cloud.requests == []


async def test_an_image_that_does_not_exist_is_bad_input(cloud):
    with pytest.raises(BadInput, match="IMAGE_NOT_FOUND"):
        await cloud.provider().create(SandboxSpec(key="box", image="absent"))


def test_making_a_provider_imports_no_sdk():
    code = (
        "import sys; from retinue.sandboxes.daytona import DaytonaProvider; DaytonaProvider();"
        "sys.exit('daytona' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
