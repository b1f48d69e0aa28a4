"""What holds for both stores, and then what is particular to each."""

import asyncio
import hashlib
import os
import random
import shutil
import sys
import tracemalloc
from datetime import UTC, datetime
from pathlib import Path

import pytest
from obstore.store import LocalStore, from_url

from retinue.core.errors import BadInput, Unavailable
from retinue.core.records.record import BlobRef
from retinue.core.redaction import redact
from retinue.storage.blobs import open_store
from retinue.storage.blobs.store import BlobMissing
from tests.needs import until

FORMAT_1 = Path(__file__).parent / "format_1"
MIB = 1 << 20


@pytest.fixture(params=["folder", "bucket"])
def location(request, tmp_path):
    if request.param == "bucket":
        return request.getfixturevalue("bucket")
    return str(tmp_path / "new" / "blobs")


@pytest.fixture
def store(location):
    return open_store(location)


@pytest.fixture
def raw(location):
    """The store's files, behind its back."""
    if "://" in location:
        return from_url(location, client_options={"allow_http": True})
    return LocalStore(location, mkdir=True)


def ref_of(content):
    return BlobRef(digest=f"sha256:{hashlib.sha256(content).hexdigest()}", size=len(content))


async def listed(store):
    return {ref: stored async for ref, stored in store.entries()}


@pytest.mark.parametrize("content", [b"", b"\xff\x00 bytes\r\n"])
async def test_content_comes_back_under_its_digest(store, location, content):
    assert await store.put(content) == ref_of(content)
    assert await open_store(location).get(ref_of(content)) == content


async def test_a_large_blob_streams_in_and_out_in_bounded_memory(store):
    piece, sent, received = random.Random(0).randbytes(MIB + 1), hashlib.sha256(), hashlib.sha256()

    async def pieces():
        for _ in range(96):
            sent.update(piece)
            yield piece

    tracemalloc.start()
    try:
        ref = await store.put(pieces())
        async for part in store.stream(ref):
            assert len(part) <= 4 * MIB
            received.update(part)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert ref == BlobRef(digest=f"sha256:{sent.hexdigest()}", size=96 * len(piece))
    assert received.digest() == sent.digest()
    assert peak < 48 * MIB


async def test_a_put_that_breaks_off_stores_nothing_and_keeps_its_own_error(store):
    async def pieces():
        yield b"half"
        raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        await store.put(pieces())
    assert await listed(store) == {}


async def test_storing_again_renews_the_age(store):
    ref = await store.put(b"again")
    first = (await listed(store))[ref]
    assert abs((datetime.now(UTC) - first).total_seconds()) < 3600

    async def renewed():
        await store.put(b"again")
        return (await listed(store))[ref] > first

    await until(renewed)


async def test_a_deleted_blob_is_missing_and_strays_are_not_listed(store, raw):
    kept, gone = await store.put(b"kept"), await store.put(b"gone")
    await raw.put_async("sha256/ab/notes.txt", b"stray")
    await store.delete(gone)
    await store.delete(gone)
    assert list(await listed(store)) == [kept]
    with pytest.raises(BlobMissing, match=gone.digest):
        await store.get(gone)


async def test_damage_is_found_before_it_is_handed_out_and_a_put_mends_it(store, raw):
    ref = await store.put(b"right")
    await raw.put_async(f"sha256/{ref.digest[7:9]}/{ref.digest[7:]}", b"wrong")
    with pytest.raises(BlobMissing, match="damaged"):
        await anext(store.stream(ref))
    await store.put(b"right")
    assert await store.get(ref) == b"right"


@pytest.mark.parametrize("digest", ["sha256:../store.json", f"sha256:{'a' * 64}\n", "md5:ab"])
async def test_a_malformed_digest_never_becomes_a_path(store, digest):
    for method in (store.get, store.delete):
        with pytest.raises(BadInput, match="not a blob digest"):
            await method(BlobRef(digest=digest, size=1))


