"""The steps in a sandbox, as the host drives them. steps.sh is their other half.

A step that changes the workspace is one command under a fixed name, so it runs once however many
attempts ask for it. An attempt uploads only to a folder of its own, so one that wakes late spoils
nothing. `collect` changes nothing, and each attempt makes its own patch.
"""

import asyncio
import operator
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Protocol

from retinue.core.payloads.workspace import Base
from retinue.core.records.failure import Failure, FailureKind
from retinue.core.records.record import BlobRef
from retinue.core.redaction import redact
from retinue.repo.workspaces.base import CommandFailed, WorkspaceError
from retinue.repo.workspaces.concurrency import all_of
from retinue.sandboxes.protocol import Command
from retinue.sandboxes.sandbox import Finished, Sandbox
from retinue.storage.blobs.store import BlobStore

PATCH_LIMIT = 256 << 20
PATHS_LIMIT = 32 << 20
STEP_SECONDS = 1800

_PIECE = 4 << 20
_UPLOADS = 3  # at once
_SCRIPT = files(__package__).joinpath("steps.sh").read_text(encoding="utf-8")


class OutputLog(Protocol):
    """Runs a command and stores its output while it runs."""

    async def run(
        self, sandbox: Sandbox, command: Command, *, name: str, label: str, shown: str
    ) -> Finished: ...


async def checkout(sandbox: Sandbox, base: Base, blobs: BlobStore) -> None:
    """Make the workspace a git checkout of the base."""
    name, folder = "workspace-lay", new_folder(sandbox)
    optional = {"conversions": base.conversions, "excludes": base.excludes, "history": base.history}
    uploads = {file: ref for file, ref in optional.items() if ref}
    words = ["lay", folder, "sha256" if len(base.commit or "") == 64 else "sha1"]
    for number, checkout in enumerate(base.checkouts):
        for part, pack in enumerate(checkout.packs):
            stem = f"{number}/pack-{checkout.commit}-{part}"
            uploads |= {f"{stem}.pack": pack.objects, f"{stem}.idx": pack.index}
        words += [checkout.path, checkout.commit]
    await upload(sandbox, uploads, blobs, to=folder, unless_started=name)
    await run_step(sandbox, words, "check out the repository", name=name)


async def set_up(
    sandbox: Sandbox,
    commands: Sequence[str],
    *,
    env: Mapping[str, str],
    timeout: float,
    log: OutputLog | None = None,
) -> None:
    """Run each command once, for at most `timeout` seconds, and note what they left."""
    await run_commands(sandbox, "setup", commands, env=env, timeout=timeout, log=log)
    await run_step(sandbox, ["note_setup"], "note what setup left", name="workspace-note")


async def run_commands(
    sandbox: Sandbox,
    key: str,
    commands: Sequence[str],
    *,
    env: Mapping[str, str],
    timeout: float,
    log: OutputLog | None,
    suffix: str = "",
) -> None:
    """Run the commands of `workspace.<key>` once each, named `workspace-<key>-<n><suffix>`."""
    for number, line in enumerate(commands):
        argv = ["sh", "-c", 'exec sh -c -- "$1" 2>&1', "sh", line]
        command = Command(argv=argv, env=env, timeout=timeout)
        name = f"workspace-{key}-{number}{suffix}"
        if log:
            done = await log.run(sandbox, command, name=name, label=key, shown=line)
        else:
            done = await sandbox.run(command, name=name)
        if done.exit_code or done.timed_out:
            what = f"workspace.{key}[{number}], `{redact(line)}`,"
            raise CommandFailed(
                _failure("setup" if key == "setup" else "install", what, done, timeout)
            )


async def apply(
    sandbox: Sandbox, patch: BlobRef, blobs: BlobStore, *, again: bool = False
) -> tuple[str, ...]:
    """Write a patch's files. Returns every path that it changes; a rename changes two."""
    name, folder = f"workspace-apply-{patch.digest[-32:]}{'-again' * again}", new_folder(sandbox)
    result = f"{_state(sandbox)}/{name}"
    await upload(sandbox, {"patch": patch}, blobs, to=folder, unless_started=name)
    await run_step(sandbox, ["apply", folder, result], "apply the patch", name=name)
    return await read_paths(sandbox, result, "the list of paths that the patch changes")


