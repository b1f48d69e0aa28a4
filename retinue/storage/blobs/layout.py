"""The stored format, which is the same in a folder and in a bucket.

store.json            {"format": 1, "id": "<random>"}
sha256/ab/abcd...     the content, under its digest
namespaces/<id>       an empty file for each Temporal namespace that uses the store
"""

import asyncio
import hashlib
import json
import re
import uuid
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import IO
from urllib.parse import quote, unquote

from retinue.core.errors import BadInput
from retinue.core.records.record import BlobRef
from retinue.storage.blobs.store import BlobMissing, StoreUnavailable

FORMAT = 1
MARKER = "store.json"
CONTENT = "sha256"
NAMESPACES = "namespaces"
PIECE = 4 << 20


def new_marker() -> bytes:
    return json.dumps({"format": FORMAT, "id": uuid.uuid4().hex}).encode() + b"\n"


def identity_in(marker: bytes, store: str) -> str:
    try:
        fields = json.loads(marker)
        if fields["format"] > FORMAT:
            raise BadInput(
                f"the blob store {store} has format {fields['format']}, and this Retinue reads "
                f"formats up to {FORMAT}; upgrade Retinue"
            )
        return str(fields["id"])
    except (ValueError, LookupError, TypeError):
        raise BadInput(
            f"{MARKER} in {store} is damaged or is not Retinue's; "
            "restore it, or choose another place for the blob store"
        ) from None


def key_of(ref: BlobRef) -> str:
    match = re.fullmatch(r"sha256:([0-9a-f]{64})", ref.digest)
    if not match:
        raise BadInput(f"{ref.digest[:80]!r} is not a blob digest: sha256: and 64 hex digits")
    return f"{CONTENT}/{match[1][:2]}/{match[1]}"


def ref_at(key: str, size: int) -> BlobRef | None:
    """The blob stored under `key`, or None for a stray file."""
    match = re.fullmatch(rf"{CONTENT}/([0-9a-f]{{2}})/(\1[0-9a-f]{{62}})", key)
    return BlobRef(digest=f"sha256:{match[2]}", size=size) if match else None


def namespace_key(namespace_id: str) -> str:
    return f"{NAMESPACES}/{quote(namespace_id, safe='')}"


def namespaces_at(names: Iterable[str]) -> set[str]:
    """The namespace ids for the names of files in `NAMESPACES`. Hidden files are not ours."""
    return {unquote(name) for name in names if not name.startswith(".")}


def missing(ref: BlobRef, store: str) -> BlobMissing:
    return BlobMissing(
        f"the blob store {store} does not hold {ref.digest}; "
        "it was deleted, or the run used another store"
    )


def ref_of(content: bytes) -> BlobRef:
    return BlobRef(digest=f"sha256:{hashlib.sha256(content).hexdigest()}", size=len(content))


async def spool(content: bytes | AsyncIterable[bytes], file: IO[bytes], store: str) -> BlobRef:
    """Write content to a file, since its name is known only after its last byte."""
    digest = hashlib.sha256()

    def write(piece: bytes) -> None:
        try:
            file.write(piece)
            file.flush()
        except OSError as error:
            message = f"cannot write a blob for the store {store}: {error}"
            raise StoreUnavailable(message) from error

    async def take(piece: bytes) -> None:
        await asyncio.gather(
            asyncio.to_thread(digest.update, piece), asyncio.to_thread(write, piece)
        )

    if isinstance(content, bytes):
        await take(content)
    else:
        async for piece in content:
            await take(piece)
    return BlobRef(digest=f"sha256:{digest.hexdigest()}", size=file.tell())


async def verified(pieces: AsyncIterable[bytes], ref: BlobRef, store: str) -> AsyncIterator[bytes]:
    """Yield a blob's chunks, and withhold the last one until the digest is verified."""
    digest = hashlib.sha256()
    held = b""
    async for piece in pieces:
        if held:
            yield held
        await asyncio.to_thread(digest.update, piece)
        held = piece
    if f"sha256:{digest.hexdigest()}" != ref.digest:
        raise BlobMissing(f"{ref.digest} is damaged in the blob store {store}; restore it")
    if held:
        yield held
