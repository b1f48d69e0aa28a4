"""What a batch decides, with fake activities."""

from retinue.activities import MERGE_PATCHES, MODEL_TURN
from retinue.core.errors import RetinueError
from retinue.storage.blobs.directory import DirectoryStore
from tests.fake_activities import TURN, files_in
from tests.needs import until


def statuses(outcome):
    return {item.id: item.status for item in outcome.items}


def chain(*names):
    """Items that each start from the one before, and have their own name as their check."""
    return [
        {"id": name, "check": name, "after": list(names[:n][-1:])} for n, name in enumerate(names)
    ]


async def test_the_item_that_broke_an_earlier_check_goes_back_and_not_the_last_one(fakes, home):
    fakes.work = lambda name, files: files - {"c"} | {name} if name == "c~2" else files | {name}
    fakes.passes = lambda command, files: command != "a" or "c" not in files

    outcome = await fakes.batch(chain("a", "b", "c", "d"), parallel=1)

    assert set(statuses(outcome).values()) == {"landed"}
    assert [item.id for item in outcome.items if item.retries] == ["c"]
    assert await files_in(outcome.patch, DirectoryStore(home / "blobs")) == {"a", "b", "c~2", "d"}
    assert outcome.spent_total.tokens.total == 5 * TURN.tokens.total


async def test_nothing_lands_on_a_tree_whose_check_gave_no_verdict(fakes, home):
    def passes(command, files):
        if command == "a" and "b" in files:
            raise RetinueError("the sandbox is gone")
        return True

    fakes.passes = passes

    outcome = await fakes.batch(chain("a", "b"))

    assert statuses(outcome)["a"] == "landed"
    assert statuses(outcome)["b"] != "landed"
    assert "the sandbox is gone" in outcome.items[1].reason
    assert await files_in(outcome.patch, DirectoryStore(home / "blobs")) == {"a"}


async def test_a_merge_whose_sandbox_fails_is_tried_again_with_no_new_model_call(fakes):
    merge, answer = fakes[MERGE_PATCHES], fakes[MODEL_TURN]

    def merge_at_the_third_try(args):
        if len(fakes.inputs(MERGE_PATCHES)) < 3:
            raise RetinueError("the sandbox is gone")
        return merge(args)

    async def answer_together(args):  # so that both start from the base, and one must be merged
        await until(lambda: len(fakes.inputs(MODEL_TURN)) >= 2)
        return answer(args)

    fakes[MERGE_PATCHES], fakes[MODEL_TURN] = merge_at_the_third_try, answer_together

    outcome = await fakes.batch(["a", "b"])

    assert statuses(outcome) == {"a": "landed", "b": "landed"}
    assert len(fakes.inputs(MERGE_PATCHES)) >= 3
    assert len(fakes.inputs(MODEL_TURN)) == 2
