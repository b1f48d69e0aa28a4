"""`RETINUE_HOME`: what Retinue keeps on this machine between processes."""

import os
import secrets
import time
import uuid
from contextlib import suppress
from pathlib import Path

from retinue.core.errors import BadInput
from retinue.core.graph.errors import quoted
from retinue.core.redaction import protect
from retinue.host.config.locks import try_lock
from retinue.host.config.settings import Settings
from retinue.storage.blobs import open_store
from retinue.storage.blobs.store import BlobStore

FORMAT = 1
_ABANDONED = 3600  # seconds
_OLD = 90 * 86_400


class Home:
    """The folders, machine id and secret in `RETINUE_HOME`."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.path = settings, settings.home
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if (found := self._fixed("format", str(FORMAT))) != str(FORMAT):
                raise BadInput(
                    f"{self.path} has format {quoted(found)}, and this release of Retinue knows "
                    f"only format {FORMAT}. Upgrade Retinue, or set RETINUE_HOME to another folder"
                )
            # It names this machine's task queues, so it must outlast restarts and new host names.
            self.machine = self._fixed("machine", uuid.uuid4().hex[:10])
        except (OSError, UnicodeError) as error:
            raise BadInput(f"RETINUE_HOME ({self.path}) cannot be used: {error}") from None

    @property
    def private_queues(self) -> str:
        """The name prefix of task queues that belong to one process on this machine."""
        return f"retinue-{self.machine}-"

    def folder(self, name: str) -> Path:
        (self.path / name).mkdir(mode=0o700, exist_ok=True)
        return self.path / name

    def secret(self) -> bytes:
        given = self.settings.secret
        # Stripped, since one host may get it from a file that ends in a line break.
        secret = (
            given.get_secret_value().strip()
            if given
            else self._fixed("secret", secrets.token_hex(32))
        )
        protect(secret)
        return secret.encode()

    def blobs(self) -> BlobStore:
        return open_store(self.settings.blobs or str(self.path / "blobs"))

    def tidy(self) -> None:
        """Remove old logs and notes, and the leases that killed processes left. It blocks."""
        for file in (*self.path.glob("logs/*.log"), *self.path.glob("answered/*")):
            with suppress(OSError):
                if time.time() - file.stat().st_mtime > _OLD:
                    file.unlink()
        for lease in self.folder("leases").iterdir():
            with suppress(OSError):
                if time.time() - lease.stat().st_mtime > _ABANDONED and (lock := try_lock(lease)):
                    with lock:
                        lease.unlink()

    def _fixed(self, name: str, first: str) -> str:
        """Read a file that is written once, by the first process that needs it."""
        file = self.path / name
        if not file.exists():
            write_whole(file, first + "\n", replace=False)
        return file.read_text().strip()


def write_whole(file: Path, text: str, *, replace: bool = True) -> None:
    """Write a private file atomically, so that no reader or crash sees a partial one."""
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
