import random

import pytest

from retinue.core.payloads.patches import CONFLICTS_FOLDER, Merge, Revision
from retinue.repo.workspaces import WorkspaceError, apply, collect, merge, summarize
from tests.repo.workspaces.repositories import repository, sh, tree

FILES = r"""
mkdir dir; seq 100 > long; seq 200 300 > dir/x; echo a > a; echo b > b; ln -s a link
printf '\0\1\2' > binary; printf '\0' > 'odd "é'; echo old > NEWS
printf 'NEWS merge=union\n*.bat eol=crlf\n* conflict-marker-size=3\n' > .gitattributes
seq 9 > run.bat
"""
CLEAN = {
    "different lines": ["sed -i 1s/1/A/ long", "sed -i 50s/5/B/ long", "sed -i 99s/9/C/ long"],
    "a rename, a mode and an edit": ["sed -i 1s/1/A/ long", "chmod +x long", "mv long moved"],
    "a deletion, a binary file and a link": ["rm a", r"printf '\3' >> binary", "ln -sf b link"],
    "the same change twice": ["echo new > new; rm -f b", "echo new > new; rm -f b"],
    "a converted file": ["sed -i 1s/1/A/ run.bat", "sed -i 9s/9/B/ run.bat"],
    "merge=union": ["echo one >> NEWS", "echo two >> NEWS"],
    "no change at all": ["true", "true"],
}
CONFLICTING = {
    "the same line": ["echo one > a", "echo two > a", "echo three > a"],
    "the same new file": ["echo one > new", "echo two > new"],
    "an edit and a deletion": ["echo one > a", "rm a"],
    "a deletion and an edit": ["rm a", "echo two > a"],
    "a mode and a deletion": ["chmod +x a", "rm a"],
    "two modes of a new file": ["echo x > new", "echo x > new; chmod +x new"],
    "binary files": [r"printf 1 | tee -a binary odd*", r"printf 2 | tee -a binary odd*"],
    "links": ["ln -sf b link", "ln -sf long link"],
    "two renames": ["mv long one", "mv long two"],
    "a rename and a deletion": ["mv long one", "rm long"],
    "a file and a folder": ["echo one > new", "mkdir new; echo two > new/x"],
    "a new file in a renamed folder": ["mv dir other", "echo two > dir/y"],
}


@pytest.fixture
def repo(tmp_path):
    return repository(tmp_path / "repo", FILES)


@pytest.fixture
async def sandbox(repo, pin, laid):
    return await laid(await pin(repo))


@pytest.fixture
def revision(repo, blobs):
    async def revision(name, script, *parents):
        sh(repo, f"git reset -q --hard; git clean -qfd\n{script}\ngit add -Af")
        sh(repo, "git diff --cached --binary > ../patch")
        patch = (repo.parent / "patch").read_bytes()
        return Revision(id=name, patch=await blobs.put(patch) if patch else None, parents=parents)

    return revision


@pytest.fixture
def merged(sandbox, blobs, repo):
    async def merged(*revisions, heads=None):
        """The result, and the files of a checkout with its patch applied."""
        known = {revision.id: revision for revision in revisions}
        result = await merge(sandbox, Merge.of(heads or list(known), known), blobs)
        sh(repo, "git reset -q --hard; git clean -qfd")
        if result.patch:
            (repo.parent / "patch").write_bytes(await blobs.get(result.patch))
            sh(repo, "git apply ../patch")
        return result, tree(repo)

    return merged


async def test_independent_changes_merge_as_if_made_in_turn(revision, merged, repo):
    for case, scripts in CLEAN.items():
        result, files = await merged(*[await revision(f"r:s{n}", s) for n, s in enumerate(scripts)])
        both = await revision("all", "\n".join(scripts))
        assert (result.conflicts, result.instructions()) == ((), ""), case
        assert bool(result.patch) == bool(both.patch), case
        assert plain(files) == plain(tree(repo)), case


def plain(files):
    """`git apply` and `git checkout` differ on when they convert line endings."""
    return files | {"run.bat": files["run.bat"][1].replace(b"\r", b"")}


async def test_a_conflict_is_reported_and_keeps_every_version(revision, merged, repo):
    before = tree(repo)
    for case, scripts in CONFLICTING.items():
        revisions, written = [], []
        for number, script in enumerate(scripts):
            revisions.append(await revision(f"r:s{number}", script))
            now = plain(tree(repo))
            written += [now[path] for path in now if now[path] != plain(before).get(path)]
        result, files = await merged(*revisions)
        assert result.conflicts, case
        assert result.conflicts[0] in result.instructions(), case
        assert "still has merge conflicts" in result.summary.unresolved_reason(), case
        contents = [file[1] for file in files.values() if isinstance(file, tuple)]
        marked = b"".join(content for content in contents if b"<<<<<<< " in content)
        for version in written:
            assert version in files.values() or version[1] in marked, (case, version)