async def test_those_who_make_a_store_at_once_agree_on_its_identity(location):
    identities = await asyncio.gather(*(open_store(location).identity() for _ in range(8)))
    assert len(set(identities)) == 1
    assert await open_store(f"{location}-other").identity() not in identities


async def test_a_store_of_format_1_opens(store, raw):
    for file in filter(Path.is_file, FORMAT_1.rglob("*")):
        await raw.put_async(file.relative_to(FORMAT_1).as_posix(), file.read_bytes())
    content = b"Stored in format 1.\n"
    assert await store.identity() == "5d1c7a0e9b3f4c62a8e4f07b19d2c3a6"
    assert list(await listed(store)) == [ref_of(content)]
    assert await store.get(ref_of(content)) == content


@pytest.mark.parametrize(
    ("marker", "message"),
    [(b'{"format": 2}', r"has format 2.*upgrade Retinue"), (b"[", r"store\.json .* is damaged")],
)
async def test_a_newer_or_unknown_format_is_refused(store, raw, marker, message):
    await raw.put_async("store.json", marker)
    with pytest.raises(BadInput, match=message):
        await store.put(b"new")


@pytest.mark.parametrize("location", ["", "gs://bucket", "s3://", "s3://id:key@bucket/prefix"])
def test_a_location_of_another_kind_is_refused(location):
    with pytest.raises(BadInput, match="s3://bucket/prefix"):
        open_store(location)


async def test_a_folder_store_is_private(tmp_path):
    await open_store(str(tmp_path / "blobs")).put(b"private")
    assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")} == {0o700, 0o600}


async def test_processes_share_a_folder(tmp_path):
    script = """if True:
        import asyncio, sys
        from retinue.storage.blobs import open_store
        async def main(store):
            for number in range(20):
                content = bytes([number]) * 100_000
                assert await store.get(await store.put(content)) == content
        asyncio.run(main(open_store(sys.argv[1])))"""
    argv = (sys.executable, "-c", script, tmp_path)
    writers = [await asyncio.create_subprocess_exec(*argv) for _ in range(2)]
    assert [await writer.wait() for writer in writers] == [0, 0]
    assert len(await listed(open_store(str(tmp_path)))) == 20
    assert not list((tmp_path / "incoming").iterdir())


async def test_drafts_that_a_crash_left_are_cleared_once_old(tmp_path):
    root = shutil.copytree(FORMAT_1, tmp_path / "blobs")
    (root / "incoming").mkdir()
    for name in ("old", "young"):
        (root / "incoming" / name).touch()
    os.utime(root / "incoming" / "old", (0, 0))
    await open_store(str(root)).identity()
    assert os.listdir(root / "incoming") == ["young"]


async def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Unavailable, match=f"blob store {tmp_path}/file/blobs"):
        await open_store(f"{tmp_path}/file/blobs").put(b"")


async def test_wrong_keys_are_named_and_redacted(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    with pytest.raises(BadInput, match="check AWS_ACCESS_KEY_ID"):
        await open_store(bucket).put(b"")
    assert redact("not-the-secret") == "[redacted]"


@pytest.mark.usefixtures("bucket")
async def test_a_missing_bucket_is_named():
    with pytest.raises(Unavailable, match=r"s3://absent/x; check that the bucket exists"):
        await open_store("s3://absent/x").identity()


def test_a_missing_extra_names_the_mend(monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    with pytest.raises(BadInput, match=r"pip install .*\[s3\]"):
        open_store("s3://bucket")


async def test_namespaces_are_registered_by_name_and_are_not_blobs(store, location):
    assert await store.namespaces() == set()
    for name in ("one", "one", "team.a1b2/c d"):
        await store.register_namespace(name)

    assert await open_store(location).namespaces() == {"one", "team.a1b2/c d"}
    assert [entry async for entry in store.entries()] == []
    for name in ("team.a1b2/c d", "never-registered"):
        await store.forget_namespace(name)
    assert await store.namespaces() == {"one"}
