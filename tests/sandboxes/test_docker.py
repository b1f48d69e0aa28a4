import asyncio
import io
import json
import shutil
import tarfile
from functools import cache, partial
from pathlib import Path

import pytest

from retinue.core.errors import BadInput, Unavailable
from retinue.core.graph.models.sandbox import Resources
from retinue.sandboxes.docker import DockerProvider, engine_answers, images
from retinue.sandboxes.protocol import Command, SandboxGone
from retinue.sandboxes.sandbox import Sandbox
from retinue.testing.conformance import CASES
from tests.needs import until
from tests.sandboxes.docker_engine import docker_engine, podman_engine, script  # noqa: F401
from tests.sandboxes.on_this_machine import new_spec, sandbox_of, sh

ON_PODMAN = [
    "a_snapshot_gives_each_sandbox_its_own_copy_of_the_files",
    "a_sandbox_ends_at_its_lifetime",
    "delete_is_idempotent_and_final",
    "strict_egress_reaches_only_what_is_listed",
]


@pytest.fixture
def engine(request):
    return request.getfixturevalue(f"{getattr(request, 'param', 'docker')}_engine")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.fixture
def provider(engine, root):
    return shared_provider(engine.command, root)


@cache
def shared_provider(_engine, root):
    """So that tests share its trial of the image."""
    return DockerProvider(root)


@pytest.mark.parametrize(
    ("engine", "case"),
    [*(("docker", case) for case in CASES), *(("podman", case) for case in ON_PODMAN)],
    indirect=["engine"],
)
async def test_the_provider_conforms(engine, provider, root, case):
    assert await CASES[case](provider, factory=partial(DockerProvider, root)) is None
    assert engine.run("ps", "--all", "--quiet") == ""


@pytest.mark.parametrize("engine", ["docker", "podman"], indirect=True)
async def test_a_command_has_no_privilege_network_or_hold_on_the_server(engine, tmp_path):
    toolchain = tmp_path / 'odd, "name"'
    (toolchain / "bin").mkdir(parents=True)
    toolchain.chmod(0o777)
    script(toolchain / "bin/tool", "echo from the host")
    async with sandbox_of(DockerProvider(tmp_path / "root", mounts=[toolchain])) as sandbox:
        ran = await sh(
            sandbox,
            """id -un; stat() { grep "$1" /proc/self/status | cut -f2; }; stat CapBnd; stat NoNewP
            ls /sys/class/net; tool; test -O . && echo mine
            touch "$1/new" || touch /usr/new || ls /.retinue/control || cat /proc/1/environ
            echo $?; kill -KILL 1 -1; sleep 0.2; echo alive""",
            str(toolchain),
        )
    wanted = ["agent", "0" * 16, "1", "lo", "from the host", "mine", "1", "alive"]
    assert ran.stdout.decode().splitlines() == wanted


async def test_limits_and_a_wrappers_arguments_hold(engine, provider):
    limits = Resources(cpu_cores=0.5, memory_mb=64, max_processes=8)
    options = {"arguments": ["--hostname=wrapped"]}
    async with sandbox_of(provider, resources=limits, options=options) as sandbox:
        assert (await sh(sandbox, "uname -n")).stdout == b"wrapped\n"
        greedy = await sandbox.run(Command(argv=["python3", "-c", "b'x' * 200_000_000"]))
        assert greedy.exit_code == 137
        forking = await sh(sandbox, "n=0; while [ $((n += 1)) -le 40 ]; do sleep 60 & done")
        assert b"fork" in forking.stderr
        [container] = json.loads(engine.run("inspect", f"retinue-{sandbox.info.key}"))
        assert container["HostConfig"]["NanoCpus"] == 500_000_000


async def test_no_variable_is_on_a_command_line_or_in_the_engines_record(
    engine, provider, tmp_path, monkeypatch
):
    log = tmp_path / "log"
    script(tmp_path / "docker", f'echo "$*" >>{log}; exec {shutil.which("docker")} "$@"')
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    async with sandbox_of(provider, env={"A": "hush-a"}, labels={"run": "demo"}) as sandbox:
        assert (await sh(sandbox, "echo $A $B", env={"B": "hush-b"})).stdout == b"hush-a hush-b\n"
        record = engine.run("inspect", engine.run("ps", "-q", "--filter=label=run=demo").strip())
    assert "exec" in log.read_text()
    assert "hush" not in record + log.read_text()


