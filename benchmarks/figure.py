"""One line of the results."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """One measured value."""

    what: str
    value: float
    unit: str
    who: str = "retinue"
    note: str = ""
