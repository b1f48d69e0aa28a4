"""Validating a batch's items, from a file or from any Temporal client."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Any

from retinue.core.backlog.trackers import Issue, fields_of, key_of, read_issue, split_ids
from retinue.core.errors import BadInput
from retinue.core.graph.errors import nearest, quoted
from retinue.core.payloads.batch import Item
from retinue.core.records.hidden_text import Visible, visible
from retinue.core.records.text import one_line
from retinue.core.records.ticket import issue_named

MAX_ITEMS = 10_000
MAX_DEPENDENCIES = 50_000
MAX_TASK = 100_000  # characters
MAX_CHECK = 4_000
TOO_MANY = f"is over the limit of {MAX_ITEMS:,} items; split it into several batches"

_OWN_KEYS = ("task", "check", "after", "params")
_ID = re.compile(r"[^\s,;:~]{1,80}")
_MOST_LISTED = 20


class _BadItem(Exception):
    """One item's problem, as the rest of a sentence that starts with its place."""


def parse_items(
    entries: Iterable[tuple[str, object]],
    source: str,
    done: Collection[str] = (),
    warn: Callable[[str], None] = lambda _: None,
) -> tuple[Item, ...]:
    """`entries` pairs each item's data with its place, such as "line 3".

    `after` may also name the ids in `done`, which an earlier batch has landed. `warn` is told
    all that is left out.
    """
    items: dict[str, Item] = {}
    issues: dict[str, Issue] = {}
    places: dict[str, str] = {}
    problems: list[str] = []
    listed = list(islice(entries, MAX_ITEMS + 1))
    if len(listed) > MAX_ITEMS:
        raise BadInput(f"{source} {TOO_MANY}")
    if not listed:
        raise BadInput(f"{source} has no items; each item needs an id and a task")
    for place, data in listed:
        try:
            name, issue, item = _read(data)
        except _BadItem as problem:
            problems.append(f"{place}: {problem}")
            continue
        if name in issues:
            problems.append(f"{place}: the id {quoted(name)} is also on {places[name]}")
        issues[name], places[name] = issue, place
        items |= {name: item} if item else {}
    if not problems:
        items = _in_order(items, issues, set(done))
        problems += islice(_dependency_problems(items, places, set(done)), _MOST_LISTED + 1)
    if problems:
        more = ["and more"] if len(problems) > _MOST_LISTED else []
        lines = [f"{source} cannot be used:", *problems[:_MOST_LISTED], *more]
        raise BadInput("\n  ".join(lines))
    for warning in _warnings(items, issues):
        warn(warning)
    if not items:
        raise BadInput(f"{source} has no open items: {one_line(', '.join(issues), 200)} are closed")
    return tuple(items.values())


def _read(data: object) -> tuple[str, Issue, Item | None]:
    """There is no item for an issue that is skipped."""
    if isinstance(data, Item):
        data = data.model_dump()
    if not isinstance(data, Mapping):
        raise _BadItem('an item must be a mapping, such as {"id": "T-1", "task": "..."}')
    for name in data:
        if meant := _misspelled(key_of(name)):
            raise _BadItem(f'the key {quoted(name)} is unknown. Did you mean "{meant}"?')
    fields = fields_of(data)
    issue = read_issue(fields)
    item_id = _id(issue.id)
    if issue.skipped:
        return item_id, issue, None
    title = visible(_text(issue.title, "title"), keep_tags=True)  # trackers show them there
    task, notes = _task(fields, issue, title)
    if not task:
        hidden = " once its hidden text is removed" if notes else ""
        raise _BadItem(
            f"the task of {quoted(item_id)} is empty{hidden}; give it a task, or a title"
        )
    earlier = fields.get("notes")  # of an item that is read a second time
    if "task" in fields and isinstance(earlier, list | tuple):
        notes = [*(one_line(each, 300) for each in earlier[:20] if isinstance(each, str)), *notes]
    item = Item(
        id=item_id,
        task=task,
        check=_text(fields.get("check", ""), "check", MAX_CHECK) or None,
        after=_after(fields.get("after", ())),
        params=_params(fields.get("params", {})),
        title=one_line(title.text, 1000) or None,
        issue=issue_named(fields.get("issue")) or issue.reference,
        notes=tuple(dict.fromkeys(notes)),
    )
    return item_id, issue, item


def _task(fields: Mapping[str, Any], issue: Issue, title: Visible) -> tuple[str, list[str]]:
    """The task, and notes on what it leaves out. A tracker shows each section by itself."""
    removed: list[str] = []

    def section(heading: str, value: object, name: str, limit: int = MAX_TASK) -> str:
        written = _text(value, name, limit)
        parts = visible(one_line(heading)), visible(written, keep_tags=name == "task")
        removed.extend(kind for part in parts for kind in part.removed)
        text = parts[1].text.rstrip().lstrip("\n")
        return f"## {parts[0].text}\n\n{text}" if heading and text else text

    if "task" in fields:
        parts = [section("", fields["task"], "task")]
    else:
        removed += title.removed
        parts = [title.text.strip(), *(section(*each, "description") for each in issue.texts)]
    task, notes = "\n\n".join(filter(None, parts)), []
    if len(task) > MAX_TASK:
        raise _BadItem(f"the task is over the limit of {MAX_TASK:,} characters")
    if issue.outsiders:
        notes.append(
            f"comments by {one_line(', '.join(issue.outsiders), 150)} are left out, since the "
            "export shows them as neither its author nor a member of the project"
        )
    for index, comment in enumerate(issue.comments):
        longer = f"{task}\n\n{section(*comment, 'comment', 10 * MAX_TASK)}".rstrip()
        if len(longer) > MAX_TASK:
            left = len(issue.comments) - index
            notes.append(f"its last {left} comments are left out, as the task would be too long")
            break
        task = longer
    note = Visible(task, tuple(dict.fromkeys(removed))).note
    return task, [note, *notes] if note else notes


