import pytest

from retinue.forges.address import Address
from retinue.forges.github import GitHub
from retinue.models.connections import new_http_client
from tests.forges.github import TOKEN, running_github
from tests.repo.workspaces.repositories import repository


@pytest.fixture
async def github(tmp_path):
    async with running_github(repository(tmp_path / "repo")) as running:
        yield running


@pytest.fixture
async def forge(github):
    async with new_http_client() as http:
        yield GitHub(http, Address.of(github.url), lambda: TOKEN)
