"""Turn anything given as a graph into JSON data of a bounded size, with camelCase keys."""

import json
import math
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from retinue.core.graph.casing import VERBATIM, camel_keyed
from retinue.core.graph.errors import InvalidGraph, JsonPath, Problem, problem_at
from retinue.core.graph.models.part import Part

MAX_BYTES = 1 << 20
MAX_DEPTH = 64
MAX_NODES = 256
MAX_VALUES = 100_000
MAX_PROBLEMS = 1000

TOO_LARGE = Problem("", "is over the limit of 1 MiB as JSON; put large text in the workspace")
TOO_DEEP = Problem("", f"is nested beyond the limit of {MAX_DEPTH} levels; flatten it")
TOO_MANY = Problem("", f"is over the limit of {MAX_VALUES:,} values; move data to the workspace")

_as_json = json.JSONEncoder(ensure_ascii=False).encode


def normalize(data: object) -> tuple[Any, list[Problem]]:
    """A copy of `data` in which each value that JSON cannot hold is None, with a problem for each.

    A function as the check is kept. Passing a limit raises at once.
    """
    copier = _Copier()
    return copier.copy(data, (), verbatim=False), copier.problems


class _Copier:
    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.size = 0
        self.values = 0

    def copy(self, value: object, steps: JsonPath, verbatim: bool) -> Any:
        self.values += 1
        if self.values > MAX_VALUES:
            raise InvalidGraph([TOO_MANY])
        if isinstance(value, str):
            return self._text(value, steps)
        if value is None or isinstance(value, int | float):
            return self._scalar(value, steps)
        if isinstance(value, list | tuple):
            self._enter(len(value), steps)
            return [self.copy(item, (*steps, i), verbatim) for i, item in enumerate(value)]
        if isinstance(value, Mapping):
            return self._mapping(value if verbatim else camel_keyed(value), steps, verbatim)
        if isinstance(value, Part):
            return self._mapping(camel_keyed(value), steps, verbatim)
        if isinstance(value, PurePath):
            return self._text(str(value), steps)
        if steps == ("deliverable", "check") and callable(value):
            return value
        self._refuse(steps, f"is a Python {type(value).__name__}; use a value that JSON has")
        return None

    def _mapping(
        self, source: Mapping[Any, Any], steps: JsonPath, verbatim: bool
    ) -> dict[str, Any]:
        self._enter(2 * len(source), steps)
        copy = {}
        for key, value in source.items():
            if not isinstance(key, str):
                self._refuse(steps, f"has a key of type {type(key).__name__}; make it text")
            elif (name := self._text(key, (*steps, key))) is not None:
                copy[name] = self.copy(value, (*steps, name), verbatim or name in VERBATIM)
        return copy

    def _text(self, text: str, steps: JsonPath) -> str | None:
        try:
            self._count(len(_as_json(text).encode()))
        except UnicodeEncodeError:
            self._count(len(text))
            self._refuse(steps, "holds half of a surrogate pair, which is not text; remove it")
            return None
        if "\0" in text:
            self._refuse(steps, "holds a NUL character; remove it")
            return None
        return str.__str__(text)  # the text itself, also of an enum's member

    def _scalar(self, value: float | None, steps: JsonPath) -> float | None:
        if value is not None and not -1e308 < value < 1e308:
            kind = "NaN" if isinstance(value, float) and math.isnan(value) else "too large a number"
            self._refuse(steps, f"is {kind}; give an ordinary number, or quote it if it is text")
            return None
        self._count(len(repr(value)))
        return value

    def _enter(self, separators: int, steps: JsonPath) -> None:
        if len(steps) >= MAX_DEPTH:
            raise InvalidGraph([TOO_DEEP])
        self._count(1 + max(separators, 1))

    def _count(self, size: int) -> None:
        self.size += size
        if self.size > MAX_BYTES:
            raise InvalidGraph([TOO_LARGE])

    def _refuse(self, steps: JsonPath, message: str) -> None:
        self.problems.append(problem_at(steps, message))
        if len(self.problems) == MAX_PROBLEMS:
            raise InvalidGraph(self.problems)
