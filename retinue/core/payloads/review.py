"""What a reviewer is asked, and the form of its reply."""

from typing import Any

from retinue.core.payloads.checks import Evidence
from retinue.core.payloads.deployment import ActivityInput
from retinue.core.payloads.sandbox import SandboxRef
from retinue.core.records.concerns import Concern
from retinue.core.records.record import BlobRef, Record

_TEXT = {"type": "string"}
REPLY_SCHEMA: dict[str, Any] = {
    "type": "object",
    "required": ["approve", "criteria"],
    "properties": {
        "approve": {"type": "boolean"},
        "criteria": {
            "type": "array",
            "items": {
                "type": "object",
                "required": ["text", "met"],
                "properties": {"text": _TEXT, "met": {"type": "boolean"}, "evidence": _TEXT},
            },
        },
        "waive": {"type": "object", "additionalProperties": _TEXT},
        "objections": {"type": "array", "items": _TEXT},
    },
    "if": {"properties": {"approve": {"const": True}}},
    "then": {"properties": {"criteria": {"minItems": 1}}},
}


class CheckFindings(Record):
    """What the check of a reviewed node found, for its reviewer."""

    commands: tuple[str, ...] = ()  # that passed
    evidence: Evidence | None = None
    concerns: tuple[Concern, ...] = ()  # that the user has not waived


class ShowDiffInput(ActivityInput):
    """The input of the activity that makes the diff for a reviewer."""

    box: SandboxRef
    patch: BlobRef
    inherited: BlobRef | None  # see `Parents.inherited`


class ShownDiff(Record):
    """A diff as text. `text` is cut if it is long, and `file` in the sandbox has all of it."""

    stat: str
    text: str
    file: str
    undid_agent_files: bool = False  # in the sandbox, so that the patch cannot instruct a reviewer
