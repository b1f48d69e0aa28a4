"""Committing patches to a branch of a real repository."""

import shutil
import tempfile

import pytest

from retinue import BadInput
from retinue.repo.workspaces.branches import Change, Repository
from tests.needs import missing
from tests.repo.workspaces.repositories import fingerprint, repository, sh

WORK = "echo two >> file; printf '\\0\\1' > blob; "
WORK += "chmod +x file; ln -s file link; printf 'a \\r\\n' > crlf"


async def commit_to_branch(repo, name, base, steps, blobs, work_id="night", sign=True):
    target = await Repository.open(repo, base, blobs, sign=sign)
    changes = [Change(await target.tree(patch), message) for patch, message in steps]
    return await target.commit(name, changes, work_id)


@pytest.fixture
def change(blobs, tmp_path):
    """Gives the change that a script makes to a clone, and the tree that it leaves."""

    async def change(repo, script, message="Change it\n"):
        clone = tmp_path / "clone"
        sh(tmp_path, f"rm -rf clone; cp -a {repo} clone; rm -rf clone/.git/hooks")
        sh(clone, f"git add -A; git commit -qm start --allow-empty; {script}; git add -A")
        sh(clone, "git diff --cached --binary --full-index > ../patch")
        patch = await blobs.put((tmp_path / "patch").read_bytes())
        return (patch, message), sh(clone, "git write-tree")

    return change


async def test_the_branch_has_the_checked_trees_and_nothing_else_changes(
    pin, blobs, change, tmp_path
):
    repo = repository(tmp_path / "repo", "echo one > file; mkdir sub; echo x > sub/x")
    base = await pin(repo)
    (first, one), (second, two) = await change(repo, WORK), await change(repo, f"{WORK}; rm sub/x")
    sh(repo, "echo later > file; git commit -qam later; echo staged > sub/x; git add sub/x")
    sh(repo, "git config apply.whitespace fix; git config core.fileMode false")
    sh(repo, "git config core.autocrlf true")
    for hook in ("reference-transaction", "post-index-change", "pre-commit", "post-commit"):
        sh(
            repo,
            f"printf '#!/bin/sh\\ntouch {tmp_path}/ran\\n' > .git/hooks/{hook}",
        )
    sh(repo, "chmod +x .git/hooks/*")

    def untouched():
        files = fingerprint(repo)
        return {
            path: files[path] for path in files if ".git" not in path.parts or path.name == "index"
        }

    before = untouched()
    partial = await commit_to_branch(repo / "sub", "night/1", base, [first], blobs)
    whole = await commit_to_branch(repo, "night/1", base, [first, second], blobs)
    again = await commit_to_branch(repo, "night/1", base, [first, second], blobs)

    assert (partial.added, whole.added, again.added) == (1, 1, 0)
    assert again.commits == whole.commits == (*partial.commits, sh(repo, "git rev-parse night/1"))
    assert sh(repo, "git rev-parse night/1^{tree} night/1~^{tree} night/1~2").split() == [
        two,
        one,
        base.commit,
    ]
    assert untouched() == before
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("prepare", "name", "said"),
    [
        ("true", "main", "holds other commits"),
        ("git branch b; git commit -q --allow-empty -m x; git branch -f b", "b", "holds other"),
        ("git branch a/b", "a", "cannot create"),
        ("git checkout -q --orphan b", "b", "is checked out"),
        ("true", "a..b", "not a valid branch name"),
        ("true", "--force", "not a valid branch name"),
    ],
)
async def test_another_branch_is_never_overwritten(
    prepare, name, said, pin, blobs, change, tmp_path
):
    repo = repository(tmp_path / "repo")
    base, (first, _) = await pin(repo), await change(repo, "echo two > file")
    refs = sh(repo, f"{prepare}; git for-each-ref")

    with pytest.raises(BadInput, match=said):
        await commit_to_branch(repo, name, base, [first], blobs)

    assert sh(repo, "git for-each-ref") == refs


async def test_uncommitted_work_in_the_base_becomes_a_commit_of_its_own(
    pin, blobs, change, tmp_path
):
    repo = repository(tmp_path / "repo")
    sh(repo, "echo draft > draft")
    base, (first, tree) = await pin(repo, include_uncommitted=True), await change(repo, WORK)
    other = repository(tmp_path / "other", "echo other > other")
    objects = sh(other, "git count-objects")

    with pytest.raises(BadInput, match="does not have the base commit"):
        await commit_to_branch(other, "b", base, [first], blobs)
    await commit_to_branch(repo, "b", base, [(None, "Uncommitted changes\n"), first], blobs)

    assert sh(other, "git count-objects") == objects
    assert sh(repo, "git rev-parse b^{tree}") == tree
    assert sh(repo, "git fsck --strict; git log --format=%s b").splitlines()[-3:] == [
        "Change it",
        "Uncommitted changes",
        "first",
    ]


