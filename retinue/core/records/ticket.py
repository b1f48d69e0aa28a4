"""What a person asked for, and what a job is told."""

from retinue.core.records.record import Record


class Ticket(Record):
    """A person's own words, with nothing that Retinue or a lead has added."""

    text: str
    id: str | None = None
    title: str | None = None
    issue: str | None = None  # what its commit closes: "#12", "owner/repo#12" or "ENG-12"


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
