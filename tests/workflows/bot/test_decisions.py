"""What an issue does next, and what the day's budget admits."""

import pytest

from retinue.core.payloads import bot as b
from retinue.core.records.record import BlobRef
from retinue.core.records.spend import Spend, Tokens
from retinue.workflows.bot import day, decisions
from retinue.workflows.bot.decisions import End, Merge, Publish, Wait, Work

BLOB = BlobRef(digest="sha256:" + "ab" * 32, size=10)
CONFIG = b.BotConfig.model_construct(merge=False, max_rounds=2, priced=True, issue_cap=5, ticket={})
MERGING = CONFIG.model_copy(update={"merge": True})
FAILED = b.Feedback(id="check", name="", text=BLOB, is_check=True)
GO_ON = b.Command(id="c", name="continue")


def comment(name, size=10):
    return b.Feedback(id=name, name=name, text=BLOB.model_copy(update={"size": size}))


def new():
    return b.TicketState(
        number=1, label_event=1, title="", text=BLOB, by_stranger=False, branch="b", run_id="r"
    )


def in_review(**fields):
    pushed = {"execution": "e", "pull": 2, "head": "h", "pushed": "h"}
    return new().model_copy(update=pushed | fields)


def seen(*comments, commands=(), **pull):
    pull = b.SeenPull(**{"state": "open", "head": "h", "tip": "t"} | pull)
    return b.Seen(issue="labelled", comments=comments, commands=commands, pull=pull)


def step(state, now, config=CONFIG):
    decisions.take_comments(state, now)
    return decisions.decide(state, now, config)


def begin(state, work):
    asked = b.Round(state=state, cap=5, head="h", feedback=work.feedback, onto=work.onto)
    decisions.round_began(state, asked, "next")


def win(state, approval=None):
    end = b.RoundEnd(spent=Spend(usd=1), result=b.Result(patch=BLOB, approval=approval))
    decisions.round_ended(state, end, 1)


def push(state):
    decisions.published(state, b.Published(pull=2, commit="h", base="t"))


def test_a_blocked_issue_waits_and_any_other_begins():
    assert step(new(), b.Seen(issue="labelled", blockers=(7,))) == Wait("blocked", "Blocked by: 7.")
    assert step(new(), b.Seen(issue="labelled")) == Work()


@pytest.mark.parametrize(
    ("issue", "pull", "ending"),
    [
        ("unlabelled", "open", "unlabelled"),
        ("closed", "open", "closed"),
        ("labelled", "closed", "closed"),
        ("closed", "merged", "merged"),
    ],
)
def test_either_side_stops_even_a_running_round(issue, pull, ending):
    now = b.Seen(issue=issue, pull=b.SeenPull(state=pull))
    assert step(in_review(running=True), now) == End(ending)


def test_feedback_makes_one_round_and_what_comes_meanwhile_makes_the_next():
    state = in_review()
    work = step(state, seen(comment("a"), comment("b"), failures=(FAILED,)))
    assert [each.id for each in work.feedback] == ["a", "b", "check"]
    begin(state, work)
    assert step(state, seen(comment("c"))) == Wait("working")
    win(state)
    assert isinstance(step(state, seen()), Publish)
    assert state.unanswered == list(work.feedback)
    push(state)
    assert step(state, seen()) == Work((comment("c"),))
    assert state.handled == ["a", "b", "check", "c"]


def test_comments_that_do_not_fit_in_a_round_are_kept():
    state, long = in_review(), [comment(name, 60_000) for name in "abc"]
    begin(state, step(state, seen(*long)))
    assert state.unsent == long[2:]


def test_at_the_limit_of_rounds_only_a_writers_command_goes_on():
    state = in_review(rounds=2)
    assert step(state, seen()) == Wait("in-review")
    assert step(state, seen(comment("a"))) == Wait("rounds-spent")
    assert step(state, seen(commands=[GO_ON])) == Work((comment("a"),))


def test_a_spent_budget_needs_a_higher_cap_and_no_comment_raises_it():
    state = in_review(unfinished=True)
    state.request = b.BudgetRequest(id="r", caps=CONFIG.caps, wants=4, spent_before=1, granted=4)
    decisions.round_ended(state, b.RoundEnd(spent=Spend(usd=4.9), out_of_budget=True), 7)
    assert step(state, seen(commands=[GO_ON])) == Wait("budget-spent", "$5.00")
    for higher in ({"issue_cap": 6}, {"ticket": {"max_tokens": 10**6}}):
        assert step(state, seen(), CONFIG.model_copy(update=higher)) == Work()


