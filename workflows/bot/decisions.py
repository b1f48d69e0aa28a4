"""What an issue does next, from its state and what the forge shows. Nothing here waits."""

from dataclasses import dataclass

from retinue.core.payloads.bot import (
    BotConfig,
    Ending,
    Feedback,
    Published,
    Round,
    RoundEnd,
    Seen,
    SeenPull,
    Stage,
    TicketState,
)

_ROUND_BYTES = 100_000  # of comments. The rest make the next round


@dataclass(frozen=True)
class End:
    ending: Ending


@dataclass(frozen=True)
class Wait:
    stage: Stage
    detail: str = ""


@dataclass(frozen=True)
class Work:
    """A round: the agent gets `feedback`, or the branch is merged with `onto`."""

    feedback: tuple[Feedback, ...] = ()
    onto: str | None = None


class Publish:
    """Push the result, open or update the pull request, and reply."""


class Merge:
    """Ask the forge to merge the commit that was checked."""


Step = End | Wait | Work | Publish | Merge


def take_comments(state: TicketState, seen: Seen) -> None:
    """Move new comments into the state, and obey new commands."""
    state.handled += [each.id for each in seen.comments] + [each.id for each in seen.commands]
    state.unsent += seen.comments
    for command in seen.commands:
        if command.name == "continue":
            state.rounds, state.problem = 0, None
        elif state.result and command.argument == state.result.code:
            state.result = state.result.model_copy(update={"approval": None})
    if seen.comments and state.problem:  # a result that could not be pushed is replaced too
        state.problem = state.result = None


def decide(state: TicketState, seen: Seen, config: BotConfig) -> Step:
    if ending := _ending(seen):
        return End(ending)
    if state.running:
        return Wait("working")
    if state.problem:
        return Wait(state.problem.stage, state.problem.detail)
    if state.result and not state.result.approval:
        return Publish()
    if state.result and not state.unsent:
        return Wait("needs-approval", state.result.approval or "")
    if seen.blockers:
        return Wait("blocked", f"Blocked by: {', '.join(map(str, seen.blockers))}.")
    if work := _work(state, seen.pull):
        if budget_left(state, config) <= 0:
            return Wait("budget-spent", config.in_words(config.issue_cap))
        return Wait("rounds-spent") if work.feedback and state.rounds >= config.max_rounds else work
    assert seen.pull is not None
    if config.merge and seen.pull.head != state.pushed:
        return Wait("in-review", "It has a person's commit, so a person must merge it.")
    if config.merge and seen.pull.mergeable:
        return Merge()
    own, shared = map(", ".join, (seen.pull.own_failures, seen.pull.shared_failures))
    notes = [
        own and f"These checks still fail: {own}",
        shared and f"These checks fail on the default branch too: {shared}",
    ]
    return Wait("in-review", "\n".join(filter(None, notes)))


def budget_left(state: TicketState, config: BotConfig) -> float:
    if state.ran_out_of == config.caps:
        return 0
    return round(config.issue_cap - config.amount(state.spent), 6)


def round_began(state: TicketState, began: Round, execution: str) -> None:
    state.rounds += bool(began.feedback and (state.execution or state.pull))
    state.execution, state.running, state.head = execution, True, began.head
    state.unfinished, state.result = True, None
    state.updated_for = began.onto and _pair(began.head, began.onto)
    state.handled += [each.id for each in began.feedback if each.id not in state.handled]
    state.unsent = [each for each in state.unsent if each not in began.feedback]
    state.unanswered += began.feedback if state.pull else ()


def round_ended(state: TicketState, end: RoundEnd, today: int) -> None:
    request = state.request
    if end.out_of_budget and request and (request.granted or 0) < request.wants:
        state.after_day = today
    elif end.out_of_budget and request:
        state.ran_out_of = request.caps
    state.running, state.request = False, None
    state.spent, state.result, state.problem = end.spent, end.result, end.problem


def published(state: TicketState, done: Published | None) -> None:
    """None: a person pushed during the round, so it is done again on top of their commits."""
    state.result = None
    if done is None:
        state.unfinished, state.updated_for = state.updated_for is None, None
        return
    state.pull, state.base = done.pull, done.base
    state.head = state.pushed = done.commit
    state.unfinished, state.unanswered = False, []


def forget_run(state: TicketState) -> None:
    """The next round begins a new run, from the branch and all feedback that is not in that."""
    state.execution, state.result = None, None
    state.unsent, state.unanswered = [*state.unanswered, *state.unsent], []
    if not state.pull:
        state.handled, state.unsent = [], []


def _ending(seen: Seen) -> Ending | None:
    if seen.pull and seen.pull.state != "open":
        return seen.pull.state
    return None if seen.issue == "labelled" else seen.issue


def _work(state: TicketState, pull: SeenPull | None) -> Work | None:
    is_new = pull and state.updated_for != _pair(pull.head, pull.tip)
    if pull and pull.outdated and is_new and not state.unfinished:
        return Work(onto=pull.tip) if state.execution else Work()  # a merge needs a run's result
    comments, size = list[Feedback](), 0
    for each in state.unsent:
        if size < _ROUND_BYTES:
            comments.append(each)
        size += each.text.size
    feedback = (*comments, *(pull.failures if pull else ()))
    return Work(feedback) if feedback or state.unfinished or not pull else None


def _pair(head: str | None, tip: str) -> str:
    return f"{head} {tip}"
