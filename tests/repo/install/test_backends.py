"""One install on every kind of backend: a copy, an image layer and an archive."""

from contextlib import AsyncExitStack
from datetime import timedelta

import pytest

from retinue.host.config.home import Home
from retinue.host.config.settings import load_settings
from retinue.runtime.inventory import clear_installs
from retinue.runtime.wiring import provider_of
from retinue.sandboxes import KeepsSnapshots
from retinue.sandboxes.local import provider as local
from tests.end_to_end.projects import patch_text
from tests.repo.install.projects import FIX, installing, logged
from tests.repo.workspaces.repositories import sh
from tests.runs import run_scripted, team
from tests.sandboxes.clouds.fake_daytona import FakeDaytona
from tests.sandboxes.docker_engine import docker_engine  # noqa: F401

pytestmark = pytest.mark.usefixtures("home", "no_indexes")

# Like an editable install, `show` and `link` hold the absolute path of the workspace.
INSTALL = {
    "tools": ["ripgrep"],
    "run": [
        'mkdir -p node_modules/.bin "odd [dir]"; printf \'#!/bin/sh\\ncat "%s/answer"\' "$PWD" '
        '> node_modules/.bin/show; chmod +x node_modules/.bin/show; ln -s "$PWD/answer" ~/link',
        'echo made > "odd [dir]/new"; echo pinned >> requirements.txt',
        "touch ${TMPDIR:-/tmp}/t; rg --version > ~/version; sleep 600 > /dev/null 2>&1 &",
    ],
    "inputs": ["requirements.txt"],
    "path": ["node_modules/.bin"],
}
CHECK = """set -ex
[ "$(show)" = 42 ]; [ "$(cat ~/link)" = 42 ]; [ ! -e ${TMPDIR:-/tmp}/t ]
rg ripgrep ~/version; rg pinned requirements.txt; rg made "odd [dir]/new"
"""


@pytest.mark.parametrize("backend", ["local-copy", "process", "docker", "daytona"])
async def test_sandboxes_start_from_the_install_and_gc_clears_it(
    backend, repo, home, monkeypatch, request
):
    async with AsyncExitStack() as stack:
        if backend == "docker":
            request.getfixturevalue("docker_engine")
        elif backend == "daytona":
            for name, value in (await stack.enter_async_context(FakeDaytona())).env.items():
                monkeypatch.setenv(name, value)
        elif backend == "local-copy":
            monkeypatch.setattr(local, "can_overlay", lambda *_: False)
        backend, data = backend.partition("-")[0], installing(repo, INSTALL, CHECK)
        script = team(f"echo 0 > ~/version && echo : >> node_modules/.bin/show && {FIX}")
        outcome, _ = await run_scripted(script, data, backend=backend)
        if backend in ("process", "docker"):  # the cache of archives, and of a provider's snapshots
            sh(repo, "touch more; git add more; git commit -qm second")
            outcome, _ = await run_scripted(script, data, backend=backend)
            lines = await logged(outcome.run_id, home)
            (used,) = [text for label, text in lines if label == "install"]
            assert used.startswith("Using the cached install")

        assert outcome.result.kind == "winner", outcome
        assert (await patch_text(home, outcome.result.out.patch)).count("diff --git") == 1
        await assert_gc_clears(home, backend)


async def assert_gc_clears(path, backend):
    home = Home(load_settings())
    assert await clear_installs(home, None, timedelta(hours=1)) == []
    (entry,) = await clear_installs(home, None, timedelta())
    assert entry.size > 0
    assert list(path.glob("installs/*.json")) == []
    if isinstance(provider := provider_of(backend, home), KeepsSnapshots):
        assert not await provider.has_snapshot(entry.environment.key)
