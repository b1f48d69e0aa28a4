"""A run in one ZIP file, which outlives Temporal's retention and needs no server.

manifest.json     {"format": 1, "runId", "histories": {workflow id: file}, "missing": [digests]}
                  Executions that continued as new are under "<workflow id>@<Temporal run id>".
journal.jsonl     one entry a line
histories/N.json  as `temporal workflow show --output json` prints them
blobs/<hex>       each blob, under its SHA-256

A batch has format 2. In place of journal.jsonl it has batch.json, and journals/N.jsonl for each of
its runs, which the manifest lists as "journals": {run id: file}.
"""

import hashlib
import json
import zipfile
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from pydantic import Field, TypeAdapter, ValidationError
from temporalio.client import Client, WorkflowHistory
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.service import RPCError

from retinue.core.errors import BadInput
from retinue.core.records.record import BlobRef, Record
from retinue.host.server_errors import workflow_not_found
from retinue.journal import entries as e
from retinue.journal.batch import ended_executions
from retinue.journal.batch_view import BatchView
from retinue.journal.chain import executions
from retinue.journal.decoding import Decoder, Unreadable
from retinue.journal.reading import read
from retinue.journal.references import References
from retinue.journal.team import RunReader
from retinue.storage.agent_log import pages
from retinue.storage.blobs.store import BlobMissing, BlobStore

FORMAT = 1
BATCH_FORMAT = 2


class Manifest(Record):
    format: int = FORMAT
    run_id: str
    histories: dict[str, str]
    missing: tuple[str, ...]  # blobs that the store no longer had
    journals: dict[str, str] = Field(default_factory=dict, exclude_if=lambda files: not files)


async def export(
    client: Client, blobs: BlobStore, run_id: str, file: IO[bytes], batch: BatchView | None = None
) -> Manifest:
    needed, histories = References(client.data_converter.payload_codec), dict[str, str]()
    run_ids = [name for item in batch.progress.items for name in item.run_ids] if batch else []
    journals = {name: f"journals/{number}.jsonl" for number, name in enumerate(run_ids)}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        if batch:
            archive.writestr("batch.json", batch.model_dump_json())
        for name, member in list(journals.items()) if batch else [(run_id, "journal.jsonl")]:
            try:
                journal = await read(client, name)
            except RPCError as error:
                if not (batch and workflow_not_found(error)):  # an item may expire before its batch
                    raise
                del journals[name]
                continue
            needed.logs |= {it.log for it in journal if isinstance(it, e.Progress) and it.log}
            archive.writestr(member, "".join(f"{it.model_dump_json()}\n" for it in journal))
        async for history in (_batch_histories if batch else _histories)(client, run_id):
            key = history.workflow_id
            key += f"@{history.run_id}" if key in histories else ""
            name = histories[key] = f"histories/{len(histories)}.json"
            archive.writestr(name, history.to_json())
            await needed.add_history(history)
        await needed.add_nested(blobs)
        for log in needed.logs:
            needed.blobs.add(log)
            with suppress(BlobMissing):
                async for _, page in pages(blobs, log):
                    needed.blobs.add(page.before or log)
        by_digest = {ref.digest: ref for ref in needed.blobs}
        missing = [
            d for d, ref in sorted(by_digest.items()) if not await _copy(ref, blobs, archive)
        ]
        manifest = Manifest(
            format=BATCH_FORMAT if batch else FORMAT,
            run_id=run_id,
            histories=histories,
            missing=tuple(missing),
            journals=journals,
        )
        archive.writestr("manifest.json", manifest.model_dump_json(indent=2))
    return manifest


async def _batch_histories(client: Client, batch_id: str) -> AsyncIterator[WorkflowHistory]:
    """Also those from before each change that was made once the batch had ended."""
    seen = set[str]()
    for last in (None, *await ended_executions(client, batch_id, "")):
        if last not in seen:
            async for history in _histories(client, batch_id, last):
                if history.run_id not in seen:
                    seen.add(history.run_id)
                    yield history


async def _histories(
    client: Client, workflow_id: str, last: str | None = None
) -> AsyncIterator[WorkflowHistory]:
    """Those of a workflow's executions, the latest first, and those of its children."""
    for run_id in reversed(await executions(client, workflow_id, last)):
        history = await client.get_workflow_handle(workflow_id, run_id=run_id).fetch_history()
        yield history
        for event in history.events:
            child = event.child_workflow_execution_started_event_attributes.workflow_execution
            if not child.workflow_id:
                continue
            try:
                async for each in _histories(client, child.workflow_id):
                    yield each
            except RPCError as error:
                if not workflow_not_found(error):  # it expires before the run's does
                    raise


