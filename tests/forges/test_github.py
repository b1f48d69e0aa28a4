"""The GitHub client, against a fake that keeps GitHub's schemas and documented rules."""

import itertools
import time

import httpx
import pytest

from retinue import BadInput, Unavailable
from retinue.forges.address import Address, token_in
from retinue.forges.api import BadToken, rate_limit_wait
from retinue.jobs.bot.watching import Watcher
from tests.forges.github import Refusal, now

pytestmark = pytest.mark.slow


async def test_every_page_is_read_and_an_unchanged_one_is_not_counted(github, forge):
    number = github.issue("A")
    for index in range(99):
        github.say(number, f"{index}")
    await forge.comments(number)
    counted = github.counted
    assert (len(await forge.comments(number)), github.counted) == (99, counted)

    for total in (100, 101, 102):  # the first page stays the same when a second is added
        github.say(number, "More")
        assert len(await forge.comments(number)) == total


async def test_rate_limits_are_waited_out_and_writes_are_a_second_apart(github, forge):
    number = github.issue("A")
    github.limit, github.reset, github.counted = 10, time.time() + 0.5, 10
    assert (await forge.issue(number)).body == ""

    github.refusals = [Refusal(429, "Slow down", **{"retry-after": "1"})]
    began = time.monotonic()
    for body in ("one", "two"):
        await forge.comment(number, body)

    assert github.said_by_bot(number) == ["one", "two"]
    assert all(b - a >= 1 for a, b in itertools.pairwise([began, *github.write_times]))


@pytest.mark.parametrize(
    ("status", "headers", "text", "earlier", "seconds"),
    [
        (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1090"}, "", 0, 90),
        (403, {"x-ratelimit-remaining": "7"}, "You have exceeded a secondary rate limit", 0, 60),
        (429, {}, "", 2, 240),
        (403, {"x-ratelimit-remaining": "7"}, "Resource not accessible", 0, None),
    ],
)
def test_a_rate_limit_is_told_from_a_missing_right(status, headers, text, earlier, seconds):
    response = httpx.Response(status, headers=headers, text=text)
    assert rate_limit_wait(response, earlier, 1000) == seconds


async def test_a_write_whose_reply_is_lost_is_not_repeated(github, forge):
    number, github.loses_replies = github.issue("A"), True
    with pytest.raises(Unavailable, match="502"):
        await forge.comment(number, "once")
    assert github.said_by_bot(number) == ["once"]

    github.refusals = [Refusal(401, "Bad credentials")]
    with pytest.raises(BadToken):
        await forge.labels()


async def test_it_knows_who_labelled_who_writes_and_what_was_edited(github, forge):
    edited, renamed, untouched = (github.issue(name, labelled_by="triager") for name in "ABC")
    github.edited = {edited: now(), untouched: "2020-01-01T00:00:00Z"}
    github.event(renamed, "renamed", "stranger", rename={"from": "a", "to": "B"})
    github.blockers[untouched] = [edited, renamed]
    github.issues[renamed]["state"] = "closed"

    for number, expected in ((edited, True), (renamed, True), (untouched, False)):
        issue, labelling = await forge.issue(number), await forge.labelling(number, "retinue")
        assert labelling.by == "triager"
        assert await forge.edited_since(issue, labelling, trusted=True) == expected
    names = ("owner", "bot", "triager", "review[bot]", "")
    assert [await forge.can_write(name) for name in names] == [True, True, False, False, False]
    assert await forge.blockers(untouched) == [edited]
    assert await forge.issue(99) is None


@pytest.mark.parametrize("forbidden", [set(), {"checks_list_for_ref"}])
async def test_ci_is_read_with_any_kind_of_token(github, forge, forbidden):
    github.forbidden = forbidden
    log = "2026-01-01T00:00:00.1Z assert 1 == 2\n2026-01-01T00:00:01.1Z ##[error]Exit 1\nCleaning"
    github.run("abc", "tests", "failure", "x" * 200_000 + f"\n{log}")
    github.run("abc", "docs", None)
    github.run("abc", "deploy", "action_required")
    github.statuses["abc"].append({"context": "other", "state": "success"})

    checks = {each.name: each for each in await forge.checks("abc")}

    states = {"tests": "failed", "docs": "running", "deploy": "waiting", "other": "passed"}
    assert {name: each.state for name, each in checks.items()} == states
    assert (await forge.log(checks["tests"])).endswith("x\nassert 1 == 2\n##[error]Exit 1")


async def test_missing_rights_are_named(github, forge):
    github.forbidden = {"pulls_update", "repos_get_combined_status_for_ref"}
    assert await forge.missing_rights() == [
        "Pull requests (write)",
        "Contents, Commit statuses and Actions (read)",
    ]


async def test_polling_is_free_until_something_changes(github, forge):
    number = github.issue("A")
    github.git("branch", "retinue/issue-1")
    pull = github.pulls_create("retinue/issue-1", "main", "A", "")["number"]
    watcher = Watcher(forge, "retinue", 60, merges=False)
    digests, counted = [await watcher.poll()], github.counted
    assert all([await watcher.poll() == digests[0] for _ in range(12)])
    assert github.counted == counted

    github.git("update-ref", "refs/heads/main", github.git("commit-tree", "-m", "B", "main^{tree}"))
    assert await watcher.poll() == digests[0]
    for change in (
        lambda: github.review(pull, "COMMENTED", lines=[("file", 1, "Why?")]),
        lambda: github.run(github.head("retinue/issue-1"), "tests", "failure"),
        lambda: github.say(number, "And this"),
    ):
        change()
        digests.append(await watcher.poll())
    assert len({each[number] for each in digests}) == 4


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://github.com/Owner/App.js.git", "owner/app.js"),
        (" https://www.github.com/owner/app/\n", "owner/app"),
        ("http://example.org:3000/git/owner/app", "example.org:3000/git/owner/app"),
        ("https://github.com/owner/app/issues/1", None),
        ("https://me:secret@example.org/owner/app", None),
        ("git@example.org:owner/app.git", None),
        ("https://example.org/owner/..", None),
        ("https://example.org/owner", None),
    ],
)
def test_an_address_names_one_repository(url, name):
    if name:
        assert Address.of(url).id == name
    else:
        with pytest.raises(BadInput, match="web address"):
            Address.of(url)


def test_githubs_token_goes_to_another_site_only_on_request():
    other, environment = Address.of("https://example.org/o/n"), {"GH_TOKEN": "t\n"}
    with pytest.raises(BadInput, match="--forge"):
        other.kind(None, environment)
    assert token_in(environment, other.kind("github", environment)) == "t"
    with pytest.raises(BadInput, match="set GITEA_TOKEN"):
        token_in(environment, "gitea")
