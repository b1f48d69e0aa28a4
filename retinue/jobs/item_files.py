"""Reading items from a JSON Lines, JSON, YAML or CSV file, each with its line number."""

import csv
import io
import json
import os
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from retinue.core.backlog import items
from retinue.core.errors import BadInput
from retinue.core.graph.errors import quoted
from retinue.core.graph.yaml_data import explain_yaml_error
from retinue.core.payloads.batch import Item
from retinue.core.user_files import BadFile, decode, read_bytes

MAX_BYTES = 64 << 20
_DELIMITERS = ",;\t|"
_HEADER_ROWS = 20  # the header may come after a title and blank rows
_SPACE = re.compile(r"\s*")
_WRAPPER = re.compile(r'\{\s*"items"\s*:\s*(?=\[)')

Entries = Iterator[tuple[int, object]]


def load_items(path: str | os.PathLike[str], done: Collection[str] = ()) -> tuple[Item, ...]:
    file = Path(path)
    try:
        text = _read(file)
        entries = _entries(text, file.suffix.lower())
        return items.parse_items(
            ((f"line {line}", data) for line, data in entries), str(file), done
        )
    except BadFile as problem:
        raise BadInput(f"{file} {problem}") from None
    except RecursionError:
        raise BadInput(f"{file} is nested too deeply; it must be a list of items") from None


def _read(file: Path) -> str:
    try:
        content = read_bytes(file, MAX_BYTES)
        if content.startswith(b"PK\x03\x04"):
            raise BadFile("is a spreadsheet or an archive; save it as CSV")
        return decode(content)
    except OSError as error:
        raise BadFile(f"cannot be read: {error.strerror}") from None


def _entries(text: str, suffix: str) -> Entries:
    """The name decides the format. For any other name, such as a pipe's, the content does."""
    if suffix in (".csv", ".tsv"):
        return _from_csv(text)
    if suffix in (".yaml", ".yml"):
        return _from_yaml(text)
    if suffix in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith(("[", "{")):
        return _from_json(text)
    return _from_csv(text) if _header(text) else _from_yaml(text)


def _from_json(text: str) -> Entries:
    """Items one after another, in arrays, or in the array under `items`."""
    decoder, at, line = json.JSONDecoder(object_pairs_hook=_without_duplicates), 0, 1
    while (start := _skip(text, at)) < len(text):
        line += text.count("\n", at, start)
        try:
            value, at = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            hint = "JSON allows no comments, Markdown fences, single quotes or trailing commas"
            raise BadFile(f"is not JSON at line {error.lineno}: {error.msg} ({hint})") from None
        except ValueError as error:
            raise BadFile(f"cannot be read from line {line}: {error}") from None
        wrapper = _WRAPPER.match(text, start)
        if wrapper or isinstance(value, list):
            yield from _elements(text, wrapper.end() if wrapper else start, decoder)
        else:
            yield line, value
        line += text.count("\n", start, at)


def _elements(text: str, at: int, decoder: json.JSONDecoder) -> Entries:
    """The elements of the valid array that starts at `at`."""
    line, counted = 1, 0
    while text[at] != "]" and text[start := _skip(text, at + 1)] != "]":
        line, counted = line + text.count("\n", counted, start), start
        value, end = decoder.raw_decode(text, start)
        yield line, value
        at = _skip(text, end)


def _skip(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def _without_duplicates(pairs: list[tuple[str, object]]) -> dict[str, object]:
    mapping: dict[str, object] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {quoted(key)} is given twice")
        mapping[key] = value
    return mapping


def _from_yaml(text: str) -> Entries:
    """Every scalar stays text, so the id 007 is not 7 and the check `true` is a command."""
    # The parser is slow, so a file that is plainly too long is refused before it runs.
    if len(re.findall(r"(?m)^ {0,2}- +(?:id|task|title|number):", text)) > items.MAX_ITEMS:
        raise BadFile(items.TOO_MANY)
    try:
        documents = list(YAML(typ="safe", pure=True).compose_all(text))
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:
        raise BadFile(explain_yaml_error(error, text)) from None
    for node in documents:
        if isinstance(node, MappingNode):
            node = next((value for key, value in node.value if key.value == "items"), node)
        for each in node.value if isinstance(node, SequenceNode) else [node]:
            line = each.start_mark.line + 1
            try:
                data = _plain(each, depth=2)
            except ValueError as error:
                raise BadFile(f"cannot be read from line {line}: {error}") from None
            if data is not None:
                yield line, data


def _plain(node: Node, depth: int) -> object:
    """An item has two levels. Stopping there bounds what aliases can expand to."""
    if isinstance(node, SequenceNode):
        return [_plain(each, depth - 1) for each in node.value] if depth else []
    if isinstance(node, MappingNode):
        pairs = [(_plain(k, 0), _plain(v, depth - 1)) for k, v in node.value] if depth else []
        if any(key == "<<" for key, _ in pairs):
            raise ValueError("merge keys (<<) are not supported in items")
        return _without_duplicates([(str(key), value) for key, value in pairs])
    return None if str(node.tag).endswith(":null") else node.value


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
    for delimiter in _DELIMITERS:
        for line, row in islice(_rows(text[: 1 << 16], delimiter, strict=False), _HEADER_ROWS):
            keys = set(map(items.key_of, row))
            if keys & set(items.ID_KEYS) and keys & {"task", *items.TITLE_KEYS, *items.BODY_KEYS}:
                return delimiter, line
    return None


def _from_csv(text: str) -> Entries:
    """A column `params.NAME` gives one parameter. Several `after` columns add up."""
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
            yield line, _row_data(header, row, line)


def _row_data(header: list[str], row: list[str], line: int) -> dict[str, object]:
    data: dict[str, str] = {}
    params: dict[str, str] = {}
    for name, cell in zip(header, row, strict=False):
        key = items.key_of(name)
        if not cell:
            continue
        if key.startswith("params."):
            params[name.partition(".")[2]] = cell
        elif key == "after":
            data[key] = f"{data.get(key, '')} {cell}"
        elif data.setdefault(key, cell) != cell and key in ("id", "task", "check"):
            raise BadFile(f"has two values for the column {quoted(name)} at line {line}")
    return {**data, "params": params} if params else {**data}
