"""YAML 1.2 as JSON data, for every file that a user wrote. Keys and dates are text."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.resolver import VersionedResolver

from retinue.core.graph.errors import escaped, quoted
from retinue.core.user_files import BadFile

_TAG = "tag:yaml.org,2002:"
_JSON_TYPES = ("str", "int", "float", "bool", "null", "map", "seq")
_ALWAYS_TEXT = ("timestamp", "value", "merge")  # as in 2026-01-02, = and <<


def read_documents(
    text: str, limit: int, *, as_text: Collection[str] = (), strict: bool = True
) -> list[Any]:
    """The documents that are not empty. Raises `BadFile`.

    `limit` is on the size with aliases expanded. `as_text` names types, such as "int", to leave as
    they were written. `strict=False` allows any tag and a repeated key, as other tools' files have.
    """
    yaml = YAML(typ="safe", pure=True)  # the other parser has a smaller syntax, and poor errors
    yaml.Resolver = _AlwaysVersion12
    yaml.allow_duplicate_keys, yaml.composer.warn_double_anchors = not strict, False
    nodes, documents = _Nodes((*_ALWAYS_TEXT, *as_text), strict), []
    try:
        for node in yaml.compose_all(text):
            if nodes.prepare(node) > limit:
                raise BadFile(f"is over the limit of {limit >> 20} MiB with aliases expanded")
            documents.append(yaml.constructor.construct_document(node))
    except RecursionError:
        raise BadFile("is nested too deeply, or holds an alias of itself") from None
    except (YAMLError, ValueError, LookupError, OverflowError, AssertionError) as error:
        # The others come from wrong tags, escapes beyond Unicode and unknown %YAML versions.
        raise BadFile(_explain(error, text)) from None
    return [each for each in documents if each is not None]


def read_yaml(text: str, limit: int, *, as_text: Collection[str] = (), strict: bool = True) -> Any:
    """As `read_documents`, for a file that holds one."""
    documents = read_documents(text, limit, as_text=as_text, strict=strict)
    if len(documents) > 1:
        raise BadFile("has a second YAML document; keep one in each file")
    return documents[0] if documents else None


class _AlwaysVersion12(VersionedResolver):
    processing_version = (1, 2)  # also after the line `%YAML 1.1`, which some writers add


@dataclass
class _Nodes:
    """Gives each node a type that JSON has, before the loader builds values from them."""

    as_text: Collection[str]
    strict: bool
    sizes: dict[Node, int] = field(default_factory=dict)

    def prepare(self, node: Node) -> int:
        """Returns its size, as if each alias were written out."""
        if node in self.sizes:
            return self.sizes[node]
        if isinstance(node, ScalarNode):
            self._set_type(node, "str")
            # Writers of JSON escape a character beyond U+FFFF as two halves.
            halves = node.value.encode("utf-16", "surrogatepass")
            node.value, size = halves.decode("utf-16", "surrogatepass"), len(node.value)
        elif isinstance(node, MappingNode):
            self._set_type(node, "map")
            self._check_keys([key for key, _ in node.value])
            size = sum(len(key.value) + self.prepare(value) for key, value in node.value)
        else:
            self._set_type(node, "seq")
            size = sum(map(self.prepare, node.value))
        self.sizes[node] = 1 + size
        return 1 + size

    def _set_type(self, node: Node, otherwise: str) -> None:
        kind = str(node.tag).removeprefix(_TAG)
        if kind in self.as_text or (kind not in _JSON_TYPES and not self.strict):
            node.tag = _TAG + otherwise
        elif kind not in _JSON_TYPES:
            raise _refusal(node, f"has the tag {quoted(str(node.tag))}", "remove or quote it")

    def _check_keys(self, keys: list[Node]) -> None:
        """The loader misses a repeated key beside `<<`, and its error would show the values."""
        seen = set()
        for key in keys:
            if not isinstance(key, ScalarNode):
                raise _refusal(key, "has a key that is not text", 'quote text that starts with "{"')
            if key.value in seen and self.strict:
                raise _refusal(key, f"has the key {quoted(key.value)} twice", "keep one")
            seen.add(key.value)
            if key.tag != _TAG + "merge":
                key.tag = _TAG + "str"


def _refusal(node: Node, found: str, fix: str) -> BadFile:
    return BadFile(f"{found}, at line {node.start_mark.line + 1}; {fix}")


def _explain(error: Exception, text: str) -> str:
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
