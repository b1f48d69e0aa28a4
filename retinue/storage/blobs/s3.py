"""A blob store in an S3-compatible bucket, for hosts that share no folder."""

import asyncio
import os
import re
import tempfile
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

from retinue.core import redaction
from retinue.core.errors import BadInput
from retinue.core.records.record import BlobRef
from retinue.storage.blobs import layout
from retinue.storage.blobs.store import StoreUnavailable

_SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_TOKEN")
_RETRIES = 4
_RIGHTS = "s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload and s3:ListBucket"


class S3Store:
    """`url` is `s3://bucket/prefix`. Keys, region and endpoint come from the AWS_* variables."""

    def __init__(self, url: str) -> None:
        match = re.fullmatch(r"s3://([\w.-]+)((?:/[^/]+)*)/?", url)
        if not match:
            raise BadInput("an S3 blob store is named s3://bucket/prefix, with no keys in it")
        try:
            from obstore.store import S3Store as Bucket
        except ImportError:
            raise BadInput(
                f"the blob store {url} needs the s3 extra; in Retinue's folder, run: "
                'pip install ".[s3]"'
            ) from None
        for name in _SECRETS[:2]:
            if os.environ.get(name) == "":  # it would be used for signing, and hide the role
                raise BadInput(f"{name} is set but empty; fill it in, or remove it to use a role")
        for name in _SECRETS:
            redaction.protect(os.environ.get(name, ""))
        self._url = url
        self._identity: str | None = None
        with self._explained():
            self._bucket = Bucket(
                match[1],
                prefix=match[2].strip("/") or None,
                # Plain HTTP is used only if the user's own endpoint asks for it.
                client_options={"allow_http": True, "timeout": timedelta(minutes=10)},
                # Long enough for a 503 SlowDown to pass.
                retry_config={
                    "max_retries": _RETRIES,
                    "backoff": {"init_backoff": timedelta(seconds=1)},
                },
                disable_bulk_delete=True,  # which some compatible stores lack
            )

    async def put(self, content: bytes | AsyncIterable[bytes]) -> BlobRef:
        await self.identity()
        with await asyncio.to_thread(tempfile.TemporaryFile) as file:
            ref = await layout.spool(content, file, self._url)
            file.seek(0)

            async def pieces() -> AsyncIterator[bytes]:
                while piece := await asyncio.to_thread(file.read, layout.PIECE):
                    yield piece

            # A stream is sent in parts, which costs two more requests.
            body = pieces() if ref.size > layout.PIECE else await asyncio.to_thread(file.read)
            with self._explained():
                await self._bucket.put_async(layout.key_of(ref), body, max_concurrency=4)
        return ref

    async def get(self, ref: BlobRef) -> bytes:
        return b"".join([piece async for piece in self.stream(ref)])

    def stream(self, ref: BlobRef) -> AsyncIterator[bytes]:
        return layout.verified(self._pieces(ref), ref, self._url)

    async def entries(self) -> AsyncIterator[tuple[BlobRef, datetime]]:
        await self.identity()
        with self._explained():
            async for page in self._bucket.list_async(layout.CONTENT):
                for entry in page:
                    if ref := layout.ref_at(entry["path"], entry["size"]):
                        yield ref, entry["last_modified"]

    async def delete(self, ref: BlobRef) -> None:
        await self.identity()
        with self._explained(), suppress(FileNotFoundError):
            await self._bucket.delete_async(layout.key_of(ref))

    async def identity(self) -> str:
        if self._identity is None:
            with self._explained():
                self._identity = layout.identity_in(await self._marker(), self._url)
        return self._identity

    async def register_namespace(self, namespace_id: str) -> None:
        await self.identity()
        with self._explained():
            await self._bucket.put_async(layout.namespace_key(namespace_id), b"")

    async def namespaces(self) -> set[str]:
        await self.identity()
        with self._explained():
            entries = await self._bucket.list_async(layout.NAMESPACES).collect_async()
        return layout.namespaces_at(entry["path"].rpartition("/")[2] for entry in entries)

    async def forget_namespace(self, namespace_id: str) -> None:
        with self._explained(), suppress(FileNotFoundError):
            await self._bucket.delete_async(layout.namespace_key(namespace_id))

    async def _marker(self) -> bytes:
        from obstore.exceptions import AlreadyExistsError

        try:
            found = await self._bucket.get_async(layout.MARKER)
        except FileNotFoundError:
            with suppress(AlreadyExistsError):  # another host was first
                await self._bucket.put_async(layout.MARKER, layout.new_marker(), mode="create")
            found = await self._bucket.get_async(layout.MARKER)
        return bytes(await found.bytes_async())

    async def _pieces(self, ref: BlobRef) -> AsyncIterator[bytes]:
        await self.identity()
        with self._explained():
            try:
                found = await self._bucket.get_async(layout.key_of(ref))
            except FileNotFoundError:
                raise layout.missing(ref, self._url) from None
            async for chunk in found.stream(min_chunk_size=layout.PIECE // 2):
                view = memoryview(chunk)
                for start in range(0, len(view), layout.PIECE):
                    yield bytes(view[start : start + layout.PIECE])

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError

        try:
            yield
        except (BaseError, OSError) as error:
            denied = isinstance(error, PermissionDeniedError | UnauthenticatedError)
            raise _explanation(self._url, _cause(error), denied=denied) from None


def _explanation(url: str, cause: str, *, denied: bool) -> BadInput | StoreUnavailable:
    """obstore gives some refusals no class of their own, so this reads the reply in `cause`."""
    if "ExpiredToken" in cause:  # a host with new keys can take the work over
        return StoreUnavailable(
            f"the keys of the blob store {url} have expired; restart the host with a new "
            f"AWS_SESSION_TOKEN, or use a role, whose keys are renewed: {cause}"
        )
    if denied or "403 Forbidden" in cause:
        return BadInput(
            f"the blob store {url} refused access; check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY "
            f"and that the bucket's policy allows {_RIGHTS}: {cause}"
        )
    if "501 Not Implemented" in cause:
        return BadInput(
            f"the server of the blob store {url} lacks a feature, probably conditional writes "
            f"(If-None-Match); upgrade it or use another: {cause}"
        )
    keys = (
        ""
        if "AWS_ACCESS_KEY_ID" in os.environ
        else "AWS_ACCESS_KEY_ID is not set and ~/.aws is not read, so this machine needs a role. "
        "Also "
    )
    return StoreUnavailable(
        f"cannot use the blob store {url}; {keys}check that the bucket exists, AWS_REGION and "
        f"AWS_ENDPOINT_URL: {cause}"
    )


def _cause(error: Exception) -> str:
    return redaction.redact(str(error).partition("\n\nDebug source")[0])
