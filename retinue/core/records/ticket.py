"""What a person asked for, and what a job is told."""

import re

from retinue.core.records.record import Record


class Ticket(Record):
    """A person's own words, with nothing that Retinue or a lead has added."""

    text: str
    id: str | None = None
    title: str | None = None
    issue: str | None = None  # what its commit closes: "#12", "owner/repo#12" or "ENG-12"


def issue_named(value: object) -> str | None:
    """`value` as `Ticket.issue` has it, if it names an issue."""
    text = str(value).strip() if type(value) in (str, int) else ""
    text = f"#{text}" if text.isdigit() else text
    return text if re.fullmatch(r"[\w./-]*#[0-9]+|[A-Z][A-Z0-9_]*-[0-9]+", text) else None


class Task(Record):
    """What one job is asked to do, and the notices that Retinue appends to that."""

    text: str
    notices: tuple[str, ...] = ()

    def with_notice(self, notice: str) -> "Task":
        return Task(text=self.text, notices=(*self.notices, notice)) if notice else self

    @property
    def message(self) -> str:
        """All of it, as an agent reads it."""
        return "\n\n".join((self.text, *self.notices))
