"""What an install takes from the host: indexes, certificate authorities and the proxy."""

import asyncio
import base64
import socket
import tomllib
from contextlib import asynccontextmanager

import httpx
import pytest

from retinue.core.errors import BadInput
from retinue.core.graph.models.sandbox import EgressPolicy
from retinue.host.bridge.egress_proxy import ProxyOptions, proxying
from retinue.repo.install import indexes
from retinue.repo.install.indexes import HostIndexes, read_host_indexes
from retinue.serving import listen
from tests.repo.install.index import package_index

PEM = "-----BEGIN {0}-----\nQUJD\n-----END {0}-----\n"


@pytest.fixture
def no_programs(tmp_path, monkeypatch):
    """A folder that is all of PATH."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setattr(indexes.importlib.util, "find_spec", lambda name: None)
    return folder


@pytest.mark.parametrize("installed", [True, False])
def test_each_package_manager_gives_its_index_without_credentials(
    tmp_path, monkeypatch, request, installed
):
    if not installed:
        request.getfixturevalue("no_programs")
    files = {
        "pip.conf": "[global]\nindex-url = https://me:hunter2@py.example.org/simple\n"
        "extra-index-url = file:///wheels http://more.example.org:8080/simple?token=hunter2\n"
        "find-links = /wheels\nconstraint = /etc/constraints.txt\n",
        "npmrc": "registry=https://js.example.org/\n@team:registry=https://team.example.org/npm/\n"
        "//js.example.org/:_authToken=hunter2\n",
        "uv/uv.toml": '[[index]]\nname = "own"\nurl = "https://a:hunter2@uv.example.org/simple"\n',
        "config.toml": '[source.crates-io]\nreplace-with = "mirror"\n[source.mirror]\n'
        'registry = "sparse+https://rs.example.org/index/"\n[registry]\ntoken = "hunter2"\n',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "npm_config_registry"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("NPM_CONFIG_USERCONFIG", str(tmp_path / "npmrc"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("CARGO_HOME", str(tmp_path))
    monkeypatch.setenv("GOPROXY", "https://me:hunter2@go.example.org,direct")

    found = read_host_indexes().files

    assert "hunter2" not in str(found)
    assert found[".config/pip/pip.conf"] == (
        "[global]\nindex-url = https://py.example.org/simple\n"
        "extra-index-url = http://more.example.org:8080/simple\n"
    )
    assert tomllib.loads(found[".config/uv/uv.toml"])["index"] == [
        {"name": "own", "url": "https://uv.example.org/simple"},
        {"default": True, "url": "https://py.example.org/simple"},
    ]
    assert sorted(found[".npmrc"].split()) == [
        "@team:registry=https://team.example.org/npm/",
        "registry=https://js.example.org/",
    ]
    assert "GOPROXY=https://go.example.org,direct\n" in found[".config/go/env"]
    assert tomllib.loads(found[".cargo/config.toml"])["source"] == {
        "crates-io": {"replace-with": "mirror"},
        "mirror": {"registry": "sparse+https://rs.example.org/index/"},
    }


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        ("pip3", "#!/bin/sh\nexec /bin/sleep 60", "pip3 config list`: it did not answer"),
        ("npm", "#!/bin/sh\nexit 1", "`npm config list --json`: it exited 1"),
        ("npm", "#!/bin/sh\necho {", "npm's settings"),
        ("pip.conf", "index-url = https://me:hunter2@example.org", "pip.conf: File contains no"),
        ("config.toml", "[source", r"config.toml: .*\(at "),
    ],
)
def test_a_setting_that_cannot_be_read_stops_the_install(
    no_programs, monkeypatch, file, text, words
):
    (no_programs / file).write_text(text)
    (no_programs / file).chmod(0o755)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(no_programs / "pip.conf"))
    monkeypatch.setenv("CARGO_HOME", str(no_programs))
    if file == "pip3":
        monkeypatch.setattr(indexes, "_ANSWER_SECONDS", 0.1)

    with pytest.raises(BadInput, match=words) as raised:
        read_host_indexes()
    assert "hunter2" not in str(raised.value)


@pytest.mark.usefixtures("no_programs")
def test_an_index_in_a_folder_is_not_replaced_by_the_public_one(monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "/srv/wheels")
    monkeypatch.setenv("GOPROXY", "file:///srv/modules")
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    found = read_host_indexes().files

    assert "index-url = file:///" in found[".config/pip/pip.conf"]
    assert "GOPROXY=off" in found[".config/go/env"]


def test_an_index_at_a_private_address_is_allowed_on_its_port_only():
    allowed = HostIndexes(urls=["http://localhost:8080/simple"]).allow_domains()

    assert {"localhost:8080", "127.0.0.1:8080"} <= {*allowed}
    assert all(entry.endswith(":8080") for entry in allowed)


def test_the_bundle_has_the_hosts_own_authority_and_no_private_key(tmp_path, monkeypatch):
    (own := tmp_path / "own.pem").write_text(PEM.format("PRIVATE KEY") + PEM.format("CERTIFICATE"))
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(own))
    bundle = HostIndexes(ca_files=[str(own), str(tmp_path / "missing")]).certificates().decode()

    assert bundle.count(PEM.format("CERTIFICATE")) == 1
    assert bundle.count("BEGIN CERTIFICATE") > 10
    assert "PRIVATE KEY" not in bundle


@asynccontextmanager
async def company_proxy(monkeypatch, answer):
    """The host's proxy. It notes each request's head, and answers by itself."""
    heads = []

    async def serve(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(answer)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://me:p%40ss@127.0.0.1:{server.sockets[0].getsockname()[1]}"
        for name, value in {"http_proxy": url, "https_proxy": url, "no_proxy": ""}.items():
            monkeypatch.setenv(name, value)
        yield heads


@asynccontextmanager
async def install_proxy(monkeypatch, *allowed):
    """The install step's proxy, on a host that can resolve only addresses. Gives its port."""
    resolve, listener, reached = socket.getaddrinfo, listen(), []
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda host, port, *_, **__: resolve(host, port, flags=socket.AI_NUMERICHOST),
    )
    port, policy = listener.getsockname()[1], EgressPolicy(mode="open", allow_domains=allowed)
    options = ProxyOptions(upstream=True, on_connect=reached.append)
    async with proxying(listener, policy, None, options):
        yield port, reached


