"""The state of the workflows `Bot` and `Ticket`, and what they send to activities and each other.

An amount is in dollars, or in tokens if the bot's models have no known price.
"""

from typing import Any, Literal

from pydantic import Field

from retinue.core.payloads.deployment import DeploymentConfig
from retinue.core.records.record import BlobRef, Record, State
from retinue.core.records.spend import Spend

BOT_WORKFLOW, TICKET_WORKFLOW = "Bot", "Ticket"
BOT_QUEUES = "retinue-bot-"  # the start of the name of a bot's task queues
RUNS_QUEUE = ":runs"  # the end of the name of the one for its runs
CONFIG_MEMO, STATUS_MEMO = "bot", "ticket"

Ending = Literal[
    "merged",
    "closed",  # the issue, or its pull request
    "unlabelled",
    "cancelled",
    "paused",  # the bot was cancelled, and the next one goes on
    "refused",  # the label does not count
]
NeedsPerson = Literal["needs-input", "needs-approval", "failed", "budget-spent", "rounds-spent"]
Stage = Literal["blocked", "waits-for-budget", "working", "in-review", NeedsPerson, Ending]


Caps = tuple[float, int | None]  # an amount, and a further cap in tokens


class BotConfig(Record):
    """The options of the command that hosts the bot now. It holds no token."""

    id: str
    url: str
    forge: str
    label: str
    interval: float
    merge: bool
    max_rounds: int
    priced: bool
    issue_cap: float
    day_cap: float
    remote: bool
    ticket: dict[str, Any]  # the options of the ticket graph
    terms: DeploymentConfig

    @property
    def caps(self) -> Caps:
        return self.issue_cap, self.ticket.get("max_tokens")

    def amount(self, spend: Spend) -> float:
        """A cost that is not known counts as all that an issue may spend."""
        if not self.priced:
            return spend.tokens.total
        return self.issue_cap if spend.usd is None else spend.usd

    def in_words(self, amount: float) -> str:
        return f"${amount:,.2f}" if self.priced else f"{amount:,.0f} tokens"

    def ticket_id(self, number: int) -> str:
        return f"{self.id}#{number}"


class Feedback(Record):
    """Something that the agent must answer: a writer's comment, or a check of CI that failed."""

    id: str
    name: str  # Markdown that names it in the reply
    text: BlobRef  # as the agent reads it
    thread: int | None = None
    is_check: bool = False


class Command(Record):
    """A writer's comment that is for the bot, and not for the agent."""

    id: str
    name: Literal["continue", "push"]
    argument: str = ""


class SeenPull(Record):
    state: Literal["open", "closed", "merged"]
    head: str = ""
    tip: str = ""  # of the default branch
    outdated: bool = False  # it must be merged with `tip`
    failures: tuple[Feedback, ...] = ()  # new ones, which the default branch does not share
    own_failures: tuple[str, ...] = ()  # the names of those, and of the ones that were handled
    shared_failures: tuple[str, ...] = ()
    mergeable: bool = False  # CI has passed, no writer asks for changes, and the rules allow it


class Seen(Record):
    """An issue and its pull request as they are now, without the comments that were handled."""

    issue: Literal["labelled", "unlabelled", "closed"]
    blockers: tuple[int, ...] = ()
    comments: tuple[Feedback, ...] = ()
    commands: tuple[Command, ...] = ()
    pull: SeenPull | None = None
    run_is_gone: bool = False  # it was deleted, or has passed Temporal's retention


class Status(Record):
    """What people are shown of an issue. `detail` is not Retinue's own text."""

    number: int
    url: str
    title: str
    stage: Stage
    detail: str = ""
    run_id: str | None = None
    pull: int | None = None
    spent: Spend = Field(default_factory=Spend)


class Result(Record):
    """A checked change that is not on the branch yet."""

    patch: BlobRef
    approval: str | None = None  # why a writer must see it first

    @property
    def code(self) -> str:
        """What a writer names to approve this change and no other."""
        return self.patch.digest.removeprefix("sha256:")[:8]


class Problem(Record):
    """Why nothing goes on until a writer comments."""

    stage: Literal["needs-input", "failed"]
    detail: str


class BudgetRequest(Record):
    """An issue's request for a part of the day's budget, for one round."""

    id: str
    caps: Caps
    wants: float
    spent_before: float
    after_day: int = 0  # the rest of that day's budget was too little
    granted: float | None = None


class TicketState(State):
    """All that is known of an issue. It is the result of `Ticket`, and the input of the next."""

    number: int
    label_event: int
    title: str
    text: BlobRef  # as it was when the label was applied
    by_stranger: bool
    branch: str
    run_id: str
    ending: Ending | None = None
    refusal: str = ""
    shown: Status | None = None

    handled: list[str] = Field(default_factory=list)  # the ids of feedback and commands
    unsent: list[Feedback] = Field(default_factory=list)  # the agent has not had these
    unanswered: list[Feedback] = Field(default_factory=list)  # it has, and nothing is pushed yet

    execution: str | None = None  # the first Temporal run id of the run's last round
    running: bool = False
    unfinished: bool = False  # the last round's work must go on before the branch can change
    problem: Problem | None = None
    result: Result | None = None
    rounds: int = 0  # since the label, or a writer's /continue

    pull: int | None = None
    head: str | None = None  # the branch's last commit that the run's work includes
    base: str | None = None  # of the commit `pushed`
    pushed: str | None = None  # the last commit that was checked
    updated_for: str | None = None  # the last head and tip that were merged

    spent: Spend = Field(default_factory=Spend)
    ran_out_of: Caps | None = None  # the issue's caps, if a round has run out of them
    after_day: int = 0
    request: BudgetRequest | None = None


class Round(Record):
    """The input of the activity that begins a round. With `onto`, it merges that commit."""

    state: TicketState
    cap: float  # for the run, with its earlier rounds
    head: str | None
    feedback: tuple[Feedback, ...] = ()
    onto: str | None = None


class RoundEnd(Record):
    """With neither `result` nor `problem`, the round was cancelled or ran out of budget."""

    spent: Spend
    result: Result | None = None
    problem: Problem | None = None
    out_of_budget: bool = False


class Published(Record):
    pull: int
    commit: str
    base: str


class Report(Record):
    """What an issue tells the bot. Each one replaces the last."""

    number: int
    spent: float
    request: BudgetRequest | None = None
    ended: bool = False


class Day(State):
    """The budget of one day, which begins at midnight UTC."""

    number: int = 0  # days since 1970
    spent: float = 0
    requests: dict[int, BudgetRequest] = Field(default_factory=dict)  # by issue, oldest first


class BotState(State):
    """It is the result of `Bot`, so that a cancel does not reset the day's budget."""

    config: BotConfig
    day: Day = Field(default_factory=Day)
    digests: dict[int, str] = Field(default_factory=dict)  # of each labelled issue
    open: list[int] = Field(default_factory=list)  # the issues that have a workflow
