"""The base of every model of the graph file."""

from pydantic import ConfigDict

from retinue.core.records.record import Record


class Part(Record):
    """The base of the graph file's models. Unknown keys are errors."""

    model_config = ConfigDict(extra="forbid")
