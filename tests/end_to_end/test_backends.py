"""One graph on every backend, by `--backend` alone. The clouds are fakes on loopback."""

import os
import sys
from dataclasses import replace

import pytest

from retinue import BadInput, Host, run_graph, sandboxes
from retinue.harnesses.registry import HARNESSES, programs_for
from retinue.sandboxes import DockerProvider, ProcessProvider, ProviderWrapper
from retinue.serving import listen
from retinue.testing import ScriptedModel
from tests.end_to_end.projects import MEND, assert_mends, job
from tests.runs import ANSWER, graph, reaching, run_scripted, team
from tests.sandboxes.clouds.fake_daytona import FakeDaytona
from tests.sandboxes.clouds.fake_tangle import FakeTangle
from tests.sandboxes.docker_engine import docker_engine, script  # noqa: F401

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def mend_on(cli, repo):
    """Have the sample project mended, and give what the command wrote to stderr."""

    async def mend(*options, harness="opencode", env=None):
        file = cli.write("graph.json", job(repo, harness))
        async with ScriptedModel(team(MEND)) as model:
            variables = reaching(model) | (env or {})
            done = await cli("run", file, "--json", "--patch", "out", *options, env=variables)
        assert done.status == 0, done.out + done.err
        assert done.json["result"]["spentTotal"]["tokens"] == model.billed.model_dump()
        assert_mends(repo, (cli.folder / "out").read_text())
        return done.err

    return mend


def public_bridge():
    with listen() as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    return {"RETINUE_BRIDGE_URL": f"http://{address}", "RETINUE_BRIDGE_LISTEN": address}


@pytest.mark.usefixtures("docker_engine")
async def test_docker_runs_opencode_and_leaves_no_container(mend_on, home):
    said = await mend_on("--backend", "docker")

    assert '"backend": "docker"' in said
    assert await DockerProvider(home / "sandboxes/docker").list({}) == []


@pytest.mark.usefixtures("docker_engine")
async def test_docker_is_the_default_where_bubblewrap_cannot_run(mend_on, tmp_path):
    (programs := tmp_path / "bin").mkdir()
    denied = 'echo "bwrap: setting up uid map: Permission denied" >&2; exit 1'
    script(programs / "bwrap", f'[ "$1" != --version ] || exec echo bubblewrap 0.11.0\n{denied}')
    said = await mend_on(harness="cli-base", env={"PATH": f"{programs}:{os.environ['PATH']}"})

    assert "using the docker backend" in said
    assert '"backend": "docker"' in said


async def test_process_works_and_warns_that_it_isolates_nothing(mend_on):
    said = await mend_on("--backend", "process", harness="cli-base")

    assert said.count("the process backend isolates nothing") == 1


async def test_daytona_runs_a_cli_through_the_public_bridge(mend_on):
    image = await programs_for(HARNESSES["codex"], "native")
    async with FakeDaytona(programs=image) as daytona:
        await mend_on("--backend", "daytona", harness="codex", env=daytona.env | public_bridge())

        assert (len(daytona.boxes), daytona.live) == (
            3,
            [],
        )  # the worker's, the check's and the base's


async def test_tangle_runs_a_cli_on_another_provider_through_the_public_bridge(mend_on):
    # The fake's image has the CLI only if it has a router, which nothing asks here.
    async with ScriptedModel(team()) as router, FakeTangle(router=router.url, harness="codex") as t:
        await mend_on("--backend", "tangle", harness="codex", env=t.env | public_bridge())

        assert (t.boxes, t.runs, router.requests) == ({}, [], [])


async def test_a_package_publishes_a_backend_by_entry_point(mend_on, home, tmp_path):
    (info := tmp_path / "site/acme-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[retinue.sandboxes]\nacme = acme:Acme\n")
    (info.parent / "acme.py").write_text(
        "from retinue.sandboxes import LocalProvider, ProviderWrapper\n"
        "class Acme(ProviderWrapper):\n"
        "    name = 'acme'\n"
        "    def __init__(self):\n"
        f"        super().__init__(LocalProvider({str(home / 'sandboxes/local')!r}))\n"
    )
    said = await mend_on("--backend", "acme", harness="cli-base", env={"PYTHONPATH": "site"})

    assert '"backend": "acme"' in said