async def test_rival_hosts_make_one_container_which_another_root_does_not_list(
    engine, provider, root, tmp_path
):
    spec, rival = new_spec(), DockerProvider(root)
    info, same = await asyncio.gather(provider.create(spec), rival.create(spec))
    assert info == same
    assert len(engine.run("ps", "--all", "--quiet").split()) == 1
    assert await DockerProvider(tmp_path / "other").list({}) == []
    assert (await sh(Sandbox(provider, info), "true")).exit_code == 0
    await rival.delete(spec.key)
    with pytest.raises(SandboxGone):
        await provider.read(spec.key, "file", limit=1)


async def test_a_delete_after_a_cancelled_create_leaves_nothing(engine, provider):
    spec = new_spec()
    creating = asyncio.create_task(provider.create(spec))
    await until(lambda: engine.run("ps", "--all", "--quiet", "--filter=label=retinue.key"))
    creating.cancel()
    await provider.delete(spec.key)
    assert engine.run("ps", "--all", "--quiet") == ""


async def test_the_default_image_is_built_on_first_use_and_keeps_its_variables(
    engine, provider, tmp_path, monkeypatch
):
    (folder := tmp_path / "image").mkdir()
    (folder / "Dockerfile").write_text(f"FROM {images.default_name()}\nENV BUILT={tmp_path}\n")
    monkeypatch.setattr(images, "DEFAULT_IMAGE_FOLDER", folder)
    async with sandbox_of(provider) as sandbox:
        assert (await sh(sandbox, 'printf "$BUILT"')).stdout.decode() == str(tmp_path)


def test_the_dockerfile_under_deploy_is_the_one_in_the_package():
    assert (Path(__file__).parents[2] / "deploy/sandbox").samefile(images.DEFAULT_IMAGE_FOLDER)


async def test_an_image_that_is_missing_or_unfit_is_told_with_its_mend(engine, provider):
    empty = io.BytesIO()
    tarfile.open(fileobj=empty, mode="w").close()
    engine.run("import", "-", "empty", stdin=empty.getvalue())
    for options, fault in [
        ({"image": "--privileged"}, "is not an image name"),
        ({"image": "Not:a:name"}, "cannot be pulled; correct the name"),
        ({"image": "empty"}, r"empty lacks python3.*add that to its Dockerfile"),
        ({"env": {"PATH": "/nowhere"}}, "lacks bash, git, cat"),
        ({"resources": Resources(cpu_cores=9999)}, "sandbox.resources.*CPUs"),
        ({"resources": Resources(disk_gb=1)}, "sandbox.resources.diskGB"),
        ({"options": {"arguments": "--gpus=all"}}, "a list of words"),
        ({"programs": (Path("/no/such"),)}, "does not exist"),
        ({"programs": (Path("/"),)}, "agents must not see"),
    ]:
        with pytest.raises(BadInput, match=fault):
            await provider.check(new_spec(**options))
    assert engine.run("ps", "--all", "--quiet") == ""


async def test_a_stopped_engine_is_told_and_not_taken_for_a_gone_sandbox(
    provider, tmp_path, monkeypatch
):
    assert await engine_answers()
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/s")
    assert not await engine_answers()
    for call in provider.check(new_spec()), provider.stop("key", "name"), provider.delete("key"):
        with pytest.raises(Unavailable, match="does not answer; start Docker"):
            await call


async def test_a_machine_with_no_engine_is_told_to_install_one(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert not await engine_answers()
    with pytest.raises(BadInput, match="`docker` or `podman` command on PATH; install one"):
        await DockerProvider(tmp_path).check(new_spec())


@pytest.mark.parametrize("engine", ["podman"], indirect=True)
async def test_podman_works_under_the_name_docker(engine, tmp_path, monkeypatch):
    script(tmp_path / "docker", f'exec {engine.env["PATH"]}/podman "$@"')
    monkeypatch.setenv("PATH", str(tmp_path))
    async with sandbox_of(DockerProvider(tmp_path / "root")) as sandbox:
        assert (await sh(sandbox, "id -un")).stdout == b"agent\n"
