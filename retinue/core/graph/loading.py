"""Read a graph from a file, however it was saved."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from retinue.core.errors import BadInput
from retinue.core.graph.errors import InvalidGraph, JsonPath, Problem, escaped, problem_at
from retinue.core.graph.models.budget import Limits
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.normalize import MAX_BYTES, MAX_DEPTH, TOO_DEEP, normalize
from retinue.core.graph.overrides import apply_overrides
from retinue.core.graph.rules import Known, parse_graph
from retinue.core.graph.values import LONGEST_NAME, is_remote
from retinue.core.user_files import BadFile, decode, read_bytes

__all__ = ["apply_overrides", "graph_data", "load_graph", "read_graph"]


def load_graph(
    path: str | os.PathLike[str],
    known: Known | None = None,
    *,
    task: str | None = None,
    repo: str | None = None,
    model: tuple[str, str] | None = None,
    driver_backend: str | None = None,
    include_uncommitted: bool = False,
    per_worker: Limits | Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
) -> Graph:
    """Load a graph file, apply the overrides and validate it.

    The file's own `workspace.repo` is relative to the file, and `repo` to the working directory.
    """
    file = Path(path)
    data = _named(read_graph(file), file)
    if repo is not None:
        repo = _anchored(repo, Path())
    try:
        data = apply_overrides(
            data,
            task=task,
            repo=repo,
            model=model,
            driver_backend=driver_backend,
            include_uncommitted=include_uncommitted,
            per_worker=per_worker,
            params=params,
        )
        graph = parse_graph(data, known)
    except InvalidGraph as error:
        raise InvalidGraph(error.problems, str(file)) from None
    if repo is None and graph.workspace and graph.workspace.repo:  # only now: it may be a parameter
        anchored = {"repo": _anchored(graph.workspace.repo, file.parent)}
        return graph.model_copy(update={"workspace": graph.workspace.model_copy(update=anchored)})
    return graph


def graph_data(file: Path, *, repo: str | None, **overrides: Any) -> dict[str, Any]:
    """As `load_graph`, but not yet validated: a batch fills in each item's parameters first."""
    data = _named(read_graph(file), file)
    match data:
        case _ if repo is not None:
            repo = _anchored(repo, Path())
        case {"workspace": {"repo": str(own)}}:
            if "${params." in own:
                raise BadInput("a batch has one repository; pass --repo in place of a parameter")
            repo = _anchored(own, file.parent)
    normalized, problems = normalize(apply_overrides(data, repo=repo, **overrides))
    if problems:
        raise InvalidGraph(problems, str(file))
    return dict(normalized)


def _named(data: dict[str, Any], file: Path) -> dict[str, Any]:
    if data.get("name") is None:
        data["name"] = escaped(file.stem, LONGEST_NAME)[:LONGEST_NAME].strip() or None
    return data


def read_graph(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The mapping in a YAML or JSON file, with its keys as they were written."""
    file = Path(path)
    try:
        text = decode(_read(file))
        data = _parse(text, is_json=file.suffix.lower() == ".json") if text.strip() else None
        if not isinstance(data, dict):
            found = "is empty" if data is None else "is not a mapping"
            raise BadFile(f"{found}; a graph has the keys nodes, edges, deliverable and budget")
    except BadFile as problem:
        raise InvalidGraph([Problem("the file", str(problem))], str(file)) from None
    except InvalidGraph as error:
        raise InvalidGraph(error.problems, str(file)) from None
    return data


def _anchored(repo: str, folder: Path) -> str:
    if is_remote(repo) or not repo.strip() or not repo.isprintable():
        return repo
    return os.path.realpath(folder / os.path.expanduser(repo))


def _read(file: Path) -> bytes:
    try:
        return read_bytes(file, MAX_BYTES)
    except BadFile as problem:
        raise BadFile(f"{problem}; put large text in the workspace") from None
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise BadInput(
            f"Cannot read {escaped(str(file), 300)}: {why}. Give the path of a YAML or JSON file."
        ) from None


def _parse(text: str, *, is_json: bool) -> object:
    # JSON is tried whatever the name: the YAML parser is slower, and trips on tabs.
    try:
        return _without_duplicates(json.loads(text, object_pairs_hook=tuple), ())
    except RecursionError:
        raise InvalidGraph([TOO_DEEP]) from None
    except json.JSONDecodeError as error:
        if is_json:
            where = f"line {error.lineno}, column {error.colno}"
            hint = "JSON allows no comments, single quotes or trailing commas"
            raise BadFile(f"is not JSON at {where}: {error.msg} ({hint})") from None
    except ValueError:
        raise BadFile("holds a number with thousands of digits; shorten or quote it") from None
    from retinue.core.yaml_files import read_yaml

    return read_yaml(text, MAX_BYTES)


def _without_duplicates(value: object, steps: JsonPath) -> object:
    if not isinstance(value, list | tuple):
        return value
    if len(steps) >= MAX_DEPTH:
        raise InvalidGraph([TOO_DEEP])
    if isinstance(value, list):
        return [_without_duplicates(item, (*steps, i)) for i, item in enumerate(value)]
    mapping = {}
    for key, item in value:
        if key in mapping:
            raise InvalidGraph([problem_at((*steps, key), "is a duplicate key; keep one")])
        mapping[key] = _without_duplicates(item, (*steps, key))
    return mapping
