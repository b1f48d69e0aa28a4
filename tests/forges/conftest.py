import pytest

from tests.forges.github import running_github
from tests.repo.workspaces.repositories import repository


@pytest.fixture
async def github(tmp_path):
    async with running_github(repository(tmp_path / "repo")) as running:
        yield running
