"""Replies of S3 that MinIO does not give, from a server on loopback."""

import os

import pytest
from starlette.responses import Response

from retinue.core.errors import BadInput, Unavailable
from retinue.serving import listen, serving
from retinue.storage.blobs import open_store


@pytest.fixture
async def replies(monkeypatch):
    """The status and error code of each reply to come."""
    queue = []

    async def app(scope, receive, send):
        status, code = queue.pop(0)
        await Response(f"<Error><Code>{code}</Code></Error>", status)(scope, receive, send)

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    listener = listen()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{listener.getsockname()[1]}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-key-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret-key")
    async with serving(app, listener):
        yield queue


async def test_a_missing_right_or_an_expired_token_is_named(replies):
    store = open_store("s3://bucket/prefix")
    replies.append((403, "AccessDenied"))  # for a missing key, without s3:ListBucket
    with pytest.raises(BadInput, match="s3:ListBucket"):
        await store.identity()
    replies.append((400, "ExpiredToken"))
    with pytest.raises(Unavailable, match="have expired; restart the host"):
        await store.identity()

    store._identity = "known"
    replies.append((403, "AccessDenied"))
    with pytest.raises(BadInput, match="s3:ListBucket"):
        await store.namespaces()


async def test_a_server_without_conditional_writes_is_named(replies, monkeypatch):
    monkeypatch.setattr("retinue.storage.blobs.s3._RETRIES", 0)
    replies += [(404, "NoSuchKey"), (501, "NotImplemented")]
    with pytest.raises(BadInput, match="conditional writes"):
        await open_store("s3://bucket/prefix").identity()


@pytest.mark.usefixtures("replies")
def test_an_empty_key_is_refused(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "")
    with pytest.raises(BadInput, match="AWS_SECRET_ACCESS_KEY is set but empty"):
        open_store("s3://bucket/prefix")
