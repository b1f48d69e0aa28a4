"""The difference between two patches, checked against `git show`."""

import subprocess

import pytest

from retinue.core.graph.models.workspace import Workspace
from retinue.repo.workspaces.diffs import Diffs
from retinue.repo.workspaces.pinning import pin
from tests.journal.reports.samples import Blobs
from tests.repo.workspaces.repositories import repository, sh

COMMIT = "git add -A; git -c user.name=t -c user.email=t@example.org commit -qm step"
REPETITIVE = "for n in $(seq 100); do printf 'def f():\\n    pass\\n\\n\\n'; done > long.py"
STEPS = [
    f"{REPETITIVE}; echo run > tool; seq 200 260 > added; printf '\\0a' > bin",
    "sed -i '110s/pass/one/;290s/pass/two/' long.py",
    "chmod +x tool",
    "mv added renamed",
    "echo other > unrelated",
    "sed -i 3d old; echo 1 >> 'é \"q\"'",
    "sed -i 40d old; printf 2 >> 'é \"q\"'; printf '\\0b' > bin",
    "mv old moved; rm tool; ln -s bin tool",
    "git checkout HEAD~8 -- old; rm moved unrelated",
]


class Store(Blobs):
    async def put(self, content):
        whole = content if isinstance(content, bytes) else b"".join([it async for it in content])
        return super().put(whole)


def git(repo, *words):
    options = ["--binary", "--full-index", "-M"]
    return subprocess.run(["git", *words, *options], cwd=repo, capture_output=True).stdout


async def test_each_step_has_the_diff_of_its_commit(tmp_path):
    repo, blobs = repository(tmp_path / "repo", "seq 50 > old; seq 9 > 'é \"q\"'"), Store()
    base = await pin(Workspace(repo=str(repo)), blobs, allowed=None, scratch=tmp_path)
    diffs, before = Diffs(blobs), None

    for step in STEPS:
        sh(repo, f"{step}; {COMMIT}")
        after = await blobs.put(git(repo, "diff", base.commit, "HEAD"))

        assert await diffs.between(base, before, after) == git(repo, "show", "--format="), step
        before = after


@pytest.mark.parametrize("in_submodule", [True, False])
async def test_it_needs_no_plain_repository(in_submodule, tmp_path):
    blobs, base = Store(), None
    head = "diff --git a/sub/f b/sub/f\nnew file mode 100644\n--- /dev/null\n+++ b/sub/f\n"
    old, new = f"{head}@@ -0,0 +1 @@\n+a\n", f"{head}@@ -0,0 +1,2 @@\n+a\n+b\n"
    if in_submodule:
        inner, repo = repository(tmp_path / "inner", "echo a > f"), repository(tmp_path / "repo")
        sh(repo, f"git -c protocol.file.allow=always submodule -q add {inner} sub; {COMMIT}")
        base = await pin(Workspace(repo=str(repo)), blobs, allowed=None, scratch=tmp_path)
        head = "diff --git a/sub/f b/sub/f\n--- a/sub/f\n+++ b/sub/f\n"
        old, new = f"{head}@@ -1 +1 @@\n-a\n+c\n", f"{head}@@ -1 +1,2 @@\n-a\n+c\n+b\n"

    refs = [await blobs.put(patch.encode()) for patch in (old, new)]
    summary = await Diffs(blobs).summary(base, *refs)

    assert [file.line() for file in summary.files] == ["modified sub/f (+1 -0)"]
