"""Reading items from a JSON Lines, JSON, YAML or CSV file."""

import csv
import io
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import structlog
from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from retinue.core.backlog import items, trackers
from retinue.core.errors import BadInput
from retinue.core.graph.errors import quoted
from retinue.core.payloads.batch import Item
from retinue.core.user_files import BadFile, decode, read_bytes
from retinue.core.yaml_files import read_documents

log = structlog.get_logger()

MAX_BYTES = 64 << 20
_VALUE = re.compile(r"\S")
_MAX_DEPTH = 100
_DELIMITERS = ",;\t|"
_HEADER_ROWS = 20  # the header may come after a title and blank rows
# The default and the largest numbers of issues that `gh issue list` and the forges' APIs return.
_PAGE_SIZES = {"number": (30, 100, 1000), "iid": (20, 30, 100)}

Entries = Iterator[tuple[str, object]]  # each item's place in the file, and its data
Warn = Callable[[str], None]


def load_items(
    path: str | os.PathLike[str], done: Collection[str] = (), warn: Warn = log.warning
) -> tuple[Item, ...]:
    file, about_file = Path(path), list[str]()
    try:
        entries = _entries(_read(file), file.suffix.lower(), about_file.append)
        listed = list(islice(entries, items.MAX_ITEMS + 1))
        found = items.parse_items(listed, str(file), done, warn)
    except BadFile as problem:
        raise BadInput(f"{file} {problem}") from None
    except RecursionError:
        raise BadInput(f"{file} is nested too deeply; it must be a list of items") from None
    if any(len(listed) in _PAGE_SIZES.get(key, ()) for key in trackers.fields_of(listed[0][1])):
        about_file.append(
            f"has exactly {len(listed):,} issues, so the export may have stopped at its limit. "
            "`gh issue list` needs --limit, and `gh api` --paginate"
        )
    for warning in dict.fromkeys(about_file):
        warn(f"{file} {warning}")
    return found


def _read(file: Path) -> str:
    try:
        content = read_bytes(file, MAX_BYTES)
        if content.startswith(b"PK\x03\x04"):
            raise BadFile("is a spreadsheet or an archive; save it as CSV")
        return decode(content)
    except OSError as error:
        raise BadFile(f"cannot be read: {error.strerror}") from None


def _entries(text: str, suffix: str, warn: Warn) -> Entries:
    """The name decides the format. For any other name, such as a pipe's, the content does."""
    if suffix in (".csv", ".tsv"):
        return _from_csv(text)
    if suffix in (".yaml", ".yml"):
        return _numbered(_from_yaml(text), warn)
    if suffix in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith(("[", "{")):
        return _numbered(_from_json(text), warn)
    return _from_csv(text) if _header(text) else _numbered(_from_yaml(text), warn)


def _numbered(values: Iterable[object], warn: Warn) -> Entries:
    found = (each for value in values for each in trackers.issues_in(value, warn))
    return ((f"item {number}", data) for number, data in enumerate(filter(None, found), 1))


def _from_json(text: str) -> Iterator[object]:
    """One value after another, as JSON Lines and `gh api --paginate` have them."""
    decoder, at = json.JSONDecoder(object_pairs_hook=_without_duplicates), 0
    while start := _VALUE.search(text, at):
        try:
            value, at = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            hint = "JSON allows no comments, Markdown fences, single quotes or trailing commas"
            raise BadFile(f"is not JSON at line {error.lineno}: {error.msg} ({hint})") from None
        except ValueError as error:
            line = text.count("\n", 0, start.start()) + 1
            raise BadFile(f"cannot be read from line {line}: {error}") from None
        yield value


def _without_duplicates(pairs: list[tuple[str, object]]) -> dict[str, object]:
    mapping: dict[str, object] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {quoted(key)} is given twice")
        mapping[key] = value
    return mapping


def _from_yaml(text: str) -> list[object]:
    """Every scalar but null stays text, so the id 007 is not 7 and the check `true` a command."""
    _refuse_long_yaml(text)
    return read_documents(text, MAX_BYTES, as_text=("bool", "int", "float"))


def _refuse_long_yaml(text: str) -> None:
    """Loading takes a millisecond an item, so count first, with the parser that is written in C."""
    sizes = [0]  # of the list of documents, and of each list and mapping that is open
    with suppress(YAMLError):  # loading explains it
        for event in YAML(typ="safe").parse(text):
            sizes[-1] += isinstance(event, events.NodeEvent)
            if sizes[-1] > items.MAX_ITEMS:
                raise BadFile(items.TOO_MANY)
            if len(sizes) > _MAX_DEPTH:
                raise RecursionError
            if isinstance(event, events.CollectionStartEvent):
                sizes.append(0)
            elif isinstance(event, events.CollectionEndEvent):
                sizes.pop()


def _rows(text: str, delimiter: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    lines = io.StringIO(text, newline="")
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict), 1
    try:
        for row in reader:
            yield line, [cell.strip() for cell in row]
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadFile(f"is not CSV in the row that starts at line {line}: {error}") from None


def _header(text: str) -> tuple[str, int] | None:
    """The delimiter, and the line of the first row that names an id and a task."""
    texts = {"task", *trackers.TITLE_KEYS, *trackers.BODY_KEYS}
    for delimiter in _DELIMITERS:
        for line, row in islice(_rows(text[: 1 << 16], delimiter, strict=False), _HEADER_ROWS):
            keys = set(map(trackers.key_of, row))
            if keys & set(trackers.ID_KEYS) and keys & texts:
                return delimiter, line
    return None


def _from_csv(text: str) -> Entries:
    """A column `params.NAME` gives one parameter. Several `after` or comment columns add up."""
    if not (found := _header(text)):
        raise BadFile('has no header row with the columns "id" and "task" (or "title")')
    header: list[str] = []
    for line, row in _rows(text, found[0], strict=True):
        if line == found[1]:
            header = row
        elif header and any(row) and row != header:
            if any(row[len(header) :]):
                raise BadFile(
                    f"has more values than columns at line {line}; "
                    f"put quotes around text that contains {quoted(found[0])}"
                )
            yield f"line {line}", _row_data(header, row, line)


def _row_data(header: list[str], row: list[str], line: int) -> dict[str, object]:
    data: dict[str, Any] = {}
    params: dict[str, str] = {}
    for name, cell in zip(header, row, strict=False):
        key = trackers.key_of(name)
        if not cell:
            continue
        if key.startswith("params."):
            params[name.partition(".")[2]] = cell
        elif key == "after":
            data[key] = f"{data.get(key, '')} {cell}"
        elif key in trackers.REPEATED_KEYS:
            data.setdefault(key, []).append(cell)
        elif data.setdefault(key, cell) != cell and key in ("id", "task", "check"):
            raise BadFile(f"has two values for the column {quoted(name)} at line {line}")
    return {**data, "params": params} if params else {**data}
