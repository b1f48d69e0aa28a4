"""Reading a graph that may be invalid anywhere, without raising."""

from __future__ import annotations

from typing import Any, NamedTuple

from retinue.core.graph.errors import JsonPath, Problem, problem_at
from retinue.core.json_values import at


class Cursor(NamedTuple):
    """A value and its path. A missing value, or one of the wrong type, reads as empty.

    So a rule skips values with type errors, and still checks the rest.
    """

    value: Any
    steps: JsonPath = ()

    def at(self, *keys: str) -> Cursor:
        return Cursor(at(self.value, *keys), self.steps + keys)

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    def items(self) -> list[Cursor]:
        values = self.value if isinstance(self.value, list) else []
        return [Cursor(value, (*self.steps, i)) for i, value in enumerate(values)]

    def entries(self) -> list[tuple[str, Cursor]]:
        return [(key, self.at(key)) for key in self.value] if isinstance(self.value, dict) else []

    def problem(self, message: str) -> Problem:
        return problem_at(self.steps, message)
