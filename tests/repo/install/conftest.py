import os

import pytest

from retinue.repo.install import indexes
from tests.repo.install.index import package_index
from tests.repo.workspaces.repositories import repository


@pytest.fixture
def repo(tmp_path):
    """A project that needs the package `alpha`, and whose `answer` is wrong."""
    return repository(tmp_path / "repo", "echo alpha > requirements.txt; echo 41 > answer")


@pytest.fixture
async def index(monkeypatch):
    """An index that this machine's pip is set up to use, in place of any other."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        if name != "PIP_CERT":
            monkeypatch.delenv(name)
    # test_host_settings.py asks the other programs, which takes most of a second for each install.
    ask = indexes._ask
    monkeypatch.setattr(indexes, "_ask", lambda argv: ask(argv) if argv[-1] == "list" else None)
    async with package_index() as served:
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", served.url)
        yield served
