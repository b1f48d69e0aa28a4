"""The view model of the bot's issues, for the terminal, the web page and the forge."""

from typing import get_args

from retinue.core.payloads.bot import NeedsPerson, Stage, Status
from retinue.journal.reports.attempts import Tone

_AGAIN = "To start again, a writer removes the label and applies it again."
_SENTENCES: dict[Stage, str] = {
    "blocked": "Waiting until the issues that block this one are closed.",
    "waits-for-budget": "Waiting for room in the day's budget, which is renewed at midnight UTC.",
    "working": "Working on it.",
    "in-review": "The pull request is ready for review.",
    "needs-input": "Waiting for a writer to answer the question in a comment.",
    "needs-approval": "Waiting for a writer to approve the change before it is pushed.",
    "failed": "It did not succeed. To try again, a writer comments with a hint, or `/continue`.",
    "budget-spent": "The issue's budget is spent. To go on, start the bot with a higher cap.",
    "rounds-spent": "It has reached its limit of rounds. To go on, a writer comments `/continue`.",
    "merged": "The pull request was merged.",
    "closed": f"Stopped, since the issue or its pull request was closed. {_AGAIN}",
    "unlabelled": "Stopped, since the label was removed. To go on, a writer applies it again.",
    "cancelled": f"Cancelled. {_AGAIN}",
    "paused": "Stopped with the bot. It goes on when the bot is started again.",
    "refused": f"Not started. {_AGAIN}",
}


class IssueReport(Status):
    """An issue's status, with the id of its workflow."""

    id: str

    @property
    def sentence(self) -> str:
        return sentence_for(self.stage)

    @property
    def needs_person(self) -> bool:
        return self.stage in get_args(NeedsPerson)

    @property
    def tone(self) -> Tone:
        if self.stage in ("in-review", "merged"):
            return "good"
        return "warn" if self.needs_person else "plain"


def sentence_for(stage: Stage) -> str:
    return _SENTENCES[stage]
