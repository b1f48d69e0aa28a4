"""The branches that a batch's record gives, in a real repository."""

import pytest

from retinue import BadInput, apply
from retinue.core.graph.models.workspace import Workspace
from retinue.core.payloads.batch import Alone, Backlog, BatchProgress, Item, ItemState
from retinue.core.records.failure import Failure
from retinue.core.records.outcome import Output
from retinue.core.records.spend import Spend
from retinue.journal.archive import Archive
from retinue.journal.batch_view import BatchView
from retinue.repo.workspaces import pin
from retinue.runtime.client.lookup import OpenedBatch
from retinue.storage.blobs.directory import DirectoryStore
from tests.repo.workspaces.repositories import repository, sh


class NoJournals(Archive):
    def __init__(self):
        pass

    async def journal(self, run_id=None):
        return []


@pytest.fixture
def landed(tmp_path, monkeypatch):
    """Records a batch that landed a, b (after a), c, and d, which fails alone.

    Without merging they passed, and d comes after b and c.
    """
    blobs = DirectoryStore(tmp_path / "blobs")

    async def adding(names):
        diff = "diff --git a/{0} b/{0}\nnew file mode 100644\n--- /dev/null\n+++ b/{0}\n"
        return await blobs.put(
            "".join((diff + "@@ -0,0 +1 @@\n+x\n").format(n) for n in names).encode()
        )

    async def landed(repo, merge=True, **keys):
        base = await pin(Workspace(repo=str(repo), **keys), blobs, allowed=None, scratch=tmp_path)
        alone = [
            Alone(items=(0,), trees=(await adding("a"),)),
            Alone(items=(0, 1), trees=(await adding("a"), await adding("ab"))),
            Alone(items=(2,), trees=(await adding("c"),)),
            Alone(items=(3,), failure=Failure(kind="check", message="test_d fails")),
        ]
        items = [Item(id=n, task=f"Add {n}", issue=f"#{i}") for i, n in enumerate("abcd", 1)]
        states = [
            ItemState(
                index=index,
                id=item.id,
                stage="landed",
                run_ids=(f"night.{item.id}",),
                output=Output(content="This does not fix #41."),
                tree=await adding("abcd"[: index + 1]),
                position=index,
                alone=alone[index],
            )
            for index, item in enumerate(items)
        ]
        if not merge:
            items[1:4:2] = (
                items[1].model_copy(update={"after": ("a",)}),
                items[3].model_copy(update={"after": ("b", "c")}),
            )
            for state, start in zip(states, ["", "a", "", "abc"], strict=True):
                state.stage, state.alone, state.patch = (
                    "passed",
                    None,
                    await adding(start + state.id),
                )
                state.merge_base = await adding(start) if start else None
        graph = {"workspace": {"repo": str(repo)}}
        backlog = Backlog(graph=graph, items=items, checks=(), checks_of=(), budgets={})
        tree, given = states[-1].tree, {"caps": {}, "merge": merge, "spent": Spend()}
        progress = BatchProgress(backlog=tree, base=base, items=states, landed_tree=tree, **given)
        view = BatchView(batch_id="night", backlog=backlog, progress=progress, ended="completed")

        async def opened(settings, name):
            return OpenedBatch(view, blobs, NoJournals())

        monkeypatch.setattr("retinue.jobs.apply.open_run_or_batch", opened)

    return landed


async def test_each_item_gets_a_branch_on_the_items_that_it_depends_on(landed, tmp_path):
    repo = repository(tmp_path / "repo")
    await landed(repo)

    made = await apply("night", branch="n", each=True)
    again = await apply("night", branch="n", each=True)

    assert [each.branch for each in made.each] == ["n/a", "n/b", "n/c"]
    assert made.left_out == {"d": "without the other items, test_d fails"}
    assert sh(repo, "git rev-parse n/b~ n/c~") == sh(repo, "git rev-parse n/a main")
    assert sh(repo, "git diff --name-only main n/c") == "c"
    assert "fix issue 41.\n\nCloses #2\n" in sh(repo, "git log -1 --format=%B n/b")
    assert (again.added, again.warnings) == (0, ())


async def test_with_no_merging_each_branch_has_the_tree_of_the_items_own_run(landed, tmp_path):
    repo = repository(tmp_path / "repo")
    await landed(repo, merge=False)

    with pytest.raises(BadInput, match="use --each"):
        await apply("night", branch="n")
    made = await apply("night", branch="n", each=True)

    assert [len(each.commits) for each in made.each] == [1, 2, 1, 2]
    assert sh(repo, "git rev-parse n/b~ n/c~") == sh(repo, "git rev-parse n/a main")
    assert sh(repo, "git diff --name-only n/d~ n/d") == "d"
    assert sh(repo, "git diff --name-only main n/d").split() == list("abcd")


async def test_uncommitted_work_is_listed_and_a_secret_in_it_needs_a_waiver(landed, tmp_path):
    repo = repository(tmp_path / "repo")
    sh(repo, "echo draft > draft")
    await landed(repo, includeUncommitted=True)
    made = await apply("night", branch="plain")
    token = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"
    sh(repo, f"echo TOKEN={token} > creds.env")
    await landed(repo, includeUncommitted=True)

    with pytest.raises(BadInput, match=r"secret: .*creds\.env.*retinue rebase night"):
        await apply("night", branch="b")
    assert sh(repo, "git branch --list b") == ""
    await apply("night", branch="b", waive=["secret"])

    assert [each.id for each in made.commits] == sh(
        repo, "git rev-list --reverse main..plain"
    ).split()
    assert (made.added, made.commits[0].subject) == (5, "Uncommitted changes")
    log = sh(repo, "git log b")
    assert "Waived by the user (secret)" in log
    assert token not in log