async def read_paths(sandbox: Sandbox, file: str, what: str) -> tuple[str, ...]:
    """The NUL-terminated paths in a file of the sandbox."""
    listing = b"".join([piece async for piece in download(sandbox, file, PATHS_LIMIT, what)])
    return tuple(listing.decode(errors="backslashreplace").split("\0")[:-1])


async def collect(
    sandbox: Sandbox,
    base: Base,
    blobs: BlobStore,
    retry: Callable[[Callable[[], Awaitable[BlobRef]]], Awaitable[BlobRef]] = operator.call,
) -> BlobRef | None:
    """What changed since setup, as a patch against the base. None if nothing did.

    `retry` may repeat the copy to the blob store, without the patch being made again.
    """
    folder = new_folder(sandbox)
    against = base.commit or "an empty folder"
    size = (
        await run_step(sandbox, ["collect", folder], f"make the patch against {against}")
    ).strip()
    if size == b"0":
        return None
    # The size that the sandbox reports only saves a download, which enforces the limit itself.
    if size.isdigit() and int(size[:20]) > PATCH_LIMIT:
        raise _too_large("the patch", PATCH_LIMIT)
    file = f"{folder}/patch"
    return await retry(lambda: blobs.put(download(sandbox, file, PATCH_LIMIT, "the patch")))


def _state(sandbox: Sandbox) -> str:
    return f"{sandbox.info.home}/.retinue-workspace"


def new_folder(sandbox: Sandbox) -> str:
    return f"{_state(sandbox)}/{uuid.uuid4().hex}"


async def run_step(
    sandbox: Sandbox,
    words: Sequence[str],
    purpose: str,
    *,
    name: str | None = None,
    functions: str = "",
) -> bytes:
    """Call the shell function `words[0]`, from steps.sh or from the extra script `functions`."""
    script = f'{_SCRIPT}\n{functions}\n"$@"'
    argv = ["sh", "-c", script, "retinue", sandbox.info.workspace, _state(sandbox), *words]
    done = await sandbox.run(Command(argv=argv, timeout=STEP_SECONDS), name=name)
    if done.exit_code or done.timed_out:
        raise WorkspaceError(
            _failure("error", f"cannot {purpose}: the step", done, STEP_SECONDS).reason
        )
    return done.stdout


def _failure(kind: FailureKind, what: str, done: Finished, timeout: float) -> Failure:
    how = f"timed out after {timeout:g} s" if done.timed_out else f"exited {done.exit_code}"
    # Cut after redacting, or the cut could leave half of a secret unrecognised.
    output = redact((done.stdout + done.stderr).decode(errors="replace")).strip()[-4000:]
    message = f"{what} {how}" if output else f"{what} {how}, with no output"
    return Failure(kind=kind, message=message, output=output)


async def upload(
    sandbox: Sandbox,
    refs: Mapping[str, BlobRef],
    blobs: BlobStore,
    *,
    to: str,
    unless_started: str | None = None,
) -> None:
    """Copy blobs into the folder `to`, unless the named command that reads them has started."""
    room = asyncio.Semaphore(_UPLOADS)

    async def send(name: str, ref: BlobRef) -> None:
        async with room:
            pieces = blobs.stream(ref)
            piece = await anext(pieces, b"")
            while piece:  # the next piece is fetched while this one is written
                writing = sandbox.write(f"{to}/{name}", piece, append=True)
                _, piece = await asyncio.gather(writing, anext(pieces, b""))

    if unless_started:
        with suppress(LookupError):
            await sandbox.provider.attach(sandbox.info.key, unless_started)
            return
    await all_of(send(name, ref) for name, ref in refs.items())


async def download(sandbox: Sandbox, path: str, limit: int, what: str) -> AsyncIterator[bytes]:
    for offset in range(0, limit + 1, _PIECE):
        try:
            piece = await sandbox.read(path, offset=offset, limit=_PIECE)
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise WorkspaceError(f"cannot read {what} from the sandbox: {error}") from None
        if offset + len(piece) > limit:
            raise _too_large(what, limit)
        yield piece
        if len(piece) < _PIECE:
            return


def _too_large(what: str, limit: int) -> WorkspaceError:
    return WorkspaceError(
        f"{what} is over the limit of {limit >> 20} MiB; "
        "delete large or generated files, or add them to .gitignore"
    )
