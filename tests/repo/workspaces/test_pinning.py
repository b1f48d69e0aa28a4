import os

import pytest

from retinue.core.errors import BadInput, Unavailable
from retinue.core.graph.models.workspace import Workspace
from retinue.repo import workspaces
from tests.repo.workspaces.repositories import fingerprint, repository, sh, tree

ADD_SUBMODULE = "git -c protocol.file.allow=always submodule -q add"


@pytest.fixture
def repo(tmp_path):
    """Two commits, the first tagged v1."""
    repo = repository(tmp_path / "a:re po", "mkdir src; echo one > src/file")
    sh(repo, "git tag -am v1 v1; echo two > src/file; git commit -qam second")
    return repo


async def check(repo, *, allowed=None, **fields):
    await workspaces.check_source(Workspace(repo=str(repo), **fields), allowed=allowed)


async def test_the_sandbox_gets_one_commit_and_nothing_else_of_the_users(repo, pin, laid):
    sh(repo, "git remote add origin https://secret@example.org/x; touch src/file")
    before, first = fingerprint(repo), sh(repo, "git rev-parse v1:src/file")
    base = await pin(repo)
    sandbox = await laid(base)
    assert base.warnings == ()
    assert await sandbox.sh("git log --format=%H") == base.commit == sh(repo, "git rev-parse HEAD")
    assert await sandbox.sh("git status --porcelain; git fsck; git remote") == ""
    assert first not in await sandbox.sh("git cat-file --batch-all-objects --batch-check")
    await sandbox.sh("echo three > src/file; git commit -qam third; git gc -q")
    assert fingerprint(repo) == before


MANY_FILES = """awk 'BEGIN {
    for (n = 1; n <= 2500; n++) { f = "file" n; for (i = n; i <= 2600; i++) print i > f; close(f) }
}'"""


@pytest.mark.parametrize("keeping", ["true", "git gc -q"])
async def test_a_large_commit_arrives_whole_in_several_packs(tmp_path, pin, laid, keeping):
    repo = repository(tmp_path / "large", MANY_FILES)
    sh(repo, keeping)
    base = await pin(repo)
    sandbox = await laid(base)
    assert len(base.checkouts[0].packs) == 3
    assert await sandbox.tree() == tree(repo)
    assert await sandbox.sh("git status --porcelain; git fsck 2>&1; git gc -q") == ""

    sh(repo, "echo more >> file1")
    changed = await laid(await pin(repo, include_uncommitted=True))
    assert await changed.tree() == tree(repo)


@pytest.mark.parametrize("ref", ["v1", "HEAD~1", "refs/tags/v1"])
async def test_a_ref_is_pinned_to_its_commit(repo, pin, ref):
    assert (await pin(repo, ref=ref)).commit == sh(repo, "git rev-parse HEAD~1")


@pytest.mark.parametrize(
    "make",
    [
        'git clone -q --bare "$FROM" copy',
        'git clone -q --depth=1 "file://$FROM" copy',
        'git clone -q --shared "$FROM" copy',
        'git clone -q --filter=blob:none "file://$FROM" copy',
        'git clone -q --sparse "$FROM" copy',
        'git -C "$FROM" worktree add -q "$PWD/copy"',
    ],
)
async def test_any_kind_of_clone_will_do(tmp_path, pin, laid, make):
    repo = repository(tmp_path / "repo", "mkdir src; echo one > src/file")
    sh(repo, "git config uploadpack.allowFilter true; git commit -q --allow-empty -m second")
    sh(tmp_path, f"FROM={repo}; {make}")
    base = await pin(tmp_path / "copy", allowed=[tmp_path])
    assert (base.commit, base.warnings) == (sh(repo, "git rev-parse HEAD"), ())
    assert await (await laid(base)).tree() == tree(repo)


async def test_a_sha256_repository_gives_a_patch(tmp_path, pin, laid, blobs):
    base = await pin(repository(tmp_path / "repo", init="--object-format=sha256"))
    sandbox = await laid(base)
    await sandbox.sh("echo two > file; git commit -qam second")
    assert b"-one\n+two\n" in await blobs.get(await workspaces.collect(sandbox, base, blobs))


