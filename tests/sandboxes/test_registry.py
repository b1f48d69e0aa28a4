import sys
from dataclasses import replace

import pytest
from structlog.testing import capture_logs

from retinue.core.errors import BadInput
from retinue.core.graph.models.sandbox import EgressPolicy, Resources
from retinue.sandboxes.process import ProcessProvider
from retinue.sandboxes.protocol import RunsAgents
from retinue.sandboxes.registry import default_backend, provider_named
from retinue.sandboxes.validation import lacks
from retinue.sandboxes.wrapper import ProviderWrapper
from tests.sandboxes.on_this_machine import new_spec, sandbox_of, sh, usable


@pytest.mark.parametrize("name", ["local", "process", "docker", "tangle", "daytona"])
def test_each_built_in_provider_has_its_name(name, tmp_path, monkeypatch):
    for variable in ("TANGLE_API_KEY", "DAYTONA_API_KEY"):
        monkeypatch.setenv(variable, "dummy")
    assert provider_named(name, root=tmp_path).name == name


def test_an_unknown_name_gets_the_nearest(tmp_path):
    with pytest.raises(BadInput, match='no backend "dokcer"; did you mean "docker"'):
        provider_named("dokcer", root=tmp_path)


def test_a_package_publishes_a_provider_by_entry_point(tmp_path, monkeypatch):
    (tmp_path / "acme_boxes.py").write_text("class Provider:\n    name = 'acme'\n")
    info = tmp_path / "acme_boxes-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: acme-boxes\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[retinue.sandboxes]\nacme = acme_boxes:Provider\nbroken = acme_boxes:Missing\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert provider_named("acme", root=tmp_path).name == "acme"
    with pytest.raises(BadInput, match=r'"broken" \(acme_boxes:Missing\) failed to load'):
        provider_named("broken", root=tmp_path)


async def test_the_default_is_local_where_bubblewrap_runs(tmp_path):
    await usable(provider_named("local", root=tmp_path))
    assert await default_backend(tmp_path) == "local"


async def test_elsewhere_it_is_docker_if_an_engine_answers(tmp_path, monkeypatch):
    (tmp_path / "docker").write_text("#!/bin/sh\nexit 0\n")
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "darwin")
    with capture_logs() as logs:
        assert await default_backend(tmp_path) == "docker"
    assert "needs Linux" in logs[0]["because"]
    (tmp_path / "docker").write_text("#!/bin/sh\nexit 1\n")
    with pytest.raises(BadInput, match="needs Linux"):
        await default_backend(tmp_path)


def test_what_a_provider_lacks_is_named_by_its_key_in_the_graph(tmp_path):
    spec = new_spec(
        egress=EgressPolicy(mode="blocked"),
        image="debian",
        resources=Resources(memory_mb=1, cpu_cores=1, disk_gb=1),
    )

    def keys(name):
        faults = list(map(str, lacks(provider_named(name, root=tmp_path), spec)))
        assert all(f'the "{name}" backend' in fault for fault in faults)
        return [fault.partition(" ")[0].removeprefix("sandbox.") for fault in faults]

    assert keys("local") == ["image"]
    assert keys("process")[:3] == ["egressPolicy.mode", "image", "resources.cpuCores"]
    assert lacks(ProcessProvider(tmp_path), new_spec()) == []


async def test_the_process_provider_warns_once_that_it_isolates_nothing(tmp_path):
    provider = ProcessProvider(tmp_path)
    with capture_logs() as logs:
        await provider.check(new_spec())
        await provider.check(new_spec())
    assert ["isolates nothing" in entry["event"] for entry in logs] == [True]


async def test_a_wrapper_changes_what_is_created(tmp_path):
    class WithTeam(ProviderWrapper):
        async def create(self, spec):
            return await super().create(replace(spec, env={**spec.env, "TEAM": "search"}))

    async with sandbox_of(WithTeam(ProcessProvider(tmp_path))) as sandbox:
        assert (await sh(sandbox, "echo $TEAM")).stdout == b"search\n"


def test_a_wrapper_runs_agents_only_if_the_inner_provider_does(tmp_path):
    class Runner(ProcessProvider):
        def runs(self, harness, model_provider):
            return harness == "opencode"

        def run_agent(self, key, harness, model, job): ...

        async def stop_agent(self, key): ...

    assert not isinstance(ProviderWrapper(ProcessProvider(tmp_path)), RunsAgents)
    wrapped = ProviderWrapper(ProviderWrapper(Runner(tmp_path)))
    assert isinstance(wrapped, RunsAgents)
    assert (wrapped.runs("opencode", "any"), wrapped.runs("codex", "any")) == (True, False)
