import pytest

from retinue.testing import ScriptedModel
from tests.durability.stage import Stage


@pytest.fixture
async def stage(cli, own_home):
    """Ask for `home` too, unless the test kills the server."""
    made = Stage(cli, own_home)
    async with ScriptedModel(made.answer) as made.model:
        yield made