def test_a_round_that_the_days_budget_cut_short_goes_on_the_next_day():
    state = in_review(unfinished=True)
    state.request = b.BudgetRequest(id="r", caps=CONFIG.caps, wants=5, spent_before=0, granted=1)
    decisions.round_ended(state, b.RoundEnd(spent=Spend(usd=0.9), out_of_budget=True), 7)
    assert (step(state, seen()), state.after_day) == (Work(), 7)


def test_an_unknown_cost_counts_in_full_and_tokens_stand_in_for_no_price():
    spend = Spend(usd=None, tokens=Tokens(input=3))
    unpriced = CONFIG.model_copy(update={"priced": False})
    assert (CONFIG.amount(spend), unpriced.amount(spend)) == (5, 3)


def test_after_a_failure_only_a_person_starts_a_round():
    state = in_review(unfinished=True, problem=b.Problem(stage="failed", detail="why"))
    assert step(state, seen(failures=(FAILED,), outdated=True)) == Wait("failed", "why")
    assert step(state, seen(comment("a"), outdated=True)) == Work((comment("a"),))


def test_an_approval_holds_only_for_the_diff_that_it_names():
    state = in_review()
    win(state, "why")
    for argument in ("", "abababa0"):
        command = b.Command(id=argument, name="push", argument=argument)
        assert step(state, seen(commands=[command])) == Wait("needs-approval", "why")
    command = b.Command(id="c", name="push", argument="abababab")
    assert isinstance(step(state, seen(commands=[command])), Publish)


def test_a_conflict_is_merged_first_and_once_and_is_no_round_of_feedback():
    state = in_review()
    work = step(state, seen(comment("a"), outdated=True))
    assert work == Work(onto="t")
    begin(state, work)
    win(state)
    push(state)
    assert (step(state, seen(outdated=True)), state.rounds) == (Work((comment("a"),)), 0)


def test_a_round_during_which_a_person_pushed_is_done_again():
    state = in_review()
    begin(state, step(state, seen(comment("a"))))
    win(state)
    decisions.published(state, None)
    assert (step(state, seen(head="theirs")), state.unanswered) == (Work(), [comment("a")])


def test_without_its_run_an_issue_goes_on_from_the_branch_and_loses_no_feedback():
    state = in_review(unanswered=[comment("a")], unsent=[comment("b")], unfinished=True)
    decisions.forget_run(state)
    assert step(state, seen()) == Work((comment("a"), comment("b")))
    assert step(in_review(execution=None), seen(outdated=True)) == Work()

    state = in_review(pull=None, handled=["answer"])
    decisions.forget_run(state)
    assert state.handled == []


def test_a_failure_that_the_agent_left_is_named():
    assert "still fail: tests" in step(in_review(), seen(own_failures=("tests",))).detail


def test_it_merges_only_on_request_and_only_the_checked_commit():
    assert isinstance(step(in_review(), seen(mergeable=True), MERGING), Merge)
    assert step(in_review(), seen(mergeable=True)) == Wait("in-review")
    assert step(in_review(), seen(), MERGING) == Wait("in-review")
    assert step(in_review(), seen(mergeable=True, head="theirs"), MERGING).stage == "in-review"
    assert step(in_review(), seen(comment("a"), mergeable=True), MERGING) == Work((comment("a"),))


def ask(today, number, **more):
    request = b.BudgetRequest(id=f"r{number}", caps=CONFIG.caps, wants=5, spent_before=1, **more)
    day.take_report(today, b.Report(number=number, spent=1, request=request))


def granted(today):
    return {number: each.granted for number, each in day.grant(today, 12).items()}


def test_the_day_never_grants_more_than_its_cap():
    today = b.Day(number=7)
    for number in (1, 2, 3, 4, 1):
        ask(today, number)
    assert (granted(today), granted(today)) == ({1: 5, 2: 5}, {})
    for _ in range(2):  # a report may be sent twice
        day.take_report(today, b.Report(number=1, spent=5))
    assert (today.spent, granted(today)) == (4, {})
    day.give_up_on(today, 2)
    assert granted(today) == {3: 3}
    day.take_report(today, b.Report(number=3, spent=4))
    assert granted(today) == {}
    day.turn_to(today, 8)
    assert granted(today) == {4: 5}


def test_an_issue_that_used_up_a_day_does_not_hold_back_others():
    today = b.Day(number=7)
    ask(today, 1, after_day=7)
    ask(today, 2)
    assert granted(today) == {2: 5}
    day.turn_to(today, 8)
    assert granted(today) == {1: 5}
