"""Two hosts from deploy/Dockerfile, started by Compose. Only `make fleet` can run this.

It runs in the network namespace of its own Docker engine, where every port is free. The bucket,
the repository and the model are served there, at the gateway of the containers' network.
"""

import asyncio
import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from temporalio.client import Client

from retinue.core.records.record import BlobRef
from retinue.runtime.client.embedded_server import VERSION
from retinue.storage.blobs import open_store
from retinue.testing import ScriptedModel
from tests.flow_runs import agent, bash, flow
from tests.repo.workspaces.repositories import repository, sh
from tests.runs import ROOT
from tests.runtime.hosts import execute, get, program
from tests.storage.blobs.s3_server import s3_server

GATEWAY = "172.31.0.1"  # as in compose.override.yaml
MONITOR_PORTS = {"host": 9464, "host-2": 9465}
FIRST, LAST = ["a", "b", "c", "d"], "e"
ITEMS = [{"id": name, "task": f"Write <{name}>.", "check": f"test -s {name}"} for name in FIRST]
ITEMS += [{"id": LAST, "task": f"Write <{LAST}>.", "after": FIRST}]
GRAPH = flow(
    [agent("coder")],
    check={"command": "test -s installed/file"},
    workspace={
        "repo": f"git://{GATEWAY}/repo",
        "install": {"run": ["mkdir installed && echo yes > installed/file"]},
    },
    budget={"maxTokens": 1_000_000},
)
SECRET = "s" * 32
LOOK_AROUND = "env; ls /var/lib/retinue; echo interfaces: $(grep -o '[a-z0-9]*:' /proc/net/dev)"


async def eventually(condition, timeout=180):
    """As `until`, but once a second, since these conditions start processes."""
    async with asyncio.timeout(timeout):
        while not await condition():
            await asyncio.sleep(1)


class Compose:
    """A copy of deploy/compose, which is filled in as its comments tell a user to."""

    def __init__(self, folder, command):
        self._folder, self._command = folder, command
        shutil.copytree(ROOT / "deploy/compose", folder, ignore=shutil.ignore_patterns("*.env"))
        shutil.copy(Path(__file__).with_name("compose.override.yaml"), folder)

    def write(self, name, variables):
        (self._folder / name).write_text("".join(f"{k}={v}\n" for k, v in variables.items()))

    async def __call__(self, *arguments):
        async with asyncio.timeout(180):
            status, said = await execute(self._command, *arguments, cwd=self._folder)
        assert status == 0, said
        return said

    async def up(self, *arguments):
        """Returns once the image's own health check has passed."""
        await self("up", "--detach", "--no-build", "--pull=never", "--wait", *arguments)

    async def state_of(self, service):
        _, said = await execute("docker", "inspect", f"retinue-{service}-1")
        return json.loads(said)[0]["State"]


@pytest.fixture
async def compose(tmp_path):
    made = Compose(tmp_path / "compose", await program("docker-compose", None, "docker-compose"))
    temporal = await program("temporalio-cli", VERSION, "temporal")
    secrets = {"RETINUE_SECRET": SECRET, "POSTGRES_PASSWORD": "unused"}
    made.write(".env", secrets | {"TEMPORAL_CLI": temporal})
    down = ("down", "--volumes", "--timeout=0")
    await made(*down)  # what a test that was killed has left
    yield made
    print(await made("logs", "--tail=200"))
    await made(*down)


@pytest.fixture
def background():
    with ExitStack() as stack:

        def start(*command):
            process = stack.enter_context(subprocess.Popen(command))
            stack.callback(process.terminate)

        yield start


