"""The messages of the commits that `retinue apply` makes."""

import json
import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from retinue.core.records.concerns import Waiver
from retinue.core.records.forge_text import inert
from retinue.core.records.hidden_text import visible
from retinue.core.records.ids import rebase_id, run_of
from retinue.core.records.outcome import Winner
from retinue.core.records.text import one_line
from retinue.core.records.ticket import Ticket
from retinue.journal.view import View

MAX_SECTION = 4_000  # bytes
_WIDTH = 72
_MAX_ACCOUNT = 800  # characters
_CLOSES = re.compile(r"^(?:Closes|Fixes) (\S+[#-]\d+|#\d+)(?=\n\nRetinue-)", re.MULTILINE)
_TYPES = "feat|fix|docs|style|refactor|perf|test|build|ci|chore|revert"
_CONVENTIONAL = re.compile(rf"(?:{_TYPES})(?:\([^)]*\))?!?: ")
_KEY = re.compile(r"(\[?)([A-Z][A-Z0-9_]+-\d+)(\]?:? )")
_AREA = re.compile(r"([\w./-]+): ")
# The first that matches a title gives its type in a conventional commit.
_KINDS = {
    "docs": r"^(document|docs?)\b|\breadme\b",
    "refactor": r"^(refactor|rename|simplify|extract|move)\b",
    "test": r"^(tests?|add (a |more )?tests?)\b",
    "perf": r"^(speed up|optimi[sz]e)\b",
    "feat": r"^(add|allow|accept|support|implement|introduce)\b",
    "fix": r"\b(fix|bug|crash|error|fail|broken|wrong|incorrect|regression|cannot|not\b)|n't\b",
}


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


def report_of(view: View, worker_id: str) -> str:
    """The author's last words. A flow's result may be another node's, such as a reviewer's."""
    follows = view.started.follows if view.started else None
    if worker_id == rebase_id(view.run_id) and follows and follows.redo and follows.redo.winner:
        return follows.redo.winner.report
    author, result = view.workers.get(worker_id), view.outcome and view.outcome.result
    if author and author.settled and author.settled.output:
        return author.settled.output.content
    return result.out.content if isinstance(result, Winner) else ""


def message_for_worker(view: View, worker_id: str, closes: str | None = None) -> str:
    assert view.started is not None
    follows, outcome = view.started.follows, view.outcome
    trailers = [("Run", view.run_id), ("Worker", worker_id)]
    if follows and run_of(follows.worker_id) != view.run_id:
        trailers.append(("Follows", follows.worker_id))
    trailers += [("Check", check) for check in view.started.checks]
    given = view.started.ticket or Ticket(text="")
    ticket = Ticket(
        text=whole_task(view, worker_id), title=given.title, issue=closes or given.issue
    )
    won = outcome and isinstance(outcome.result, Winner) and outcome.result.worker_id == worker_id
    worker = view.workers.get(worker_id)
    judged = outcome if won else worker and worker.settled
    waivers = judged.waivers if judged else ()
    return commit_message(ticket, report_of(view, worker_id), waivers, trailers)


def commit_message(
    ticket: Ticket, report: str, waivers: Sequence[Waiver], trailers: Sequence[tuple[str, str]]
) -> str:
    """Only the line that closes the ticket's own issue can make a forge act."""
    first, _, rest = visible(ticket.text, keep_tags=True).text.strip().partition("\n")
    title = re.sub(r"^#+\s+", "", one_line(ticket.title or first, 1000))
    if ticket.issue:  # a line of its own names it
        title = re.sub(rf"^#?{re.escape(ticket.issue.rpartition('#')[2])}:\s|^#\d+\s", "", title)
    parts = [inert(title).strip() or "Apply a checked change", account(report) or account(rest)]
    parts += [
        _wrapped(f"Waived by the {it.by} ({it.kind}): {inert(one_line(it.reason, 400))}")
        for it in waivers
    ]
    if ticket.issue:  # Azure Boards knows only "Fixes"
        parts.append(f"{'Fixes' if ticket.issue.startswith('AB#') else 'Closes'} {ticket.issue}")
    parts.append("\n".join(f"Retinue-{key}: {one_line(value, 500)}" for key, value in trailers))
    return "\n\n".join(filter(None, parts)) + "\n"


