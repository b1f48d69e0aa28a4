"""Repositories as mappings from paths to texts."""

import json

from retinue.core.graph.rules import parse_graph
from retinue.repo.detection.detect import detect_in
from retinue.repo.detection.files import RepoFiles, project_folders

PYTHON = {"tests/test_a.py": ""}
PROJECT = '[project]\nname = "a"\n'
WORKFLOW = ".github/workflows/test.yml"


def found_in(texts, **given):
    """What is detected. It must make a valid graph."""
    found = detect_in(RepoFiles(list(texts), texts, project_folders(list(texts))), **given)
    if found.check:
        flow = {"nodes": [{"id": "a", "command": "true"}], "entry": ["a"], "budget": {}}
        keys = {"workspace": found.workspace | {"repo": "."}, "sandbox": found.sandbox}
        parse_graph(flow | keys | {"deliverable": {"check": found.check}})
    return found


def package(test="node --test", **keys):
    return {"package.json": json.dumps({"scripts": {"test": test}} | keys), "test/a.js": ""}


def inside(folder, texts):
    return {f"{folder}/{path}": text for path, text in texts.items()}


def workflow(*steps, **job):
    steps = [step if isinstance(step, dict) else {"run": step} for step in steps]
    return {WORKFLOW: json.dumps({"on": ["push"], "jobs": {"test": {"steps": steps} | job}})}