@pytest.fixture
async def bucket(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    async with s3_server(tmp_path / "s3") as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


async def sandboxes_on(service):
    metrics = (await get(MONITOR_PORTS[service], "/metrics")).text
    found = re.search(r'^retinue_sandboxes{backend="local"} (\S+)', metrics, re.MULTILINE)
    return found and float(found[1])


async def is_ready(service):
    with suppress(httpx.TransportError):
        return (await get(MONITOR_PORTS[service], "/readyz")).is_success
    return False


@pytest.mark.timeout(900)
async def test_every_item_lands_when_one_host_is_removed_and_the_other_is_replaced(
    compose, bucket, background, tmp_path
):
    at_work, removed = set(), asyncio.Event()

    async def script(request):
        name = re.search(r"<(\w)>", request.task)[1]
        if name == LAST and request.turn == 0:
            # It ends only when it runs again, in a sandbox that has the file of its first run.
            return bash(f"test -s {name} || {{ echo {name} > {name}; sleep 3600; }}")
        told = request.messages[-1].text
        if name != LAST and (request.turn == 0 or "Your sandbox was lost" in told):
            at_work.add(name)
            await removed.wait()
            return bash(f"echo {name} > {name}; {LOOK_AROUND}")
        return "Done."

    def at_gateway(url):
        port = urlsplit(url).port
        background("socat", f"TCP-LISTEN:{port},bind={GATEWAY},fork", f"TCP:127.0.0.1:{port}")
        return url.replace("127.0.0.1", GATEWAY)

    async def first_items_are_at_work():
        assert not result.done(), result.result()
        return len(at_work) == len(FIRST)

    async def last_item_is_at_work():
        assert not result.done(), result.result()
        return "sleep 3600" in await compose("exec", "-T", "host", "ps", "-eo", "args")

    repo = repository(tmp_path / "repo", "echo installed > .gitignore")
    await compose.up("temporal")  # which makes the network
    background("git", "daemon", "--export-all", f"--base-path={tmp_path}", f"--listen={GATEWAY}")
    async with ScriptedModel(script) as model:
        keys = bucket.env | {
            "AWS_ENDPOINT_URL": at_gateway(bucket.env["AWS_ENDPOINT_URL"]),
            "RETINUE_BLOBS": bucket.url,
            "OPENAI_BASE_URL": at_gateway(model.url),
            "OPENAI_API_KEY": "sk-dummy-key-for-tests",
            # A company's proxy, which nothing here may need. Its port is closed.
            "http_proxy": f"http://{GATEWAY}:1",
            "no_proxy": f"{GATEWAY},temporal",
            # An install looks up the package indexes' names, and no name server answers here.
            "RES_OPTIONS": "timeout:1 attempts:1",
            "PIP_INDEX_URL": f"http://{GATEWAY}:1",
            "NPM_CONFIG_REGISTRY": f"http://{GATEWAY}:1",
            "RETINUE_MAX_SANDBOXES": 2,
            "RETINUE_MACHINE_TIMEOUT_SECONDS": 40,
        }
        compose.write("keys.env", keys)
        await compose.up(*MONITOR_PORTS)
        for service in MONITOR_PORTS:
            assert (await compose.state_of(service))["Health"]["Status"] == "healthy"
            await eventually(lambda service=service: is_ready(service))

        client = await Client.connect("127.0.0.1:7233")
        batch = {"graph": GRAPH, "items": ITEMS}
        handle = await client.start_workflow("GraphBatch", batch, id="night", task_queue="retinue")
        result = asyncio.create_task(handle.result())
        await eventually(first_items_are_at_work)
        assert [await sandboxes_on(service) for service in MONITOR_PORTS] == [2, 2]

        # A machine is lost, with the sandboxes of two items.
        assert "differs" not in await compose("logs", *MONITOR_PORTS)
        assert (await execute("docker", "rm", "--force", "retinue-host-2-1"))[0] == 0
        removed.set()
        await eventually(last_item_is_at_work)

        # The other is upgraded: it is stopped, and a new container gets its volume.
        await compose("stop", "host")
        assert (await compose.state_of("host"))["ExitCode"] == 0
        await compose.up("--force-recreate", "--no-deps", "host")
        outcome = await asyncio.wait_for(result, 180)

    items = outcome["items"]
    assert {it["id"]: it["status"] for it in items} == {it["id"]: "landed" for it in ITEMS}, items
    started_again = {item["id"] for item in items if item.get("retries")}
    assert (len(started_again), LAST in started_again) == (2, False), items
    (tmp_path / "patch").write_bytes(await open_store(bucket.url).get(BlobRef(**outcome["patch"])))
    assert sh(repo, "git apply ../patch; cat *").split() == ["a", "b", "c", "d", "e"]
    assert await sandboxes_on("host") == 0

    seen = [text for request in model.requests for text in request.results if "PATH=" in text]
    assert len(seen) >= len(FIRST)
    for text in seen:
        assert not re.search("RETINUE_SECRET|AWS_|OPENAI_", text)
        assert re.search("/var/lib/retinue.*No such file", text)
        assert re.search("^interfaces: lo:$", text, re.MULTILINE)
