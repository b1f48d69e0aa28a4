"""Reading and writing the stored histories, and the inputs of their local activities.

A file is named after its workflow id, with + for a colon. The executions that follow a
continue-as-new have @2, @3 and so on after the id.
"""

import base64
import gzip
import json
import re
from pathlib import Path

from temporalio.client import WorkflowHistory

HISTORIES = Path(__file__).with_name("histories")
LOCAL_INPUTS = Path(__file__).with_name("local_inputs")
_MIGRATED = ("169e134", "399fc85")  # version 1


def history_files():
    return sorted(HISTORIES.glob("*/*.json.gz"))


def replayed_files():
    """The histories whose workflows today's code goes on with. The others are migrated."""
    current = (file for file in history_files() if file.parent.name not in _MIGRATED)
    return [file for file in current if not is_version_2_batch(file)]


def is_version_2_batch(file):
    name = file.name.removesuffix(".json.gz").partition("@")[0]
    return file.parent.name == "7c9eb35" and name in ("batch", "batch-cancelled")


def replayed_file(name):
    return next(file for file in replayed_files() if file.name == f"{name}.json.gz")


def read_history(file):
    workflow_id = file.name.removesuffix(".json.gz").partition("@")[0].replace("+", ":")
    return WorkflowHistory.from_json(workflow_id, _read(file))


def write_history(folder, history, execution=1):
    suffix = f"@{execution}" if execution > 1 else ""
    file = folder / f"{history.workflow_id.replace(':', '+')}{suffix}.json.gz"
    # Stack traces name the folders of whoever recorded them, and replay does not read them.
    _write(file, re.sub(r'"stackTrace": "(\\.|[^"\\])*"', '"stackTrace": ""', history.to_json()))
    return file


def delete_history(file):
    file.unlink()
    (LOCAL_INPUTS / file.relative_to(HISTORIES)).unlink(missing_ok=True)


def read_local_inputs(history_file):
    return json.loads(_read(LOCAL_INPUTS / history_file.relative_to(HISTORIES)))


def write_local_inputs(history_file, inputs):
    _write(LOCAL_INPUTS / history_file.relative_to(HISTORIES), json.dumps(inputs, indent=1))


def decoded_text(history_file):
    """All that is stored for a history, with its payloads decoded."""
    text = _read(history_file)
    payloads = map(base64.b64decode, re.findall(r'"data": "([A-Za-z0-9+/=]+)"', text))
    local_inputs = _read(LOCAL_INPUTS / history_file.relative_to(HISTORIES))
    return "\n".join([text, local_inputs, *(each.decode(errors="replace") for each in payloads)])


def _read(file):
    return gzip.decompress(file.read_bytes()).decode()


def _write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(gzip.compress(text.encode(), mtime=0))
