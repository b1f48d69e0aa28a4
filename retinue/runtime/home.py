"""`RETINUE_HOME`: what Retinue keeps on this machine between processes."""

import os
import secrets
import uuid
from pathlib import Path

from retinue.blobs import open_store
from retinue.blobs.store import BlobStore
from retinue.errors import BadInput
from retinue.redaction import protect
from retinue.runtime.settings import Settings

FORMAT = 1


class Home:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.path = settings, settings.home
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            found = self._fixed("format", str(FORMAT))
            # It names this machine's task queues, so it must outlast restarts and new host names.
            self.machine = self._fixed("machine", uuid.uuid4().hex[:10])
        except OSError as error:
            raise BadInput(f"RETINUE_HOME ({self.path}) cannot be used: {error}") from None
        if found != str(FORMAT):
            raise BadInput(
                f'{self.path} has format "{found[:20]}", and this release of Retinue knows only '
                f"format {FORMAT}. Upgrade Retinue, or set RETINUE_HOME to another folder"
            )

    @property
    def private_queues(self) -> str:
        """How the names begin of the task queues that belong to one process on this machine."""
        return f"retinue-{self.machine}-"

    def folder(self, name: str) -> Path:
        (self.path / name).mkdir(mode=0o700, exist_ok=True)
        return self.path / name

    def secret(self) -> bytes:
        given = self.settings.secret
        secret = given.get_secret_value() if given else self._fixed("secret", secrets.token_hex(32))
        protect(secret)
        return secret.encode()

    def blobs(self) -> BlobStore:
        return open_store(self.settings.blobs or str(self.path / "blobs"))

    def _fixed(self, name: str, first: str) -> str:
        """The content of a file that the first process to need it writes, once and for all."""
        file = self.path / name
        if not file.exists():
            write_whole(file, first + "\n", replace=False)
        return file.read_text().strip()


def write_whole(file: Path, text: str, *, replace: bool = True) -> None:
    """Write a private file so that no reader, and no crash, ever sees a part of it."""
    draft = file.with_name(f".{file.name}.{uuid.uuid4().hex}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "w", encoding="utf-8") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        (os.replace if replace else os.link)(draft, file)
    except FileExistsError:
        pass
    finally:
        draft.unlink(missing_ok=True)
