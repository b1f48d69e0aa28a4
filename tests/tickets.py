"""Scripted coders and reviewers, for tests of the ticket graph."""

import json

from tests.flow_runs import bash

MET = {"text": "It is done", "met": True, "evidence": "the test"}


def is_reviewer(request):
    return '"criteria"' in request.task


def verdict(approve=True, **keys):
    return json.dumps({"approve": approve, "criteria": [MET], "objections": []} | keys)


def coder(*commands):
    """Runs the next command each time that it is spoken to."""
    left = iter(commands)
    return lambda request: bash(next(left)) if request.messages[-1].role == "user" else "Did it."


def reviewed(write, review=lambda request: verdict()):
    return lambda request: review(request) if is_reviewer(request) else write(request)
