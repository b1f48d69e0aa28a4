"""Real clients in a sandbox with no network, through the relay and the proxy to this machine."""

import asyncio
import ensurepip
import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from starlette.responses import Response
from starlette.staticfiles import StaticFiles

from retinue.core.graph.models.sandbox import EgressPolicy
from retinue.host.bridge.listeners import serve_app, serve_proxy
from retinue.host.bridge.relay import start_relay
from retinue.sandboxes.local import LocalProvider
from retinue.sandboxes.protocol import Command
from retinue.serving import listen, serving
from tests.host.bridge.raw_servers import Scripted, certificate, sandbox_in, silence
from tests.needs import missing, until


@pytest.fixture
async def inside(tmp_path):
    folder, files, listener = tmp_path / "bridge", tmp_path / "files", listen()
    files.mkdir()
    folder.mkdir()
    folder.chmod(0o755)
    policy = EgressPolicy(mode="strict")
    provider = LocalProvider(tmp_path / "sandboxes")
    async with (
        serving(StaticFiles(directory=files, html=True), listener),
        sandbox_in(tmp_path, provider, bridge_dir=folder, egress=policy) as sandbox,
    ):
        relay, refusals = await start_relay(sandbox), []

        async def shell(script):
            done = await sandbox.run(Command(argv=["sh", "-ec", script], env=relay.proxy_env))
            assert done.exit_code == 0, done.stderr.decode()
            return done.stdout.decode()

        def allowing(*listed):
            policy = EgressPolicy(mode="strict", allow_domains=listed)
            return serve_proxy(folder, policy, tcp=False, on_refusal=refusals.append)

        yield SimpleNamespace(
            sandbox=sandbox,
            relay=relay,
            folder=folder,
            files=files,
            site=f"127.0.0.1:{listener.getsockname()[1]}",
            refusals=refusals,
            shell=shell,
            allowing=allowing,
        )


def need(program):
    if not shutil.which(program, path="/usr/local/bin:/usr/bin"):
        missing(f"{program} is not installed under /usr")


async def test_curl_reaches_a_listed_port_of_the_host_by_tls_and_no_other(inside, tmp_path):
    need("curl")
    tls, cert = await certificate(tmp_path)
    await inside.sandbox.write("cert.pem", cert.read_bytes())
    async with Scripted().on_loopback(tls) as site, inside.allowing(f"localhost:{site.port}"):
        assert (
            await inside.shell(f"curl -s --cacert cert.pem https://localhost:{site.port}") == "ok"
        )
        assert "allowDomains" in await inside.shell(f"curl -s http://{inside.site}")
    assert [refusal.split(": ")[0] for refusal in inside.refusals] == [inside.site]


async def test_the_relay_and_the_agents_own_server_are_reached_with_or_without_the_proxy(inside):
    need("curl")
    await inside.sandbox.write("index.html", b"own ")
    server = ["python3", "-m", "http.server", "--bind", "127.0.0.1", "8000"]
    await inside.sandbox.start("own", Command(argv=server))
    await inside.shell("until curl -s --noproxy '*' localhost:8000; do sleep 0.05; done")
    async with serve_app(inside.folder, Response("bridge "), tcp=False):
        for way in "", "--proxytunnel", "--noproxy '*'":
            said = await inside.shell(f"curl -s {way} {inside.relay.url}/v1 localhost:8000")
            assert said == "bridge own "


async def test_a_download_waits_out_a_host_that_dies_and_one_that_is_frozen(inside):
    need("curl")
    (inside.files / "index.html").write_text("late")
    download = asyncio.create_task(inside.shell(f"curl -sS http://{inside.site}"))
    async with Scripted(b"", silence).as_host(inside.folder, "proxy") as failing:
        await until(lambda: len(failing.seen) == 2)
        async with inside.allowing(inside.site):
            assert await download == "late"


async def test_git_clones(inside):
    need("git")
    making = await asyncio.create_subprocess_shell(
        "git init -q r && cd r && echo text >f && git add f"
        " && git -c user.name=t -c user.email=t@example.org commit -qm m && git update-server-info",
        cwd=inside.files,
    )
    assert await making.wait() == 0
    async with inside.allowing(inside.site):
        assert await inside.shell(f"git clone -q http://{inside.site}/r/.git; cat r/f") == "text\n"


async def test_pip_installs(inside):
    pip = next(Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl"), None)
    pip = pip or next(Path("/usr/share/python-wheels").glob("pip-*.whl"), None)
    if pip is None:
        missing("this Python ships no wheel of pip")
    await inside.sandbox.write("pip.whl", pip.read_bytes())
    project = inside.files / "tiny"
    project.mkdir()
    name = "tiny-1-py3-none-any.whl"
    (project / "index.html").write_text(f'<!DOCTYPE html><a href="{name}">{name}</a>')
    with zipfile.ZipFile(project / name, "w") as wheel:
        wheel.writestr("tiny.py", "print('imported')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    async with inside.allowing(inside.site):
        said = await inside.shell(
            "PIP_CONFIG_FILE=/dev/null python3 pip.whl/pip install -q --disable-pip-version-check"
            f" --target . --index-url http://{inside.site} tiny; python3 -m tiny"
        )
    assert said == "imported\n"


async def test_npm_installs(inside):
    need("npm")
    manifest = {"name": "tiny", "version": "1.0.0"}
    with tarfile.open(inside.files / "tiny.tgz", "w:gz") as archive:
        entry, text = tarfile.TarInfo("package/package.json"), json.dumps(manifest).encode()
        entry.size = len(text)
        archive.addfile(entry, io.BytesIO(text))
    versions = {"1.0.0": manifest | {"dist": {"tarball": f"http://{inside.site}/tiny.tgz"}}}
    (inside.files / "tiny").write_text(json.dumps({"name": "tiny", "versions": versions}))
    async with inside.allowing(inside.site):
        said = await inside.shell(
            f"npm install --no-audit --no-update-notifier --registry http://{inside.site} tiny >&2"
            "; cat node_modules/tiny/package.json"
        )
    assert json.loads(said) == manifest