@pytest.mark.parametrize(
    ("request_line", "answer", "heard", "reached_host"),
    [
        ("CONNECT example.org:443", b"HTTP/1.1 200 OK\r\n\r\nhello", b"hello", "example.org:443"),
        ("GET http://example.org/x", b"HTTP/1.0 200 OK\r\n\r\nhello", b"hello", "example.org:80"),
        ("CONNECT example.org:443", b"HTTP/1.1 407 Who\r\n\r\n", b"answered 407 Who", None),
    ],
)
async def test_requests_go_through_the_hosts_proxy_with_its_password(
    monkeypatch, request_line, answer, heard, reached_host
):
    async with company_proxy(monkeypatch, answer) as heads, install_proxy(monkeypatch) as served:
        reader, writer = await asyncio.open_connection("127.0.0.1", served[0])
        writer.write(f"{request_line} HTTP/1.1\r\nHost: example.org\r\n\r\n".encode())
        reply = await reader.read()
        writer.close()

    credentials = base64.b64encode(b"me:p@ss")
    assert heads[0].startswith(f"{request_line} HTTP/1.1\r\n")
    assert f"Proxy-Authorization: Basic {credentials.decode()}\r\n" in heads[0]
    assert heard in reply
    assert credentials not in reply
    assert served[1] == ([reached_host] if reached_host else [])


async def test_the_hosts_proxy_opens_no_private_address_and_is_not_used_for_loopback(monkeypatch):
    async with (
        package_index() as listed,
        package_index() as other,
        company_proxy(monkeypatch, b"") as heads,
        install_proxy(monkeypatch, listed.address) as (port, _),
        httpx.AsyncClient(proxy=f"http://127.0.0.1:{port}", trust_env=False) as http,
    ):
        statuses = [(await http.get(f"{each.url}a/")).status_code for each in (listed, other)]

    assert (statuses, heads, other.asked) == ([200, 403], [], [])
