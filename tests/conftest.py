"""Every test gets a clean environment, and those that ask get a real Temporal server."""

import gc
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import structlog

from retinue.core import redaction
from tests.repo.workspaces.repositories import repository
from tests.runs import Cli, embedded_server, leftovers

gc.set_threshold(50_000)  # as the command line does; it saves much CPU
# Many container images forbid bytecode files. Each `retinue` process would then compile the source.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

_MEMORY = "/dev/shm"
_MODELS = ("OPENAI_", "ANTHROPIC_", "OPENROUTER_", "OLLAMA_")
_FOREIGN = ("RETINUE_", "TEMPORAL_", "NGROK_", "OTEL_", *_MODELS)
_CLOUDS = ("TANGLE_", "DAYTONA_", "VERCEL_", "SPRITE", "CLOUDFLARE_")
# Fixtures of these names start a host, a sandbox, a server or a browser.
_SLOW_FIXTURES = {
    *("own_home", "shared_server", "browser", "page", "server", "store", "small_disk"),
    *("sandbox", "sandboxes", "new_sandbox", "provider", "engine", "inside"),
    *("cloud", "daytona", "sbx", "sprites", "tangle", "vercel"),
}


def pytest_configure():
    """The tests are bound by the CPU, of which these two settings save about a tenth."""
    with suppress(AttributeError, OSError):  # Linux then switches between processes less often
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    if "TMPDIR" not in os.environ and _can_hold_the_tests_files(_MEMORY):
        os.environ["TMPDIR"] = tempfile.tempdir = _MEMORY


def _can_hold_the_tests_files(folder):
    if not os.access(folder, os.W_OK) or os.statvfs(folder).f_flag & os.ST_NOEXEC:
        return False
    return min(shutil.disk_usage(folder).free, psutil.virtual_memory().available) > 8 << 30


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        fixtures = set(item.fixturenames)
        quick = "fakes" in fixtures or item.get_closest_marker("quick")
        if fixtures & _SLOW_FIXTURES and not quick:
            item.add_marker("slow")
    # The file with the 75 s tool goes first, so that the others run while it waits. Files that wait
    # for nothing go last, so that no core is idle at the end.
    waits = {it.path for it in items if it.get_closest_marker("slow") or "fakes" in it.fixturenames}
    items.sort(key=lambda it: (it.path.name != "test_tools_at_scale.py", it.path not in waits))


def pytest_collection_finish():
    gc.freeze()  # or each full collection would scan all modules and tests again


def pytest_sessionfinish():
    gc.freeze()  # so that the exit does not scan what the tests have left


@pytest.fixture(autouse=True)
def clean_environment(request, monkeypatch, tmp_path_factory):
    """No test sees the keys, the settings or the home of whoever runs it."""
    foreign = _FOREIGN if request.node.get_closest_marker("live") else _FOREIGN + _CLOUDS
    for name in list(os.environ):
        if name.startswith(foreign) and name != "RETINUE_CACHE":
            monkeypatch.delenv(name)
    monkeypatch.setenv("RETINUE_HOME", str(tmp_path_factory.getbasetemp() / "unused-home"))
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", os.devnull)
    structlog.reset_defaults()  # what `capture_logs` leaves would count as a program's own
    # Each home has a secret, and redaction would search for those of all earlier tests.
    monkeypatch.setattr(redaction, "_secrets", [*redaction._secrets])
    monkeypatch.setattr(redaction, "_from_graphs", {*redaction._from_graphs})
    # A check that is broken for good would be waited for until the test's timeout.
    monkeypatch.setattr("retinue.workflows.checks.judge.WAIT_FOR_VERDICT", 2)


@pytest.fixture(scope="session")
async def shared_server(tmp_path_factory):
    """The embedded server, started once for each test process."""
    async with embedded_server(tmp_path_factory.mktemp("server")) as state:
        yield state


@pytest.fixture
async def own_home(tmp_path_factory, monkeypatch):
    """A new RETINUE_HOME with no Temporal configured, so that Retinue starts a server in it.

    A test that leaves a sandbox behind fails.
    """
    from retinue.host.config.home import Home
    from retinue.host.config.settings import Settings
    from retinue.runtime.client.embedded_server import EmbeddedServer
    from retinue.runtime.wiring import provider_of

    path = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("RETINUE_HOME", str(path))
    yield path
    home, left = Home(Settings.model_construct(home=path)), leftovers(path)
    await EmbeddedServer(home).stop()
    for backend in ("local", "process"):
        provider = provider_of(backend, home)
        for info in await provider.list({}):
            await provider.delete(info.key)
    assert not left


@pytest.fixture
def home(own_home, shared_server, monkeypatch) -> Path:
    """A new RETINUE_HOME on the shared server. Run ids and task queues must be unique there."""
    monkeypatch.setenv("TEMPORAL_ADDRESS", shared_server.address)
    monkeypatch.setenv("RETINUE_UI_URL", shared_server.ui_url)
    return own_home


@pytest.fixture
async def client(shared_server):
    """A Temporal client that knows nothing of Retinue."""
    from temporalio.client import Client

    return await Client.connect(shared_server.address)


@pytest.fixture
async def cli(own_home, tmp_path):
    """Runs `retinue` as a user would, in `tmp_path`. Ask for `home` too, for the shared server."""
    runner = Cli(tmp_path)
    yield runner
    await runner.aclose()


@pytest.fixture
def restored(own_home, tmp_path):
    """The home of release 5b31fde, with its own server, and the batches `finished` and `open`."""
    from tests.compatibility.stored.restore import restore

    return restore(own_home, tmp_path / "repo")


@pytest.fixture
def no_indexes(monkeypatch):
    """Saves the second that asking pip and npm takes, for an install that needs no network."""
    from retinue.repo.install import build

    monkeypatch.setattr(build, "read_host_indexes", build.HostIndexes)


@pytest.fixture(scope="session")
def unchanged_repo(tmp_path_factory):
    """A repository with one commit, for tests that only read it."""
    return repository(tmp_path_factory.mktemp("repo"))


@pytest.fixture
def fakes(home, unchanged_repo, monkeypatch):
    """Hosts in this process run fake activities. A test that leaves a fake sandbox fails."""
    from retinue.runtime import pollers
    from tests.fake_activities import FakeActivities

    made = FakeActivities(unchanged_repo)
    monkeypatch.setattr(pollers, "ACTIVITIES", [*map(made.in_place_of, pollers.ACTIVITIES)])
    yield made
    assert not made.sandboxes
