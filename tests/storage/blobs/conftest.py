import os
import uuid

import pytest

from tests.storage.blobs.s3_server import s3_server


@pytest.fixture(scope="module")
async def server(tmp_path_factory):
    async with s3_server(tmp_path_factory.mktemp("s3")) as running:
        yield running


@pytest.fixture
def bucket(server, monkeypatch):
    """The URL of a new store on the server, which is all that the AWS_* variables reach."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    return f"{server.url}/team/{uuid.uuid4().hex}"
