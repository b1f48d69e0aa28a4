"""The content-addressed store for what is too large for history."""

from pathlib import Path

from retinue.core.errors import BadInput
from retinue.storage.blobs.directory import DirectoryStore
from retinue.storage.blobs.s3 import S3Store
from retinue.storage.blobs.store import BlobStore


def open_store(location: str) -> BlobStore:
    """The store in a folder or at `s3://bucket/prefix`. It is made when it is first used."""
    if location.startswith("s3://"):
        return S3Store(location)
    if "://" in location or not location:
        raise BadInput(f'the blob store "{location}" must be a folder or s3://bucket/prefix')
    return DirectoryStore(Path(location).expanduser())
