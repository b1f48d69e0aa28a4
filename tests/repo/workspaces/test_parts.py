from retinue.repo.workspaces import apply, collect
from retinue.repo.workspaces.parts import changed_between, file_with, paths_with, select_part
from tests.repo.workspaces.repositories import repository


async def test_a_part_of_a_patch_has_only_the_matching_paths(tmp_path, pin, laid, blobs):
    files = "mkdir tests; seq 50 > tests/moved; echo old | tee tests/old code"
    base = await pin(repository(tmp_path / "repo", files))
    worker, check = await laid(base), await laid(base)
    await worker.sh("echo earlier | tee tests/earlier other")
    earlier = await collect(worker, base, blobs)
    await worker.sh("echo fixed > code")
    untested = await collect(worker, base, blobs)
    await worker.sh("mv tests/moved moved; echo new > 'tests/n é'; chmod +x tests/old")
    patch = await collect(worker, base, blobs)

    assert await select_part(check, untested, ["tests/"], blobs, start=earlier) is None
    part = await select_part(check, patch, ["tests/"], blobs, start=earlier)
    changed = await apply(check, part, blobs)
    assert changed == ("other", "tests/earlier", "tests/moved", "tests/n é", "tests/old")
    assert await paths_with(check, None, blobs) == ("code", "tests/moved", "tests/old")
    assert {"other", "tests/earlier"} < set(await paths_with(check, earlier, blobs))
    assert await changed_between(check, earlier, untested, blobs) == ("code",)
    files = [(None, "code"), (None, "other"), (untested, "code")]
    assert [await file_with(check, *each, blobs) for each in files] == [b"old\n", b"", b"fixed\n"]
