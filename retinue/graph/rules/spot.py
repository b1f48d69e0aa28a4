"""A way to read a graph that may be broken anywhere."""

from __future__ import annotations

from typing import Any, NamedTuple

from retinue.graph.faults import Fault, Steps, fault_at


class Spot(NamedTuple):
    """A value and its path. What is missing or of the wrong kind reads as empty.

    So a rule passes over whatever has a fault of shape, and still judges the rest.
    """

    value: Any
    steps: Steps = ()

    def at(self, *keys: str) -> Spot:
        value = self.value
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return Spot(value, self.steps + keys)

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    def items(self) -> list[Spot]:
        values = self.value if isinstance(self.value, list) else []
        return [Spot(value, (*self.steps, i)) for i, value in enumerate(values)]

    def entries(self) -> list[tuple[str, Spot]]:
        return [(key, self.at(key)) for key in self.value] if isinstance(self.value, dict) else []

    def fault(self, message: str) -> Fault:
        return fault_at(self.steps, message)
