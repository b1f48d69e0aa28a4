"""Reading a file that a user wrote."""

import json
from pathlib import Path


class BadFile(Exception):
    """The rest of a sentence that starts with the file's name."""


def read_bytes(file: Path, limit: int) -> bytes:
    with file.open("rb") as stream:
        content = stream.read(limit + 1)
    if len(content) > limit:
        raise BadFile(f"is over the limit of {limit >> 20} MiB")
    return content


def decode(content: bytes, errors: str = "strict") -> str:
    """Text from UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    encoding = json.detect_encoding(content)  # YAML tells the UTFs apart by the same rule
    try:
        return content.decode(encoding, errors).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise BadFile(
            f"is not {encoding.removesuffix('-sig').upper()} at line {line}, and may be in Latin-1 "
            "or another old encoding; save it as UTF-8"
        ) from None