def _in_order(items: dict[str, Item], issues: dict[str, Issue], done: set[str]) -> dict[str, Item]:
    """Add a tracker's dependencies to `after`. Unlike `after`, they may name other issues."""

    def known(value: object) -> str:
        name = str(value) if type(value) in (str, int) else "?"
        return name if name in issues else name.removeprefix("#")

    blockers: dict[str, list[str]] = defaultdict(list)
    for name in items:
        blockers[name] += map(known, issues[name].blockers)
        for other in issues[name].blocked:
            blockers[known(other)].append(name)
    ordered = {}
    for name, item in items.items():
        missing = [each for each in blockers[name] if each not in issues and each not in done]
        named = dict.fromkeys([*item.after, *(it for it in blockers[name] if it not in missing)])
        after = tuple(each for each in named if each in items or each not in issues)
        note = f"it is blocked by {one_line(', '.join(missing))}, which is no item; it runs anyway"
        notes = (*item.notes, note) if missing else item.notes
        ordered[name] = item.model_copy(update={"after": after, "notes": notes})
    return ordered


def _warnings(items: Mapping[str, Item], issues: Mapping[str, Issue]) -> Iterator[str]:
    """Each warning once, with the ids that it is about."""
    about: dict[str, list[str]] = defaultdict(list)
    for name, issue in issues.items():
        if issue.skipped:
            about[f"skipped, since it is {issue.skipped}"].append(name)
            continue
        lacking = (f"the tracker has {what} that the export leaves out" for what in issue.lacks)
        for note in (*items[name].notes, *lacking):
            about[note].append(name)
    for note, names in about.items():
        yield f"item{'s' * (len(names) > 1)} {one_line(', '.join(names), 2000)}: {note}"


@lru_cache(maxsize=4096)
def _misspelled(key: str) -> str | None:
    """Other keys are a tracker's own and are ignored, but a typo must not drop a check."""
    close = [] if key in _OWN_KEYS else get_close_matches(key[:20], _OWN_KEYS, 1, 0.8)
    return close[0] if close else None


def _id(value: object) -> str:
    if value is None:
        raise _BadItem("the item has no id")
    text = str(value).strip() if type(value) in (str, int) else ""
    if not (_ID.fullmatch(text) and text.isprintable()):
        shown = "a list or a mapping" if isinstance(value, list | Mapping) else quoted(str(value))
        raise _BadItem(
            f"{shown} cannot be an id: use a whole number, or 1 to 80 characters "
            "with no space, comma, semicolon, colon or tilde"
        )
    return text


def _text(text: object, name: str, limit: int = MAX_TASK) -> str:
    if not isinstance(text, str):
        raise _BadItem(f"the {name} must be text")
    if len(text) > limit:
        raise _BadItem(f"the {name} is over the limit of {limit:,} characters")
    if re.search("[\0\ud800-\udfff]", text):
        raise _BadItem(f"the {name} has a NUL or half of a surrogate pair; remove it")
    text = text.replace("\r\n", "\n")
    # The first line of a description may be indented code.
    return text.rstrip().lstrip("\n") if name in ("description", "comment") else text.strip()


def _after(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        value = split_ids(value)
    ids = value if isinstance(value, list | tuple) else [value]
    return tuple(dict.fromkeys(map(_id, ids)))


def _params(value: object) -> dict[str, Any]:
    try:
        params = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        params = None
    scalars = (str, int, float, bool)
    if not isinstance(params, Mapping) or any(type(v) not in scalars for v in params.values()):
        raise _BadItem("params must map each name to text, a number or a boolean")
    return {str(name): each for name, each in params.items()}


def _dependency_problems(
    items: Mapping[str, Item], places: Mapping[str, str], done: set[str]
) -> Iterator[str]:
    if sum(len(item.after) for item in items.values()) > MAX_DEPENDENCIES:
        yield f'the "after" lists are over the limit of {MAX_DEPENDENCIES:,} ids in all'
        return
    for item in items.values():
        for name in item.after:
            if name not in items and name not in done:
                hint = nearest(name, items)
                yield f'{places[item.id]}: "after" names {quoted(name)}, which is no item.{hint}'
    try:
        TopologicalSorter({item.id: item.after for item in items.values()}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        shown = " after ".join(map(quoted, cycle[:8])) + (" ..." if len(cycle) > 8 else "")
        yield f'{places[cycle[0]]}: "after" is circular: {shown}'