async def test_a_wrapped_provider_sets_what_the_graph_does_not_and_is_closed(home):
    calls = []

    class Counting(ProcessProvider):
        async def aclose(self):
            calls.append("aclose")

    class WithAnswer(ProviderWrapper):
        async def check(self, spec):
            calls.append("check")

        async def create(self, spec):
            return await super().create(replace(spec, env={"N": "42"}))

    backend = WithAnswer(Counting(home / "sandboxes/process"))
    outcome, _ = await run_scripted(team("echo ANSWER=$N"), graph(), backend=backend)

    assert outcome.result.kind == "winner"
    assert calls == ["check", "aclose"]  # one check, however often the run is vetted


@pytest.mark.parametrize(
    ("backend", "sandbox", "key"),
    [
        ("local", {"image": "debian"}, "sandbox.image"),
        ("process", {"egressPolicy": {"mode": "blocked"}}, "sandbox.egressPolicy.mode"),
        ("docker", {"resources": {"diskGB": 1}}, "sandbox.resources.diskGB"),
        ("tangle", {"resources": {"maxProcesses": 9}}, "sandbox.resources.maxProcesses"),
        ("daytona", {"resources": {"maxProcesses": 9}}, "sandbox.resources.maxProcesses"),
    ],
)
async def test_what_a_backend_lacks_is_refused_by_name(backend, sandbox, key):
    with pytest.raises(BadInput, match=f'{key} is set, but the "{backend}" backend'):
        await run_scripted(team(ANSWER), graph(sandbox=sandbox), backend=backend)


async def test_a_remote_cli_with_no_way_back_to_the_host_is_refused():
    with pytest.raises(BadInput, match=r"nodes\[1\] must reach this host.*RETINUE_BRIDGE_URL"):
        await run_scripted(team(ANSWER), graph("opencode"), backend="daytona")


@pytest.fixture
def refusal(cli):
    """The status and the message of a run that must end before any model call."""

    async def refused(backend, env, **sandbox):
        file = cli.write("graph.json", graph(sandbox=sandbox))
        async with ScriptedModel(team(ANSWER)) as model:
            done = await cli("run", file, "--backend", backend, env=reaching(model) | env)
        assert model.requests == []
        assert "Traceback" not in done.err
        return done.status, done.err

    return refused


@pytest.mark.parametrize(("backend", "fake"), [("tangle", FakeTangle), ("daytona", FakeDaytona)])
async def test_a_missing_key_or_image_in_a_cloud_exits_2(backend, fake, refusal):
    variable = f"{backend.upper()}_API_KEY"
    async with fake() as cloud:
        status, said = await refusal(backend, cloud.env | {variable: ""})
        assert (status, cloud.requests) == (2, [])
        assert f"{variable} is not set; set it" in said

        status, said = await refusal(backend, cloud.env, image="absent")
        assert (status, cloud.boxes) == (2, {})
        assert "absent" in said
        assert "sandbox.image" in said


async def test_a_missing_extra_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "daytona", None)
    async with FakeDaytona(), ScriptedModel(team(ANSWER)) as model:
        with pytest.raises(BadInput, match=r'pip install "\.\[daytona\]"'):
            await run_graph(graph(), backend="daytona", providers={"openai": model.endpoint})

    assert model.requests == []


@pytest.mark.usefixtures("docker_engine")
async def test_a_stopped_daemon_or_a_missing_image_names_the_mend(refusal, tmp_path):
    status, said = await refusal("docker", {"DOCKER_HOST": f"unix://{tmp_path}/stopped"})
    assert status == 3
    assert "does not answer; start Docker" in said

    # The tests' engine has no network, so the pull goes nowhere.
    status, said = await refusal("docker", {}, image="registry.example.org/absent")
    assert status in (2, 3)
    assert "registry.example.org/absent" in said


async def test_a_host_asks_its_provider_again_once_an_answer_is_old(home, monkeypatch):
    class Failing(ProviderWrapper):
        broken = False

        async def check(self, spec):
            if self.broken:
                raise BadInput("the key has expired")

    backend = Failing(ProcessProvider(home / "sandboxes/process"))
    async with (
        ScriptedModel(team()) as model,
        Host(backend=backend, providers={"openai": model.endpoint}) as host,
    ):
        await host.run(graph())
        backend.broken = True
        monkeypatch.setattr("retinue.activities.preflight._TRUSTED_SECONDS", 0)
        with pytest.raises(BadInput, match="the key has expired"):
            await host.run(graph())


def test_every_public_name_can_be_imported():
    assert [getattr(sandboxes, name).__name__ for name in sandboxes.__all__] == sandboxes.__all__