async def test_a_folder_in_a_repository_gives_all_of_it(repo, pin):
    base = await pin((repo / "src").as_uri())
    assert base.checkouts == (await pin(repo)).checkouts
    assert "workers get all of it" in base.warnings[0]


async def test_a_partial_clone_is_not_made_to_fetch(tmp_path, pin):
    repo = repository(tmp_path / "repo")
    sh(repo, "git config uploadpack.allowFilter true")
    sh(tmp_path, f"git clone -q --no-checkout --filter=blob:none file://{repo} copy")
    before = fingerprint(tmp_path / "copy")
    with pytest.raises(BadInput, match="partial clone"):
        await pin(tmp_path / "copy")
    assert fingerprint(tmp_path / "copy") == before


@pytest.mark.parametrize(
    ("make", "ref", "message"),
    [
        ("true", "HEAD", "not a folder"),
        ("mkdir x", "HEAD", "not a git repository"),
        ("git init -q x", "HEAD", "no commits yet"),
        ("git init -q x", "absent", "no branch, tag or commit 'absent'"),
    ],
)
async def test_what_cannot_be_pinned_is_named_beforehand(tmp_path, make, ref, message):
    sh(tmp_path, make)
    with pytest.raises(BadInput, match=message):
        await check(tmp_path / "x", ref=ref)


async def test_another_users_repository_needs_the_trust_that_git_asks(repo, tmp_path, monkeypatch):
    if os.geteuid() == 0:
        sh(repo, "chown -R 12345 .")
    else:
        monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    with pytest.raises(BadInput, match=r"(?s)another user.*safe\.directory"):
        await check(repo)
    (tmp_path / "gitconfig").write_text(f"[safe]\ndirectory = {repo}\n")
    await check(repo)


async def test_a_host_without_git_says_so(repo, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Unavailable, match="install git"):
        await check(repo)


async def test_a_git_hook_that_starts_retinue_does_not_redirect_it(repo, pin, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(repository(repo.parent / "other") / ".git"))
    assert (await pin(repo)).commit == sh(repo, "git rev-parse HEAD")


@pytest.mark.parametrize(
    "make",
    [
        'echo "$FROM"',
        'echo "file://$FROM"',
        'echo "$PWD/../outside"',
        'echo "file://$PWD/%2e%2e/outside"',
        'echo "$PWD-too"',
        'ln -s "$FROM" x; echo "$PWD/x"',
        'git -C "$FROM" worktree add -q "$PWD/x"; echo "$PWD/x"',
        'git clone -q --shared "$FROM" x; echo "$PWD/x"',
    ],
)
async def test_a_path_must_lead_to_an_allowed_folder(tmp_path, make):
    path = sh(tmp_path / "allowed", f"FROM={repository(tmp_path / 'outside')}; {make}")
    with pytest.raises(BadInput, match="RETINUE_ALLOWED_REPOS"):
        await check(path, allowed=[tmp_path / "allowed"])


async def test_allowing_a_folder_does_not_allow_the_repository_around_it(repo, pin):
    for allowed in ([], [repo / "src"]):
        with pytest.raises(BadInput, match="RETINUE_ALLOWED_REPOS"):
            await pin(repo / "src", allowed=allowed)


@pytest.fixture
def dirty(tmp_path):
    repo = repository(
        tmp_path / "repo",
        "echo '*.log' > .gitignore; mkdir dir; for f in edited gone moved to-dir dir/x; do "
        "echo $f > $f; done",
    )
    sh(
        repo,
        """echo staged > edited; git add edited; echo more >> edited; rm gone; git mv moved 'm v'
        rm -r to-dir dir; mkdir to-dir; echo x > to-dir/x; ln -s to-dir dir
        echo new > new; echo x > ignored.log; echo x > forced.log; git add -f forced.log""",
    )
    return repo


