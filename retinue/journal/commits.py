"""The messages of the commits that `retinue apply` makes."""

import textwrap
from collections.abc import Sequence

from retinue.core.records.outcome import Output
from retinue.core.records.text import cut, one_line, printable
from retinue.journal.view import View

MAX_SECTION = 4_000  # bytes
_SUBJECT = 72


def whole_task(view: View, worker_id: str) -> str:
    """What a worker's uncommitted changes were made for.

    After work that was never accepted, that is the earlier task and then the follow-up's.
    """
    assert view.started is not None
    author, follows = view.workers.get(worker_id), view.started.follows
    task = view.started.task or (author.task if author else "")
    if follows and not follows.accepted and follows.task.strip() not in ("", task.strip()):
        return f"{follows.task.strip()}\n\nFollow-up: {task}"
    return task


def message_for_worker(view: View, worker_id: str) -> str:
    assert view.started is not None
    author = view.workers.get(worker_id)
    report = author.settled.output if author and author.settled else None
    trailers = [("Run", view.run_id), ("Worker", worker_id)]
    trailers += [("Follows", view.started.follows.worker_id)] if view.started.follows else []
    trailers += [("Check", check) for check in view.started.checks]
    return commit_message(whole_task(view, worker_id), report, trailers)


def commit_message(task: str, report: Output | None, trailers: Sequence[tuple[str, str]]) -> str:
    """The task's first line is the subject. Other text is indented, so it cannot be a trailer."""
    first, _, rest = task.strip().partition("\n")
    title = one_line(first.lstrip("# "), 1000) or "Apply a checked change"
    subject = textwrap.shorten(title, _SUBJECT, placeholder="...").removeprefix("...")
    subject = subject or title[:_SUBJECT]
    parts = [subject]
    sections = (
        ("Task", rest if subject == title else task),
        ("The agent's report", report.content if report else ""),
    )
    for heading, text in sections:
        if text.strip():
            body = textwrap.indent(printable(cut(text.strip(), MAX_SECTION)), "    ")
            parts.append(f"{heading}:\n\n{body}")
    parts.append("\n".join(f"Retinue-{key}: {one_line(value, 500)}" for key, value in trailers))
    return "\n\n".join(parts) + "\n"