async def test_patches_that_share_earlier_work_merge_against_it(revision, merged):
    first = "seq 50 > new; echo first > a; echo first > b"
    result, files = await merged(
        await revision("first", first),
        await revision("left", f"{first}; sed -i 1s/1/L/ new; echo left > a", "first"),
        await revision("right", f"{first}; sed -i 50s/5/R/ new; echo b > b", "first"),
        heads=["left", "right"],
    )
    assert result.conflicts == ()
    assert files["new"][1].split()[::49] == [b"L", b"R0"]
    assert (files["a"][1], files["b"][1]) == (b"left\n", b"b\n")  # undoing a change is a change


async def test_a_resolved_conflict_does_not_come_back(revision, merged):
    result, files = await merged(
        await revision("one", "echo one > a"),
        await revision("two", "echo two > a"),
        await revision("resolved", "echo both > a", "one", "two"),
        await revision("later", "echo two > a; rm b", "two"),
        heads=["resolved", "later", "one"],
    )
    assert (result.conflicts, files["a"][1], "b" in files) == ((), b"both\n", False)


async def test_a_workers_patch_is_unresolved_until_markers_and_copies_are_gone(
    revision, merged, sandbox, blobs, repo, pin
):
    result, _ = await merged(
        await revision("one", "echo one > a; printf 1 >> binary; echo kept > x.log"),
        await revision(
            "two", r"echo two > a; printf 2 >> binary; printf '*.log\n.r*' > .gitignore"
        ),
    )
    await apply(sandbox, result.patch, blobs)
    assert (await sandbox.sh("cat a")).splitlines()[::4] == [
        "<<<<<<< retinue/one",
        ">>>>>>> retinue/two",
    ]
    base = await pin(repo)

    async def summary_after(script):
        await sandbox.sh(script)
        return await summarize(await collect(sandbox, base, blobs), blobs)

    copies = (f"{CONFLICTS_FOLDER}/one/binary", f"{CONFLICTS_FOLDER}/two/binary")
    assert (await summary_after("true")).unresolved == (*copies, "a")
    assert (await summary_after("echo both > a")).unresolved == copies
    summary = await summary_after(f"rm -r {CONFLICTS_FOLDER}")
    assert summary.unresolved_reason() is None
    # One side's new .gitignore does not drop the other side's file.
    assert [file.path for file in summary.files] == [".gitignore", "a", "binary", "x.log"]


async def test_a_patch_for_another_base_is_named(revision, merged, blobs):
    patch = await blobs.put(b"--- a/a\n+++ b/a\n@@ -1 +1 @@\n-other\n+x\n")
    with pytest.raises(WorkspaceError, match="the patch of T-1__id_ does not apply"):
        await merged(await revision("one", "rm b"), Revision(id="T-1 $id;", patch=patch))


def test_a_merge_needs_only_the_heads_and_their_merge_bases():
    known = {}
    for n in range(200):
        known[f"q{n}"] = Revision(id=f"q{n}", patch=None, parents=(f"q{n - 1}",) if n else ())
    known["item"] = Revision(id="item", patch=None, parents=("q150",))
    plan = Merge.of(["q199", "item", "item"], known)
    assert plan.heads == ("q199", "item")
    assert [(r.id, r.parents) for r in plan.revisions] == [
        ("q150", ()),
        ("q199", ("q150",)),
        ("item", ("q150",)),
    ]


def merge_bases(one, other, revisions):
    """As git finds them: several merge bases are themselves merged first."""
    parents = {revision.id: revision.parents for revision in revisions}

    def reach(names):
        return set(names).union(*(reach(parents[name]) for name in names))

    common = reach(one) & reach(other)
    bases = sorted(common - reach([parent for name in common for parent in parents[name]]))
    return bases, [merge_bases(bases[:n], [bases[n]], revisions) for n in range(1, len(bases))]


def test_leaving_revisions_out_never_changes_a_merge_base():
    chance = random.Random(1)
    for _ in range(300):
        known = {}
        for name in "abcdefghij":
            parents = chance.sample(list(known)[-4:], min(len(known), chance.randrange(3)))
            known[name] = Revision(id=name, patch=None, parents=tuple(parents))
        heads = chance.sample(list(known), 3)
        kept = Merge.of(heads, known).revisions
        for sides in [(heads[:1], heads[1:2]), (heads[:2], heads[2:])]:
            assert merge_bases(*sides, kept) == merge_bases(*sides, known.values())