async def test_uncommitted_changes_are_left_out_with_a_warning(dirty, pin):
    base = await pin(dirty)
    assert base.commit == sh(dirty, "git rev-parse HEAD")
    assert "'edited'" in base.warnings[0]
    assert "includeUncommitted" in base.warnings[0]


async def test_uncommitted_changes_are_included_on_request(dirty, pin, laid, blobs):
    before = fingerprint(dirty)
    base = await pin(dirty, include_uncommitted=True)
    assert base == await pin(dirty, include_uncommitted=True)
    assert fingerprint(dirty) == before
    sandbox = await laid(base)
    (dirty / "ignored.log").unlink()
    assert await sandbox.tree() == tree(dirty)

    await sandbox.sh("echo agent | tee -a edited new")
    patch = await workspaces.collect(sandbox, base, blobs)
    (dirty.parent / "patch").write_bytes(await blobs.get(patch))
    sh(dirty, "git apply ../patch")
    assert await sandbox.tree() == tree(dirty)


async def test_uncommitted_changes_belong_to_the_commit_that_is_checked_out(repo, pin):
    with pytest.raises(BadInput, match="to be checked out"):
        await pin(repo, ref="v1", include_uncommitted=True)
    with pytest.raises(BadInput, match="to be checked out"):
        await check(repo, ref="v1", include_uncommitted=True)


async def test_scratch_files_that_a_crash_left_are_cleared_once_old(repo, pin, tmp_path):
    sh(tmp_path / "scratch", "mkdir pin-old pin-young other; touch -t 200001010000 pin-old other")
    await pin(repo)
    assert sorted(os.listdir(tmp_path / "scratch")) == ["other", "pin-young"]
    sh(tmp_path / "scratch", "rmdir *")


@pytest.fixture
def nest(tmp_path):
    """A repository with the submodule lib, which has the submodule deep."""
    deep = repository(tmp_path / "deep")
    lib = repository(tmp_path / "lib", f"echo lib > file; {ADD_SUBMODULE} {deep} deep")
    nest = repository(tmp_path / "nest", f"{ADD_SUBMODULE} {lib} lib")
    sh(nest, "git -c protocol.file.allow=always submodule -q update --init --recursive")
    return nest


async def test_checked_out_submodules_are_laid_and_patched(nest, pin, laid, blobs):
    base = await pin(nest, allowed=[nest])
    sandbox = await laid(base)
    assert base.warnings == ()
    assert await sandbox.tree() == tree(nest)
    assert await sandbox.sh("git status --porcelain") == ""
    assert await workspaces.collect(sandbox, base, blobs) is None

    await sandbox.sh("cd lib/deep; echo two > file; git commit -qam two; echo new > ../new")
    patch = await workspaces.collect(sandbox, base, blobs)
    assert await workspaces.apply(await laid(base), patch, blobs) == ("lib/deep/file", "lib/new")
    (nest.parent / "patch").write_bytes(await blobs.get(patch))
    sh(nest, "git apply ../patch")
    assert await sandbox.tree() == tree(nest)


@pytest.mark.parametrize(
    "lose", ["git submodule -q deinit lib", "echo 'gitdir: ../../lib/.git' > lib/.git"]
)
async def test_a_submodule_that_is_absent_or_not_allowed_is_left_empty(
    nest, pin, laid, blobs, lose
):
    sh(nest, lose)
    base = await pin(nest, allowed=[nest])
    assert "the submodules 'lib' are left empty" in base.warnings[-1]
    sandbox = await laid(base)
    assert list(await sandbox.tree()) == [".gitmodules"]
    assert await workspaces.collect(sandbox, base, blobs) is None


async def test_lfs_and_other_filters_are_named(tmp_path, pin):
    attributes = r"printf '*.bin filter=lfs\n*.key filter=crypt\n' > .gitattributes"
    base = await pin(repository(tmp_path / "repo", f"{attributes}; touch a.bin a.key"))
    assert "pointers for 'a.bin'" in base.warnings[0]
    assert "filters are not run ('crypt')" in base.warnings[1]
