"""What the bot's activities make of a forge that changes between their looks."""

import asyncio
import itertools
from types import SimpleNamespace

import pytest

from retinue.core.payloads.bot import Feedback
from retinue.forges.api import NoAccess
from retinue.forges.common import login_of
from retinue.jobs.bot.reading import Reader
from retinue.jobs.bot.watching import Watcher
from retinue.jobs.bot.writing import Writer
from retinue.storage.blobs.directory import DirectoryStore
from tests.forges.github import Refusal
from tests.workflows.bot.test_decisions import BLOB, MERGING, in_review

pytestmark = pytest.mark.slow

BRANCH = "retinue/issue-1"


@pytest.fixture
def bot(forge, tmp_path, monkeypatch):
    async def default_branch():
        return "main"

    async def has_run(*_):
        return True

    monkeypatch.setattr("retinue.jobs.bot.reading.describe_workflow", has_run)
    config, blobs = MERGING.model_copy(update={"label": "retinue"}), DirectoryStore(tmp_path / "b")
    known = {"forge": forge, "config": config, "blobs": blobs, "default_branch": default_branch}
    return SimpleNamespace(me="bot", temporal=None, **known)


@pytest.fixture
def state(github):
    """Of issue 1, whose pull request 2 may be merged."""
    github.issue("A")
    github.git("branch", BRANCH)
    github.pulls_create(BRANCH, "main", "A", "")
    github.run(head := github.head(BRANCH), "tests", "success")
    github.review(2, "APPROVED", "Looks good")
    return in_review(head=head, pushed=head, branch=BRANCH)


async def test_an_approval_that_a_push_dismissed_asks_for_nothing(github, bot, state):
    github.reviews[2][0]["state"] = "DISMISSED"
    github.review(2, "COMMENTED", "Why?")
    assert len((await Reader(bot).read_issue(state)).comments) == 1


async def test_a_label_that_came_back_between_two_polls_is_judged_again(github, bot, state):
    watcher = Watcher(bot.forge, "retinue", 60, merges=False)
    before = await watcher.poll()
    assert (await Reader(bot).read_issue(state)).issue == "labelled"
    github.event(1, "labeled", "triager", label={"name": "Retinue"})
    assert await watcher.poll() != before
    assert (await Reader(bot).read_issue(state)).issue == "unlabelled"


async def test_a_pull_request_that_came_and_went_between_two_polls_is_noticed(github, forge):
    github.issue("A")
    await forge.comment(1, "Working.")
    (status,), watcher = await forge.comments(1), Watcher(forge, "retinue", 60, merges=False)
    *_, before = [await watcher.poll() for _ in range(2)]

    github.git("branch", BRANCH)
    github.pulls_create(BRANCH, "main", "A", "")
    await forge.edit_comment(status.id, "Ready for review.")
    github.issues[2]["state"] = "closed"

    *_, after = [await watcher.poll() for _ in range(11)]
    assert after != before


async def test_a_merge_is_tried_again_when_the_default_branch_moves(github, bot, state):
    watcher = Watcher(bot.forge, "retinue", 60, merges=True)
    _, settled, idle = [await watcher.poll() for _ in range(3)]
    github.git("update-ref", "refs/heads/main", github.git("commit-tree", "-m", "B", "main^{tree}"))
    assert settled == idle != await watcher.poll()


async def test_a_merge_that_was_decided_earlier_looks_again(github, bot, state):
    wait = github.say(2, "Wait")
    assert not await Writer(bot).merge(state.model_copy(deep=True))
    state.handled.append(f"comment {wait['id']}")
    assert [await Writer(bot).merge(state) for _ in range(2)] == [True, True]
    assert github.requests["pulls_merge"] == 1


async def test_the_reply_to_a_deleted_comment_is_a_plain_comment(github, bot, state):
    state.unanswered = [Feedback(id="line 77", name="a comment", text=BLOB, thread=77)]
    for _ in range(2):
        await Writer(bot)._reply(state, 2, "abc", "Done.")
    assert len(github.comments[2]) == 1


async def test_a_404_for_everything_is_an_outage_and_closes_no_issue(github, bot, state):
    github.refusals = [Refusal(404), Refusal(404)]
    with pytest.raises(NoAccess):
        await Reader(bot).read_issue(state)
    github.refusals = [Refusal(404)]
    assert (await Reader(bot).read_issue(state)).issue == "closed"


async def test_the_writes_of_several_issues_are_a_second_apart_too(github, forge):
    await asyncio.gather(*(forge.comment(github.issue("A"), "Text") for _ in range(2)))
    assert [b - a >= 1 for a, b in itertools.pairwise(github.write_times)] == [True]


def test_an_imported_comment_is_not_its_importers():
    said = ({"user": {"login": "owner"}, "original_author": by} for by in ("", "stranger"))
    assert [login_of(each) for each in said] == ["owner", ""]
