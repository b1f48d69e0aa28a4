"""What the bot makes of comments, CI and outcomes, and what it posts."""

from types import SimpleNamespace

import pytest

from retinue.core.payloads.bot import Feedback, Result
from retinue.core.records.concerns import Waiver
from retinue.core.records.outcome import Outcome, Output, Winner
from retinue.core.records.record import BlobRef
from retinue.core.records.spend import Spend
from retinue.core.redaction import protect
from retinue.forges.protocol import Check, Comment
from retinue.jobs.bot import texts
from retinue.jobs.bot.reading import blame, changes_requested, has_passed, split_command
from retinue.jobs.bot.rounds import round_end

BLOB = BlobRef(digest="sha256:" + "ab" * 32, size=10)


def checks(**states):
    return [Check(name=name, state=state) for name, state in states.items()]


@pytest.mark.parametrize(
    ("comment", "command", "text"),
    [
        ("/continue", ("continue", ""), ""),
        (" `/push ab12cd34`\r\n", ("push", "ab12cd34"), ""),
        ("/continue\r\nTry a cache", ("continue", ""), "Try a cache"),
        ("/continued/path is wrong", None, "/continued/path is wrong"),
        ("/push/route.py is wrong", None, "/push/route.py is wrong"),
        ("> /push ab12cd34\n\nNot yet", None, "> /push ab12cd34\n\nNot yet"),
    ],
)
def test_a_command_is_the_start_of_a_comment(comment, command, text):
    found, rest = split_command("id", comment)
    assert (found and (found.name, found.argument), rest) == (command, text)


def test_a_failure_that_the_default_branch_has_or_had_is_not_the_tickets():
    failed = checks(own="failed", old="failed", new="failed", mended="failed")
    on_base = checks(own="passed", old="failed", new="passed", mended="failed")
    on_tip = checks(own="passed", old="running", new="failed", mended="passed")
    names = [[each.name for each in group] for group in blame(failed, on_base, on_tip)]
    assert names == [["own"], ["old", "new"], ["mended"]]


def test_ci_has_passed_only_if_something_ran_and_nothing_is_open():
    assert has_passed(checks(a="passed", b="skipped"))
    assert not any(map(has_passed, ([], checks(a="skipped"), checks(a="passed", b="waiting"))))


def test_each_reviewers_last_verdict_counts():
    def review(author, verdict):
        return Comment.model_construct(author=author, verdict=verdict)

    said = [review("a", "changes-requested"), review("a", None), review("b", "approved")]
    assert changes_requested(said)
    assert not changes_requested([*said, review("a", "approved")])


@pytest.mark.parametrize(
    ("by_stranger", "waived", "worker", "waits"),
    [
        (False, "no-proof", "r:s0", False),
        (False, "automation", "r:s0", True),
        (True, "no-proof", "r:s0", True),
        (True, "automation", "r:rebase", False),
    ],
)
def test_which_diffs_wait_for_a_writer(by_stranger, waived, worker, waits):
    winner = Winner(worker_id=worker, out=Output(content="", patch=BLOB), spent_total=Spend())
    waivers = (Waiver(kind=waived, reason="", by="reviewer"),)
    state = SimpleNamespace(by_stranger=by_stranger, run_id="r")
    end = round_end(state, Outcome(run_id="r", result=winner, waivers=waivers))
    assert bool(end.result.approval) == waits


def test_a_mark_counts_only_at_the_start_of_the_bots_own_comment():
    body = texts.marked("status", "Text")
    said = [("bot", body), ("stranger", body), ("bot", f"As it said: {body}")]
    marks = [texts.mark_of(Comment.model_construct(author=a, body=b), "bot") for a, b in said]
    assert marks == ["status", None, None]


def test_what_is_posted_is_redacted_short_and_acts_on_nothing():
    protect("a-secret-value")
    told = "```\n@everyone this fixes #7 with a-secret-value\n" + "x" * 100_000
    answered = [Feedback(id="a", name=texts.failed_check("@all"), text=BLOB)]
    for body in (texts.question(told), texts.reply(answered, "abc", told)):
        assert not any(word in body for word in ("@", "#7", "a-secret-value"))
        assert len(body) < 10_000


def test_a_diff_for_approval_is_shown_whole_or_not_at_all():
    result = Result(patch=BLOB)
    assert "+@decorator #7 \\u202e" in texts.approval(result, "+@decorator #7 \u202e".encode(), "r")
    long = texts.approval(result, b"+line\n" * 20_000, "r")
    assert ("+line" in long, "retinue patch r" in long) == (False, True)
