"""What the bot reads from a forge, and what it writes there."""

from datetime import datetime
from typing import Literal, Protocol

from retinue.core.records.record import Record


class Repository(Record):
    name: str  # owner/name, as the forge has it now
    default_branch: str
    archived: bool = False


class Issue(Record):
    number: int
    title: str
    body: str
    author: str
    labels: tuple[str, ...]  # in lower case
    is_open: bool
    updated_at: datetime


class Labelling(Record):
    """The last time that a label was put on an issue."""

    id: int
    by: str
    at: datetime


class Comment(Record):
    """A comment, a review, or a review's comment on a line."""

    kind: Literal["comment", "review", "line"]
    id: int  # unique within its kind
    author: str
    body: str
    at: datetime
    url: str
    verdict: Literal["approved", "changes-requested", "dismissed"] | None = None  # of a review
    path: str | None = None
    line: int | None = None
    thread: int | None = None  # the id to reply to, where the forge has replies


class Pull(Record):
    number: int
    url: str
    author: str
    state: Literal["open", "closed", "merged"]
    branch: str
    head: str
    updated_at: datetime
    # "blocked": by the forge's rules. "behind": they want the newest base in the branch.
    # A list of pull requests may say "unknown", and Gitea also says "conflict" while it finds out.
    merging: Literal["allowed", "blocked", "behind", "conflict", "unknown"] = "unknown"


class Check(Record):
    """One result of CI for a commit. "waiting" needs a person, or a new run."""

    name: str
    state: Literal["passed", "failed", "running", "waiting", "skipped"]
    summary: str = ""
    log: str | None = None  # what `Forge.log` needs to find it


class Forge(Protocol):
    """One repository on a forge. No method repeats a write: callers look first.

    `Refused` is the forge's answer. `Unavailable` is no answer, and a write may have worked.
    """

    async def me(self) -> str:
        """The token's account."""

    async def repository(self) -> Repository: ...

    async def missing_rights(self) -> list[str]:
        """What the token lacks, apart from pushing, in the forge's own words."""

    async def labels(self) -> list[str]: ...

    async def can_write(self, user: str) -> bool: ...

    async def tip(self, branch: str) -> str: ...

    async def issues(self, label: str) -> list[Issue]:
        """The open ones that have the label."""

    async def issue(self, number: int) -> Issue | None:
        """None if it was deleted or moved."""

    async def labelling(self, number: int, label: str) -> Labelling | None: ...

    async def edited_since(self, issue: Issue, labelling: Labelling, *, trusted: bool) -> bool:
        """Whether its title or body may have changed. `trusted`: only writers can edit it."""

    async def blockers(self, number: int) -> list[int]:
        """The open issues that it is blocked by."""

    async def comments(self, number: int) -> list[Comment]:
        """Of an issue or a pull request."""

    async def reviews(self, number: int) -> list[Comment]:
        """The submitted reviews of a pull request, and their comments on lines."""

    async def pulls(self) -> list[Pull]:
        """The open ones from the repository's own branches."""

    async def pull(self, number: int) -> Pull | None:
        """None if it was deleted."""

    async def pull_of(self, branch: str, base: str) -> Pull | None:
        """The branch's pull request, open or not."""

    async def checks(self, commit: str) -> list[Check]: ...

    async def log(self, check: Check) -> str:
        """The end of its log, or nothing if that cannot be read."""

    async def comment(self, number: int, body: str, thread: int | None = None) -> None: ...

    async def edit_comment(self, comment_id: int, body: str) -> None: ...

    async def open_pull(self, branch: str, base: str, title: str, body: str) -> Pull: ...

    async def edit_pull(self, number: int, body: str) -> None: ...

    async def merge(self, number: int, head: str, message: str) -> None:
        """Only if `head` is still its last commit."""
