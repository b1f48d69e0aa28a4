"""deploy/, as far as it can be judged with no image to pull and no cluster."""

import asyncio
import json
import os
import re
import shutil
import sys

import httpx
import pytest
from starlette.responses import PlainTextResponse

from retinue.host.config.settings import Settings
from retinue.runtime.client.embedded_server import VERSION
from retinue.serving import listen, serving
from retinue.storage.programs import installed
from tests.needs import missing, until
from tests.runs import ROOT, unique
from tests.runtime.hosts import execute, free_port, program

DEPLOY = ROOT / "deploy"
UNIT = DEPLOY / "systemd" / "retinue.service"
MANIFESTS = DEPLOY / "kubernetes"


async def test_compose_needs_its_secrets_and_publishes_only_on_loopback():
    compose = await program("docker-compose", None, "docker-compose")
    command = (
        compose,
        "--env-file",
        "example.env",
        "--profile",
        "bot",
        "config",
        "--format",
        "json",
    )
    secrets = {"RETINUE_SECRET": "s" * 32, "POSTGRES_PASSWORD": "p" * 32}

    refused, why = await execute(*command, cwd=DEPLOY / "compose", env={})
    status, said = await execute(*command, cwd=DEPLOY / "compose", env=secrets)

    assert (bool(refused), "set it in .env" in why) == (True, True)
    assert status == 0, said
    services = json.loads(said)["services"]
    assert {p["host_ip"] for s in services.values() for p in s.get("ports", ())} == {"127.0.0.1"}
    assert "ports" not in services["ui"]
    mounts = [volume for each in services.values() for volume in each.get("volumes", ())]
    assert all(os.path.isfile(each["source"]) for each in mounts if each["type"] == "bind")
    assert services["bot"]["command"][:3] == ["retinue", "bot", "https://example.org/owner/name"]
    build = services["host"]["build"]
    assert os.path.isfile(f"{build['context']}/{build['dockerfile']}")


@pytest.mark.slow
async def test_the_uis_proxy_refuses_other_sites_pages(tmp_path):
    nginx, port = await program("nginx", None, "nginx"), free_port()
    site = (DEPLOY / "compose" / "ui-proxy.conf").read_text()
    site = site.replace("listen 8233", f"listen 127.0.0.1:{port}")
    async with serving(PlainTextResponse("the UI"), ui := listen()):
        site = site.replace("ui:6566", f"127.0.0.1:{ui.getsockname()[1]}")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        folders = "".join(f"{kind}_temp_path {tmp_path};" for kind in kinds)
        (tmp_path / "nginx.conf").write_text(
            f"daemon off; master_process off; user root root; pid {tmp_path}/pid; events {{}}\n"
            f"http {{ access_log off; {folders}\n{site} }}"
        )
        running = asyncio.create_task(execute(nginx, "-e", "stderr", "-c", tmp_path / "nginx.conf"))
        try:
            await until(lambda: (tmp_path / "pid").exists() or running.done())
            assert not running.done(), running.result()
            url = f"http://127.0.0.1:{port}"
            async with httpx.AsyncClient(trust_env=False) as http:
                for headers, status in (
                    ({}, 200),
                    ({"origin": url}, 200),
                    ({"host": "localhost:9000"}, 200),
                    ({"host": f"localhost.example.org:{port}"}, 403),
                    ({"origin": "http://example.org"}, 403),
                ):
                    assert (await http.get(url, headers=headers)).status_code == status, headers
        finally:
            running.cancel()
            await asyncio.wait([running])


async def test_the_namespace_script_can_be_repeated(shared_server):
    temporal, name = await program("temporalio-cli", VERSION, "temporal"), unique("compose")
    env = os.environ | {
        "PATH": f"{temporal.parent}:{os.defpath}",
        "TEMPORAL_ADDRESS": shared_server.address,
        "TEMPORAL_NAMESPACE": name,
    }
    for _ in range(2):
        status, said = await execute("sh", DEPLOY / "compose" / "namespace.sh", env=env)
        assert status == 0, said

    _, said = await execute(temporal, "operator", "namespace", "describe", "-n", name, env=env)
    assert "2160h" in said


async def test_the_manifests_meet_kubernetes_schemas(tmp_path):
    async def fill(folder):
        pip = (
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-compile",
            "--target",
            folder,
        )
        status, said = await execute(*pip, "kubernetes-validate==1.37.0")
        if status:
            missing(f"kubernetes-validate: {said}")

    folder = await installed(f"kubernetes-validate-1.37.0-{sys.implementation.cache_tag}", fill)
    validate = (sys.executable, "-m", "kubernetes_validate", "--strict", "-k", "1.33")
    env = {"PYTHONPATH": str(folder)}
    slip = tmp_path / "slip.yaml"
    slip.write_text((MANIFESTS / "secret.example.yaml").read_text().replace("stringData", "text"))

    _, said = await execute(*validate, *MANIFESTS.iterdir(), slip, env=env)

    assert said.count(" passed for ") == 6, said
    assert re.findall(r"^ERROR (\S+)", said, re.MULTILINE) == [str(slip)], said


async def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    analyze = shutil.which("systemd-analyze") or missing("run .ci/install-deploy-tools")
    # It insists that the program exists.
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/retinue/bin/python", sys.executable))

    status, said = await execute(analyze, "verify", unit)

    assert (status, UNIT.name in said) == (0, False), said
    assert "\nKillMode=process\n" in unit.read_text()


def test_every_variable_in_deploy_and_on_the_operators_pages_is_a_setting():
    names = ("guides/operating", "reference/settings", "guides/clients")
    pages = [ROOT / "docs" / f"{name}.md" for name in names]
    text = "".join(file.read_text() for file in (*DEPLOY.rglob("*"), *pages) if file.is_file())
    named = {name.partition("__")[0].lower() for name in re.findall(r"RETINUE_(\w+)", text)}

    assert "secret" in named
    assert named <= {*Settings.model_fields, "cache"}


@pytest.mark.parametrize(
    ("file", "key"),
    [
        (UNIT, "TimeoutStopSec="),
        (MANIFESTS / "retinue.yaml", "terminationGracePeriodSeconds: "),
        (MANIFESTS / "bot.yaml", "terminationGracePeriodSeconds: "),
        (DEPLOY / "compose" / "compose.yaml", "stop_grace_period: "),
    ],
)
def test_a_host_is_given_time_to_drain_its_bridge_and_then_its_steps(file, key):
    grace = int(re.search(rf"{key}(\d+)", file.read_text())[1])

    assert grace > 2 * Settings.model_fields["drain_seconds"].default + 5
