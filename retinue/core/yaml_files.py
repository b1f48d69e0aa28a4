"""YAML 1.2 as JSON data.

Values are built from the parser's events and not by its loader. That way limits are checked before
any work is done, keys and dates stay text, and each error has a line number.
"""

import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from retinue.core.graph.errors import InvalidGraph, JsonPath, Problem, escaped, problem_at, quoted
from retinue.core.graph.normalize import MAX_BYTES, MAX_DEPTH, TOO_DEEP

_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
_DIGITS = "[0-9]+(_[0-9]+)*"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}")
_BASED = re.compile(r"0x[0-9a-fA-F]+|0o[0-7]+")
_FLOAT = re.compile(rf"[-+]?({_DIGITS}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_UNBOUNDED = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_JSON_TAGS = [f"tag:yaml.org,2002:{tag}" for tag in ("int", "float", "bool", "null", "map", "seq")]


def read_yaml(text: str) -> object:
    try:
        return _Builder(YAML(typ="safe", pure=True).parse(text)).document()
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:
        # The last three come from escapes beyond Unicode and from unknown %YAML versions.
        raise InvalidGraph([Problem("the file", explain_yaml_error(error, text))]) from None


def explain_yaml_error(error: Exception, text: str) -> str:
    """The parser's own message is not used, since it shows the line, which may hold a secret."""
    if isinstance(error, ReaderError):
        line = text.count("\n", 0, error.position) + 1
        return f"has the control character U+{error.character:04X} at line {line}; remove it"
    if not isinstance(error, MarkedYAMLError) or not (mark := error.problem_mark):
        return f"is not YAML: {escaped(str(error), 200)}"
    where = f"line {mark.line + 1}, column {mark.column + 1}"
    if text[mark.index : mark.index + 1] == "\t":
        return f"has a tab at {where}; YAML needs spaces there"
    if text.startswith("```", mark.index):
        return f"has a Markdown fence at {where}; remove it"
    if (index := text.rfind(":\xa0", 0, mark.index + 1)) >= 0:
        line = text.count("\n", 0, index) + 1
        return f"is not YAML at {where}; replace the no-break space at line {line} with a space"
    problem = escaped(str(error.problem), 200)
    if error.context and (start := error.context_mark):
        problem += f", {error.context} from line {start.line + 1}"
    return f'is not YAML at {where}: {problem}; check the indentation, and quote text with ": "'


def _scalar(event: Any) -> object:
    text: str = event.value
    if event.tag in _TEXT_TAGS or (event.style and not event.tag):
        # Writers of JSON escape a character beyond U+FFFF as two halves.
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    if text in _WORDS:
        return _WORDS[text]
    if _BASED.fullmatch(text):
        return int(text, 0)
    if _INTEGER.fullmatch(text) and len(text) < 400:
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return float(text.replace(".", "")) if _UNBOUNDED.fullmatch(text) else text


def _refusal(event: Any, steps: JsonPath, found: str, fix: str) -> InvalidGraph:
    return InvalidGraph([problem_at(steps, f"{found} (line {event.start_mark.line + 1}); {fix}")])


class _Builder:
    """Builds one document, counting its size as if each alias were written out."""

    def __init__(self, stream: Iterator[Any]) -> None:
        self.stream = stream
        self.anchors: dict[str, tuple[object, int]] = {}
        self.size = 0

    def document(self) -> object:
        data = None
        for event in self.stream:
            if not isinstance(event, events.NodeEvent):
                continue
            value = self._value(event, ())
            if data is None:
                data = value
            elif value is not None:
                raise _refusal(event, (), "has a second YAML document", "keep one in each file")
        return data

    def _value(self, event: Any, steps: JsonPath) -> object:
        if isinstance(event, events.AliasEvent):
            return self._alias(event, steps)
        if event.tag and event.tag not in (*_TEXT_TAGS, *_JSON_TAGS):
            raise _refusal(event, steps, f"has the tag {quoted(event.tag)}", "remove or quote it")
        before = self.size
        self.size += 1
        self.anchors.pop(event.anchor, None)
        if isinstance(event, events.ScalarEvent):
            self.size += len(event.value)
            value = _scalar(event)
        elif len(steps) >= MAX_DEPTH:
            raise InvalidGraph([TOO_DEEP])
        elif isinstance(event, events.SequenceStartEvent):
            value = [self._value(item, (*steps, i)) for i, item in enumerate(self._members())]
        else:
            value = self._mapping(steps)
        if event.anchor:
            self.anchors[event.anchor] = value, self.size - before
        return value

    def _alias(self, event: Any, steps: JsonPath) -> object:
        if event.anchor not in self.anchors:
            found = f"is the alias {quoted('*' + event.anchor)} of itself or of no earlier anchor"
            raise _refusal(event, steps, found, "quote it if it is text")
        value, size = self.anchors[event.anchor]
        self.size += size
        if self.size > MAX_BYTES:
            raise _refusal(
                event, (), "is over the limit of 1 MiB with aliases expanded", "use fewer"
            )
        return value

    def _members(self) -> Iterator[Any]:
        while not isinstance(event := next(self.stream), events.CollectionEndEvent):
            yield event

    def _mapping(self, steps: JsonPath) -> dict[str, object]:
        own: dict[str, object] = {}
        merged: dict[str, object] | None = None
        for event in self._members():
            key = self._key(event, steps)
            merges = key == "<<" and not getattr(event, "style", None)
            if key in own or (merges and merged is not None):
                raise _refusal(event, (*steps, key), "is a duplicate key", "keep one")
            value = self._value(next(self.stream), (*steps, key))
            if merges:
                merged = _merged(value, event, steps)
            else:
                own[key] = value
        return (merged or {}) | own

    def _key(self, event: Any, steps: JsonPath) -> str:
        if isinstance(event, events.ScalarEvent | events.AliasEvent):
            key = self._value(event, steps)
            if isinstance(key, str):
                return key
            if isinstance(event, events.ScalarEvent):
                return str(event.value)
        raise _refusal(event, steps, "has a key that is not text", "quote text that starts with {")


def _merged(value: object, event: Any, steps: JsonPath) -> dict[str, object]:
    merged: dict[str, object] = {}
    for source in reversed(value) if isinstance(value, list) else [value]:
        if not isinstance(source, dict):
            raise _refusal(event, steps, "merges what is not a mapping", "give << a mapping")
        merged |= source
    return merged
