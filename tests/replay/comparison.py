"""Comparing a replay with its recording: every recorded key must be there, with an equal value.

New keys are allowed, so that a release can add fields. A list must keep its length and order.
"""

import json

from retinue.core.payloads.delegation import with_job
from retinue.core.payloads.lead import with_revisions
from retinue.core.records.ticket import Task
from tests.replay import rewordings
from tests.replay.outputs import recorded_outputs, replayed_outputs
from tests.replay.stored import read_history, read_local_inputs

_RENAMED = {"continueAt": "history", "crowded": "blockedByHolds"}  # since version 2


async def differences_in(file):
    """Replay a stored history, and list where the replay departs from it."""
    history = read_history(file)
    recorded = recorded_outputs(history) | read_local_inputs(file)
    return list(differences(comparable(recorded), comparable(await replayed_outputs(history))))


def comparable(value):
    """With each old record converted, and each task as the text that is read."""
    if isinstance(value, list):
        return [comparable(each) for each in value]
    if not isinstance(value, dict):
        return value
    if value.keys() >= {"systemPrompt", "workerId", "ceiling"}:
        value = with_job(value)
    if value.keys() >= {"patches", "parents", "firstValid"}:
        value = with_revisions(value)
    if value.keys() == {"text", "notices"}:
        return {"text": Task.model_validate(value).message}
    return {_RENAMED.get(key, key): comparable(each) for key, each in value.items()}


def differences(recorded, replayed, path=""):
    """One line for each place where `replayed` departs from `recorded`."""
    if isinstance(recorded, dict) and isinstance(replayed, dict):
        for key, value in recorded.items():
            if key in replayed:
                yield from differences(value, replayed[key], f"{path}/{key}")
            else:
                yield f"{path}/{key}: recorded {value!r}, now missing"
    elif (
        isinstance(recorded, list) and isinstance(replayed, list) and len(recorded) == len(replayed)
    ):
        for index, (value, other) in enumerate(zip(recorded, replayed, strict=True)):
            yield from differences(value, other, f"{path}/{index}")
    elif not _equal(recorded, replayed):
        yield f"{path}: recorded {recorded!r}, now {replayed!r}"


def _equal(recorded, replayed):
    if not (isinstance(recorded, str) and isinstance(replayed, str)):
        return recorded == replayed and isinstance(recorded, bool) == isinstance(replayed, bool)
    # Text that comes from a recorded activity result keeps its old wording in a replay.
    if recorded == replayed or _reworded(recorded) == replayed:
        return True
    # The result of `spawn_worker` is a JSON object in a string, and may get new fields too.
    objects = _json_object(recorded), _json_object(replayed)
    return None not in objects and not any(differences(*objects))


def _reworded(text):
    for old, new in rewordings.REWORDINGS:
        text = text.replace(old, new)
    return text


def _json_object(text):
    try:
        value = json.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
