import os

import pytest

from retinue.sandboxes.tangle import api, turn
from tests.sandboxes.clouds.fake_daytona import FakeDaytona
from tests.sandboxes.clouds.fake_tangle import FakeTangle


@pytest.fixture(autouse=True)
def no_real_account(request, monkeypatch):
    if not request.node.get_closest_marker("live"):
        for name in [name for name in os.environ if name.startswith(("TANGLE_", "DAYTONA_"))]:
            monkeypatch.delenv(name)
        monkeypatch.setattr(api, "FIRST_PAUSE", 0.01)
        monkeypatch.setattr(turn, "RECONNECT_SECONDS", 0.01)


@pytest.fixture
async def tangle():
    async with FakeTangle() as fake:
        yield fake


@pytest.fixture
async def daytona():
    async with FakeDaytona() as fake:
        yield fake


@pytest.fixture(params=[FakeTangle, FakeDaytona], ids=["tangle", "daytona"])
async def cloud(request):
    async with request.param() as fake:
        yield fake
