import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest
from structlog.testing import capture_logs

from retinue.core.errors import Unavailable
from retinue.storage.programs import conda_program, installed, npm_package

INSTALLER = """
import asyncio, sys
from retinue.storage.programs import installed
async def fill(folder):
    (folder / "half").touch()
    print("filling", file=sys.stderr, flush=True)
    sys.stdin.read()
asyncio.run(installed("tool", fill))
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RETINUE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


async def fill(folder):
    await asyncio.sleep(0)
    (folder / "bin").mkdir()
    (folder / "bin" / "tool").touch(0o700)


async def installer():
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", INSTALLER, stdin=pipe, stderr=pipe
    )
    await process.stderr.readuntil(b"filling")
    return process


async def test_tasks_that_ask_at_once_install_once_and_say_so(cache):
    with capture_logs() as logs:
        folders = await asyncio.gather(*(installed("tool", fill) for _ in range(5)))
    assert set(folders) == {cache / "programs" / "tool"}
    assert [entry["event"] for entry in logs] == ["installing", "installed"]


@pytest.mark.usefixtures("cache")
async def test_a_process_waits_for_another_that_is_installing():
    other = await installer()
    waiting = asyncio.create_task(installed("tool", fill))
    assert not (await asyncio.wait([waiting], timeout=0.2))[0]
    other.stdin.close()
    assert [path.name for path in (await waiting).glob("[!.]*")] == ["half"]
    assert await other.wait() == 0


@pytest.mark.usefixtures("cache")
async def test_an_install_that_was_killed_is_done_again():
    other = await installer()
    other.kill()
    assert await other.wait() == -signal.SIGKILL
    assert [path.name for path in (await installed("tool", fill)).glob("[!.]*")] == ["bin"]


async def test_anyone_may_run_it_whatever_the_umask(cache):
    before = os.umask(0o077)
    try:
        tool = await installed("tool", fill) / "bin" / "tool"
    finally:
        os.umask(before)
    for path in (tool, *tool.parents[:4]):
        assert path.stat().st_mode & 0o777 == 0o755
    assert tool.parents[3] == cache


async def test_a_name_cannot_leave_the_cache_or_meet_another(cache):
    folders = {await installed(name, fill) for name in ("..", "../a", "a/b", "a-b", "")}
    assert [folder.parent for folder in folders] == [cache / "programs"] * 5


async def test_a_cache_that_cannot_be_written_names_the_mend(cache):
    cache.touch()
    with pytest.raises(Unavailable, match="set RETINUE_CACHE"):
        await installed("tool", fill)


async def test_a_conda_program_runs_and_is_then_found_without_the_installer():
    prefix = await conda_program("ripgrep")
    assert subprocess.check_output([prefix / "bin" / "rg", "--version"]).startswith(b"ripgrep")
    again = (
        "import asyncio, sys; from retinue.storage.programs import conda_program\n"
        "asyncio.run(conda_program('ripgrep')); sys.exit('rattler' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", again], check=True)


async def test_a_conda_version_that_does_not_exist_is_named():
    with pytest.raises(Unavailable, match=r"cannot install ripgrep=0\.0\.1 from conda-forge"):
        await conda_program("ripgrep", "0.0.1")


async def test_an_npm_package_is_installed_at_its_version():
    folder = await npm_package("is-number", "7.0.0")
    package = json.loads((folder / "node_modules/is-number/package.json").read_text())
    assert package["version"] == "7.0.0"


@pytest.mark.usefixtures("cache")
async def test_npm_runs_no_scripts_and_its_complaint_is_passed_on(tmp_path, monkeypatch):
    for name in ("npm", "node"):
        (tmp_path / name).write_text('#!/bin/sh\necho "refused $*"; exit 1\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "confstr_names", {})  # as on macOS
    with pytest.raises(Unavailable, match=r"refused .*--ignore-scripts.*--os=linux.* -- tool@1"):
        await npm_package("tool", "1", platform="linux")