async def _copy(ref: BlobRef, blobs: BlobStore, archive: zipfile.ZipFile) -> bool:
    pieces = blobs.stream(ref)
    try:
        first = await anext(pieces, b"")
        with archive.open(_name_of(ref), "w", force_zip64=True) as member:
            member.write(first)
            async for piece in pieces:
                member.write(piece)
    except BlobMissing:
        return False
    return True


def _name_of(ref: BlobRef) -> str:
    return f"blobs/{ref.digest.removeprefix('sha256:')}"


class Archive:
    """Reads what `export` wrote. Nothing is ever unpacked to disk."""

    def __init__(self, file: Path) -> None:
        self._file = file
        with self._explained():
            self._zip = zipfile.ZipFile(file)
            manifest = json.loads(self._zip.read("manifest.json"))
            if manifest["format"] > BATCH_FORMAT:
                raise BadInput(
                    f"{file} has format {manifest['format']}, and this Retinue reads formats up "
                    f"to {BATCH_FORMAT}; upgrade Retinue"
                )
            self._manifest = Manifest.model_validate(manifest)
            self.id = self._manifest.run_id

    def batch(self) -> BatchView | None:
        """None if the file holds a run."""
        if "batch.json" not in self._zip.NameToInfo:
            return None
        with self._explained():
            return BatchView.model_validate_json(self._zip.read("batch.json"))

    async def journal(self, run_id: str | None = None) -> list[e.Entry]:
        """The run's journal, or that of one of a batch's runs. It is empty if that had expired."""
        member = self._manifest.journals.get(run_id) if run_id else "journal.jsonl"
        if member is None:
            return []
        adapter, entries = TypeAdapter[e.Entry](e.Entry), []
        with self._explained():
            for line in self._zip.read(member).splitlines():
                try:
                    entries.append(adapter.validate_json(line))
                except ValidationError as error:
                    if error.errors()[0]["type"] != "union_tag_invalid":  # a newer release's kind
                        raise
        await self._protect_tokens(run_id or self.id)
        if run_id or any(isinstance(entry, e.Pinned) for entry in entries):
            return entries
        return await self._with_start_from_history(entries)

    async def _protect_tokens(self, run_id: str) -> None:
        """Reading a run's first event has the tokens in its graph redacted, as from Temporal."""
        with self._explained(), suppress(Unreadable):
            events = json.loads(self._zip.read(self._manifest.histories[run_id]))["events"]
            (first,) = WorkflowHistory.from_json(run_id, {"events": events[:1]}).events
            await RunReader(Decoder(pydantic_data_converter, run_id)).read(first)

    async def _with_start_from_history(self, entries: list[e.Entry]) -> list[e.Entry]:
        """The journal of release 0.1.0 names neither the base nor the check, but history does."""
        with self._explained(), suppress(Unreadable):  # it is, under a payload codec
            text = self._zip.read(self._manifest.histories[self.id]).decode()
            reader = RunReader(Decoder(pydantic_data_converter, self.id))
            found = [
                await reader.read(it) for it in WorkflowHistory.from_json(self.id, text).events
            ]
            start = [entry for entry in found if isinstance(entry, e.Started | e.Pinned)]
            if len(start) == 2:
                return [*start, *(entry for entry in entries if not isinstance(entry, e.Started))]
        return entries

    async def get(self, ref: BlobRef) -> bytes:
        with self._explained():
            if _name_of(ref) not in self._zip.NameToInfo:
                raise BlobMissing(f"{self._file} does not hold the blob {ref.digest}")
            with self._zip.open(_name_of(ref)) as member:
                content = member.read(ref.size + 1)
            if f"sha256:{hashlib.sha256(content).hexdigest()}" != ref.digest:
                raise ValueError(f"{ref.digest} has other content")
        return content

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, zipfile.BadZipFile, zlib.error, ValueError, KeyError, TypeError) as error:
            raise BadInput(
                f"{self._file} is damaged, or was not made by `retinue export`: {str(error)[:200]}"
            ) from None
