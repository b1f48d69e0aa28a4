import pytest

from retinue.core.errors import RetinueError
from retinue.sandboxes.registry import default_backend
from tests.needs import missing


@pytest.fixture(scope="session")
async def sandboxes(tmp_path_factory):
    """Real CLIs run only in a sandbox with no network."""
    try:
        await default_backend(tmp_path_factory.mktemp("trial"))
    except RetinueError as error:
        missing(str(error))