def account(report: str) -> str:
    """The first paragraphs of a report, without its code, headings or JSON."""
    text = re.sub(r"(?ms)^\s*(```|~~~).*?(^\s*\1\S*|\Z)", "\n", report[: 20 * _MAX_ACCOUNT])
    if re.match(r'\s*(\{|\[\s*["{\[\]\d])', text):
        try:
            text = str(json.loads(report)["summary"] + "")
        except (ValueError, TypeError, KeyError, RecursionError):
            return ""
    text = re.sub(r"(?m)^#+ .*|\*\*", "", visible(text, keep_tags=True).text)
    paragraphs, room = list[str](), _MAX_ACCOUNT
    for paragraph in re.split(r"\n\s*\n", text):
        entries = re.split(r"\n\s*(?=(?:[-*+]|\d+\.) )", paragraph)
        lines = [one_line(each, _MAX_ACCOUNT) for each in entries if re.search(r"\w", each)]
        if not lines or lines[0].startswith(("{", "[{", "Retinue-")):
            continue
        if paragraphs and sum(map(len, lines)) > room:
            break
        room -= sum(map(len, lines))
        paragraphs.append("\n".join(_wrapped(inert(line)) for line in lines[:12]))
    return "\n\n".join(paragraphs)


def _wrapped(text: str) -> str:
    indent = "  " if re.match(r"[-*+] ", text) else ""
    return textwrap.fill(
        text, _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def for_repository(
    message: str, subjects: Sequence[str], paths: Sequence[str], remotes: Sequence[str]
) -> str:
    """`message` as it is committed: in the style of recent `subjects`, for a change of `paths`.

    An earlier release may have stored the message, so all of it is made inert here.
    """
    title, _, body = message.partition("\n\n")
    closes, issue = _CLOSES.search(body), None
    if closes:
        project, mark, number = (issue := closes[1]).rpartition("#")
        here = re.compile(rf"[:/]{re.escape(project)}(\.git)?/?$", re.IGNORECASE)
        is_ours = "/" in project and (not remotes or any(map(here.search, remotes)))
        line = closes[0].replace(issue, mark + number) if is_ours else closes[0]
        body = inert(body[: closes.start()]) + line + inert(body[closes.end() :])
    else:
        body = inert(body)
    # A prefix such as "fix:" is a closing word too.
    subject = inert(_styled(inert(title).strip(), subjects, paths, issue))
    if len(subject) > _WIDTH:
        body = f"{_wrapped(inert(title))}\n\n{body}"
        short = textwrap.shorten(subject, _WIDTH, placeholder="...")
        subject = short if len(short) > _WIDTH // 2 else subject[: _WIDTH - 3] + "..."
    return f"{subject}\n\n{body}".rstrip() + "\n"


def _styled(title: str, subjects: Sequence[str], paths: Sequence[str], issue: str | None) -> str:
    """A habit is what more than half of the subjects do."""

    def habit(pattern: str | re.Pattern[str], lines: Sequence[str]) -> bool:
        return 2 * sum(bool(re.match(pattern, line)) for line in lines) > len(lines)

    prefixes = re.compile(f"(?:{_KEY.pattern})?(?:{_CONVENTIONAL.pattern}|{_AREA.pattern})?")
    plain = [prefixes.sub("", each, count=1) for each in subjects]
    keyless = [_KEY.sub("", each, count=1) for each in subjects]
    prefix = ""
    if habit(_CONVENTIONAL, keyless):
        own = _CONVENTIONAL.match(title)
        prefix = own[0] if own else f"{_conventional_type(title, paths)}: "
        title = re.sub(
            r"(?i)^(\[(bug|feature)\]:?|(bug|feature|fix):?) ", "", title.removeprefix(prefix)
        )
    elif habit(_AREA, keyless) and paths and not _AREA.match(title):
        prefix = f"{_area(keyless, paths)}: "
    if issue and _KEY.match(f"{issue} ") and habit(_KEY, subjects) and issue not in title:
        model = next(found for found in map(_KEY.match, subjects) if found)
        prefix = f"{model[1]}{issue}{model[3]}{prefix}"
    # A first word such as README or parse_days is a name, and keeps its case.
    if re.match(r"[A-Za-z][a-z]*( |$)", title):
        if habit("[A-Z]", plain):
            title = title[0].upper() + title[1:]
        elif habit("[a-z]", plain) and len(plain) > 1:
            title = title[0].lower() + title[1:]
    title = re.sub(r"(?<!\.)\.$", "", title)
    return prefix + title + "." * (habit(r".*\w\.$", plain) and title[-1:].isalnum())


def _conventional_type(title: str, paths: Sequence[str]) -> str:
    if paths and all(path.endswith((".md", ".rst", ".adoc")) for path in paths):
        return "docs"
    found = (kind for kind, words in _KINDS.items() if re.search(words, title, re.IGNORECASE))
    return next(found, "feat")


def _area(subjects: Sequence[str], paths: Sequence[str]) -> str:
    """The most used prefix that names a changed file or its folder, or else that folder."""
    files = [PurePosixPath(path) for path in sorted(paths, key=lambda path: "test" in path)]
    names = {n for f in files for n in (f.stem, *f.parts, *map(str, f.parents))}
    used = Counter(found[1] for found in map(_AREA.match, subjects) if found)
    known = (area for area, _ in used.most_common() if area in names)
    return inert(one_line(next(known, files[0].parent.name or files[0].stem), 30))
