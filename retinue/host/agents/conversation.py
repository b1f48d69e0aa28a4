"""Saving an agent CLI's conversation files to the blob store, and restoring them in a new sandbox.

The agent can write these files, so they are untrusted. The host only copies them: it takes the
paths that the harness names, as text without secrets, up to a limit.
"""

import asyncio
import io
import re
import shlex
import zipfile
import zlib
from collections.abc import Mapping

from retinue.core.errors import BadInput, RetinueError
from retinue.core.payloads.agent import SavedConversation
from retinue.core.redaction import redact
from retinue.harnesses.protocol import Harness
from retinue.sandboxes.protocol import Command
from retinue.sandboxes.sandbox import Sandbox
from retinue.storage.blobs.store import BlobStore

MAX_BYTES = 64 << 20
MAX_FILES = 200
_PART = r"[\w%+=@,~-][\w%+=@,~.-]{0,254}"  # what a `*` matches; never `..`


class CannotSave(RetinueError):
    """The conversation is past a limit, or its files cannot be read."""


async def list_conversation(harness: Harness, sandbox: Sandbox) -> list[str]:
    """The conversation's files that are in the sandbox, sorted, by path under its home."""
    patterns = (
        "*".join(map(shlex.quote, pattern.split("*"))) for pattern in harness.conversation_files
    )
    script = (
        f'cd "$1" && for file in {" ".join(patterns)}; do\n'
        '  [ -f "$file" ] && [ ! -L "$file" ] && printf "%s\\0" "$file"\ndone'
    )
    command = Command(argv=["sh", "-c", script, "sh", sandbox.info.home], timeout=60)
    listing = (await sandbox.run(command)).stdout.decode(errors="replace")
    return sorted({path for path in listing.split("\0") if _is_conversation(harness, path)})


async def save_conversation(
    harness: Harness, sandbox: Sandbox, blobs: BlobStore
) -> SavedConversation | None:
    """None if the CLI has written nothing."""
    paths = await list_conversation(harness, sandbox)
    if len(paths) > MAX_FILES:
        raise CannotSave(f"it has over {MAX_FILES} files")
    files, room = {}, MAX_BYTES
    for path in paths:
        try:
            files[path] = await sandbox.read(f"{sandbox.info.home}/{path}", limit=room + 1)
        except OSError as error:
            raise CannotSave(f"cannot read {path}: {error.strerror or error}") from error
        if (room := room - len(files[path])) < 0:
            raise CannotSave(f"it is over {MAX_BYTES >> 20} MiB")
    if not files:
        return None
    archive = await asyncio.to_thread(_pack, files)
    stored = await blobs.put(archive)
    return SavedConversation(harness=harness.name, files=stored)


async def restore_conversation(
    saved: SavedConversation, harness: Harness, sandbox: Sandbox, blobs: BlobStore
) -> None:
    if saved.harness != harness.name or saved.files is None:
        raise BadInput(f"{harness.name} cannot resume a conversation that {saved.harness} saved")
    archive = await blobs.get(saved.files)
    for path, content in (await asyncio.to_thread(_unpack, archive, harness)).items():
        await sandbox.write(f"{sandbox.info.home}/{path}", content)


def _is_conversation(harness: Harness, path: str) -> bool:
    return any(
        re.fullmatch(f"(?:{_PART})?".join(map(re.escape, pattern.split("*"))), path)
        for pattern in harness.conversation_files
    )


def _pack(files: Mapping[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, content in files.items():
            text = redact(content.decode(errors="replace"))
            # A ZipInfo has a fixed date, so a retry stores the same blob.
            archive.writestr(zipfile.ZipInfo(path), text, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _unpack(packed: bytes, harness: Harness) -> dict[str, bytes]:
    """A workflow's input can name any blob, so the archive is checked again."""
    problem = f"the saved conversation is not one that {harness.name} can resume"
    try:
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            members = archive.infolist()
            # Replacing bytes that are not UTF-8 can triple a file.
            if len(members) > MAX_FILES or sum(m.file_size for m in members) > 3 * MAX_BYTES:
                raise BadInput(f"{problem}: it is too large")
            for member in members:
                if not _is_conversation(harness, member.filename):
                    raise BadInput(f"{problem}: it has the file {member.filename[:200]!r}")
            return {member.filename: archive.read(member) for member in members}
    except (zipfile.BadZipFile, zlib.error) as error:
        raise BadInput(f"{problem}: {error}") from None
