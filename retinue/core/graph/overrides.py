"""Apply a command's options to a graph, before it is validated."""

from collections.abc import Mapping
from typing import Any

from retinue.core.graph.casing import camel_keyed
from retinue.core.graph.errors import InvalidGraph
from retinue.core.graph.models.budget import Limits
from retinue.core.graph.models.part import Part
from retinue.core.graph.params import escape, placeholder, type_of, unknown_params


def apply_overrides(
    data: object,
    *,
    task: str | None = None,
    repo: str | None = None,
    model: tuple[str, str] | None = None,
    driver_backend: str | None = None,
    include_uncommitted: bool = False,
    per_worker: Limits | Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
) -> Any:
    """A copy of `data` with these values. Whatever is broken is left for `parse_graph` to report.

    `model` is a provider and a name for every node. `per_worker` overrides field by field.
    `params` gives values to the graph's parameters, and one that it does not have is refused.
    """
    declared = data.get("params") if isinstance(data, Mapping) else None
    if problems := unknown_params(declared, params or {}):
        raise InvalidGraph(problems)
    if params and isinstance(declared, Mapping):
        given = {name: _with_value(declared[name], value) for name, value in params.items()}
        data = _set(data, "params", to={**declared, **given})
    if task is not None:
        data = _set(data, "deliverable", "describe", to=escape(task) if declared else task)
    if repo is not None:
        data = _set(data, "workspace", "repo", to=repo)
    if include_uncommitted:
        data = _set(data, "workspace", "includeUncommitted", to=True)
    if driver_backend is not None:
        data = _set(data, "driverBackend", to=driver_backend)
    if isinstance(per_worker, Limits):
        per_worker = per_worker.model_dump(exclude_unset=True)
    for key, limit in camel_keyed(per_worker or {}).items():
        data = _set(data, "perWorker", key, to=limit)
    if model is not None:
        data = _with_model(data, {"provider": model[0], "default": model[1]})
    return data


def placeholders(data: Mapping[str, Any]) -> dict[str, Any]:
    """A stand-in value for each parameter that has no default, to check or draw a graph with."""
    declared = data.get("params")
    params = declared.items() if isinstance(declared, Mapping) else ()
    return {
        name: placeholder(name, str(type_of(param or {})))
        for name, param in params
        if param is None or (isinstance(param, Mapping) and param.get("default") is None)
    }


def _with_value(param: object, value: object) -> object:
    if not isinstance(param, Mapping | None):
        return param
    return {**(param or {}), "type": type_of(param or {}), "default": value}


def _with_model(graph: object, model: dict[str, str]) -> object:
    for_nodes = [
        node if _get(node, "command") else _set(node, "profile", "model", to=model)
        for node in _list(graph, "nodes")
    ]
    for_edges = [
        _set(edge, "graph", to=_with_model(nested, model))
        if (nested := _get(edge, "graph"))
        else edge
        for edge in _list(graph, "edges")
    ]
    graph = _set(graph, "nodes", to=for_nodes) if for_nodes else graph
    return _set(graph, "edges", to=for_edges) if for_edges else graph


def _get(data: object, key: str) -> object:
    return camel_keyed(data).get(key) if isinstance(data, Mapping | Part) else None


def _list(data: object, key: str) -> list[object]:
    value = _get(data, key)
    return list(value) if isinstance(value, list | tuple) else []


def _set(data: object, key: str, *deeper: str, to: object) -> object:
    if not isinstance(data, Mapping | Part | None):
        return data
    copy = camel_keyed(data or {})
    copy[key] = _set(copy.get(key), *deeper, to=to) if deeper else to
    return copy
