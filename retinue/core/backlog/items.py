"""Validating a batch's items, from a file or from any Temporal client."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Any

from retinue.core.errors import BadInput
from retinue.core.graph.errors import nearest, quoted
from retinue.core.payloads.batch import Item

MAX_ITEMS = 10_000
MAX_DEPENDENCIES = 50_000
MAX_TASK = 100_000  # characters
MAX_CHECK = 4_000
TOO_MANY = f"is over the limit of {MAX_ITEMS:,} items; split it into several batches"

# What trackers call each field in their exports, in order of preference.
ID_KEYS = ("id", "number", "key", "issuekey", "identifier")
TITLE_KEYS = ("title", "summary")
BODY_KEYS = ("body", "description")
_OWN_KEYS = ("task", "check", "after", "params")
_ID = re.compile(r"[^\s,;:~]{1,80}")
_MOST_LISTED = 20


class _BadItem(Exception):
    """One item's problem, as the rest of a sentence that starts with its place."""


def key_of(name: object) -> str:
    """A key or a column heading, without its case and spacing."""
    return re.sub(r"[\s_-]", "", str(name)).casefold()


def parse_items(
    entries: Iterable[tuple[str, object]], source: str, done: Collection[str] = ()
) -> tuple[Item, ...]:
    """`entries` pairs each item's data with its place, such as "line 3".

    `after` may also name the ids in `done`, which an earlier batch has landed.
    """
    items: dict[str, Item] = {}
    places: dict[str, str] = {}
    problems: list[str] = []
    listed = list(islice(entries, MAX_ITEMS + 1))
    if len(listed) > MAX_ITEMS:
        raise BadInput(f"{source} {TOO_MANY}")
    if not listed:
        raise BadInput(f"{source} has no items; each item needs an id and a task")
    for place, data in listed:
        try:
            item = _item(data)
        except _BadItem as problem:
            problems.append(f"{place}: {problem}")
            continue
        if item.id in items:
            problems.append(f"{place}: the id {quoted(item.id)} is also on {places[item.id]}")
        else:
            items[item.id], places[item.id] = item, place
    problems = problems or list(
        islice(_dependency_problems(items, places, set(done)), _MOST_LISTED + 1)
    )
    if problems:
        more = ["and more"] if len(problems) > _MOST_LISTED else []
        lines = [f"{source} cannot be used:", *problems[:_MOST_LISTED], *more]
        raise BadInput("\n  ".join(lines))
    return tuple(items.values())


def _item(data: object) -> Item:
    if isinstance(data, Item):
        data = data.model_dump()
    if not isinstance(data, Mapping):
        raise _BadItem('an item must be a mapping, such as {"id": "T-1", "task": "..."}')
    fields = {key_of(name): value for name, value in data.items() if value not in (None, "")}
    _refuse_misspelled(data)
    item_id = _id(next((fields[key] for key in ID_KEYS if key in fields), None))
    title, body = (
        next((_text(fields, key) for key in keys if key in fields), "")
        for keys in (TITLE_KEYS, BODY_KEYS)
    )
    task = _text(fields, "task") or f"{title}\n\n{body}".strip()
    if not task:
        raise _BadItem(f"the task of {quoted(item_id)} is empty; give it a task, or a title")
    check = _text(fields, "check")
    for name, text, limit in (("task", task, MAX_TASK), ("check", check, MAX_CHECK)):
        if len(text) > limit:
            raise _BadItem(f"the {name} is over the limit of {limit:,} characters")
    return Item(
        id=item_id,
        task=task,
        check=check or None,
        after=_after(fields.get("after", ())),
        params=_params(fields.get("params", {})),
    )


def _refuse_misspelled(data: Mapping[Any, Any]) -> None:
    """Other keys are a tracker's own and are ignored, but a typo must not drop a check."""
    for name in data:
        key = key_of(name)
        if key in ("dependson", "depends", "dependencies", "needs", "blockedby"):
            raise _BadItem(f'the key {quoted(name)} is not read; call it "after"')
        if key not in _OWN_KEYS and (close := get_close_matches(key[:20], _OWN_KEYS, 1, 0.8)):
            raise _BadItem(f'the key {quoted(name)} is unknown. Did you mean "{close[0]}"?')


def _id(value: object) -> str:
    if value is None:
        raise _BadItem("the item has no id")
    text = str(value).strip() if type(value) in (str, int) else ""
    if not (_ID.fullmatch(text) and text.isprintable()):
        raise _BadItem(
            f"{quoted(str(value))} cannot be an id: use a whole number, or 1 to 80 characters "
            "with no space, comma, semicolon, colon or tilde"
        )
    return text


def _text(fields: Mapping[str, object], key: str) -> str:
    text = fields.get(key, "")
    if not isinstance(text, str):
        raise _BadItem(f"the {key} must be text")
    if re.search("[\0\ud800-\udfff]", text):
        raise _BadItem(f"the {key} has a NUL or half of a surrogate pair; remove it")
    return text.replace("\r\n", "\n").strip()


def _after(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        value = re.findall(r"""[^\s,;\[\]"']+""", value)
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