@pytest.mark.parametrize("path", ["lib/file", "lib/new"])
async def test_a_change_inside_a_submodule_is_refused(path, pin, blobs, change, tmp_path):
    library = repository(tmp_path / "library")
    repo = repository(
        tmp_path / "repo", f"git -c protocol.file.allow=always submodule -q add {library} lib"
    )
    flat = repository(tmp_path / "flat", "mkdir lib; echo one > lib/file")
    first, _ = await change(flat, f"echo two > {path}")

    with pytest.raises(BadInput, match="submodules 'lib'"):
        await commit_to_branch(repo, "b", await pin(repo), [first], blobs)


async def test_only_a_tip_that_the_same_work_made_is_replaced(pin, blobs, change, tmp_path):
    repo = repository(tmp_path / "repo")
    base, (first, _) = await pin(repo), await change(repo, "touch a")
    (second, _), (other, tree) = await change(repo, "touch a b"), await change(repo, "touch a c")
    made = await commit_to_branch(repo, "b", base, [first, second], blobs)

    with pytest.raises(BadInput, match="holds other commits"):
        await commit_to_branch(repo, "b", base, [first, other], blobs, "another")
    sh(repo, "git worktree add -q ../tree b")
    with pytest.raises(BadInput, match="is checked out"):
        await commit_to_branch(repo, "b", base, [first], blobs)
    sh(tmp_path / "tree", "git commit -q --amend -m 'My words'; git checkout -q --detach")
    with pytest.raises(BadInput, match="holds other commits"):
        await commit_to_branch(repo, "b", base, [first, other], blobs)
    sh(repo, f"git branch -f b {made.commits[1]}")
    redone = await commit_to_branch(repo, "b", base, [first, other], blobs)
    assert sh(repo, "git rev-parse b^{tree}") == tree
    dropped = await commit_to_branch(repo, "b", base, [first], blobs)

    assert (redone.commits[0], redone.added, redone.old_tip) == (
        made.commits[0],
        1,
        made.commits[1],
    )
    assert (sh(repo, "git rev-parse b"), dropped.old_tip) == (made.commits[0], redone.commits[1])


async def test_commits_are_signed_with_a_gpg_key(pin, blobs, change, tmp_path, monkeypatch):
    shutil.which("gpg") or missing("gpg is not on PATH")
    repo = repository(tmp_path / "repo")
    base, (first, _) = await pin(repo), await change(repo, "touch a")
    sh(repo, "git config commit.gpgSign true; git config user.signingKey me@example.org")
    with tempfile.TemporaryDirectory() as keys:  # the path of its agent's socket must be short
        monkeypatch.setenv("GNUPGHOME", keys)
        gpg = f"export GNUPGHOME={keys};"
        try:
            sh(repo, f"{gpg} gpg --batch --passphrase '' --quick-gen-key me@example.org ed25519")
            made = await commit_to_branch(repo, "b", base, [first], blobs)
            again = await commit_to_branch(repo, "b", base, [first], blobs)
            assert sh(repo, f"{gpg} git log -1 --format=%G? b") == "G"
        finally:
            sh(repo, f"{gpg} gpgconf --kill gpg-agent")
    assert (again.commits, again.added) == (made.commits, 0)


async def test_commits_are_signed_once_if_git_is_set_to_sign(pin, blobs, change, tmp_path):
    repo = repository(tmp_path / "repo")
    base, (first, _) = await pin(repo), await change(repo, "touch a")
    sh(repo, "git config commit.gpgSign true; git config gpg.format ssh")
    sh(repo, f"git config user.signingKey {tmp_path}/key")

    with pytest.raises(BadInput, match="pass --no-sign"):
        await commit_to_branch(repo, "b", base, [first], blobs)
    await commit_to_branch(repo, "plain", base, [first], blobs, sign=False)
    sh(tmp_path, "ssh-keygen -q -t ed25519 -N '' -f key; echo \"me $(cat key.pub)\" > signers")
    made = await commit_to_branch(repo, "b", base, [first], blobs)
    again = await commit_to_branch(repo, "b", base, [first], blobs)

    verify = f"git -c gpg.ssh.allowedSignersFile={tmp_path}/signers log -1 --format=%G?"
    assert sh(repo, f"{verify} b; {verify} plain") == "G\nN"
    assert (again.commits, again.added) == (made.commits, 0)
