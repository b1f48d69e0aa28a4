"""The content-addressed store for what is too large for history."""

from pathlib import Path

from retinue.blobs.directory import DirectoryStore
from retinue.blobs.s3 import S3Store
from retinue.blobs.store import BlobStore
from retinue.errors import BadInput


def open_store(location: str) -> BlobStore:
    """The store in a folder or at `s3://bucket/prefix`. It is made when it is first used."""
    if location.startswith("s3://"):
        return S3Store(location)
    if "://" in location or not location:
        raise BadInput(f'the blob store "{location}" must be a folder or s3://bucket/prefix')
    return DirectoryStore(Path(location).expanduser())
