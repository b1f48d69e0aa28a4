"""What the bot posts. Others' text goes in a code block, where a forge does not act on it."""

import re
import shlex
import textwrap
from collections.abc import Sequence

from retinue.core.payloads.bot import BotConfig, Feedback, Result, Status
from retinue.core.records.forge_text import inert
from retinue.core.records.text import cut, fenced, printable
from retinue.core.redaction import redact
from retinue.forges.protocol import Comment
from retinue.journal.reports.issues import sentence_for
from retinue.journal.reports.markdown import code

NOT_A_WRITER = "The label was applied by someone who cannot write to the repository."
EDITED = "The issue may have been edited after the label was applied."

_MARK = re.compile(r"<!-- retinue: ([\w -]+) -->")
_MAX_QUOTE, _MAX_DIFF = 6_000, 50_000  # bytes. GitHub takes 65,536 characters
_WIDTH = 100


def marked(mark: str, body: str) -> str:
    """A comment that a later attempt can find."""
    return redact(f"<!-- retinue: {mark} -->\n{body}")


def mark_of(comment: Comment, me: str) -> str | None:
    """Anyone can write a mark, so it counts only in the bot's own account's text."""
    found = _MARK.match(comment.body)
    return found[1] if found and comment.author == me else None


def status(shown: Status, config: BotConfig, approval: str = "") -> str:
    facts = [f"Pull request: #{shown.pull}."] if shown.pull else []
    if shown.run_id:
        spent, cap = config.in_words(config.amount(shown.spent)), config.in_words(config.issue_cap)
        facts += [f"Spent: {spent} of {cap}.", f"Run: {code(shown.run_id)}."]
    detail = _quoted(shown.detail) if shown.stage in ("failed", "in-review") else shown.detail
    detail = "" if shown.stage in ("needs-input", "budget-spent") else detail
    parts = [f"**Retinue:** {sentence_for(shown.stage)}", detail, approval, " ".join(facts)]
    return "\n\n".join(filter(None, parts))


def approval(result: Result, patch: bytes, run_id: str) -> str:
    """The diff is shown as it is, apart from characters that could not be seen."""
    diff = printable(patch.decode(errors="replace")).rstrip("\n")
    command = code(f"retinue patch {shlex.quote(run_id)}", 300)
    return "\n\n".join(
        [
            "A pushed branch runs in CI, with the repository's secrets. To push this diff, comment "
            f"`/push {result.code}`. Any other comment goes to the agent.",
            *([f"**It is too long to show.** Read it with {command}."] * (len(diff) > _MAX_DIFF)),
            *([fenced(diff)] * (len(diff) <= _MAX_DIFF)),
        ]
    )


def question(asked: str) -> str:
    return f"**Retinue** has a question. A writer's answer continues the work.\n\n{_quoted(asked)}"


def reply(answered: Sequence[Feedback], commit: str | None, report: str) -> str:
    done = f"Pushed {commit}" if commit else "Changed nothing"
    names = ", ".join(dict.fromkeys(each.name for each in answered[:100]))
    return f"**Retinue:** {done} in answer to {names}.\n\n{_quoted(report)}".strip()


def pull_body(number: int, report: str) -> str:
    """A squash merge may copy it into a commit message, where code blocks protect nothing."""
    return redact(f"Closes #{number}\n\n{inert(report)}")


def failed_check(name: str) -> str:
    return f"the failed check {code(inert(name))}"


def unknown_pull(number: int) -> str:
    return f"Pull request {number} is still open, and the bot has no record of it. Close it first."


def _quoted(text: str) -> str:
    """A forge does not wrap the lines of a code block."""
    lines = printable(cut(redact(text).strip(), _MAX_QUOTE)).splitlines()
    wrapped = (
        textwrap.fill(line, _WIDTH, break_long_words=False, break_on_hyphens=False)
        for line in lines
    )
    return text.strip() and fenced(inert("\n".join(wrapped)))
