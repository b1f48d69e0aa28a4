"""One value of the results."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """One measured value. A job's figures with the same `what` make one row of the table."""

    what: str
    value: float
    unit: str = ""
    who: str = "retinue"  # or what Retinue is compared with
    note: str = ""  # goes in brackets after the value
