"""The names of runs and workers."""

import re

from retinue.core.errors import BadInput

_WORKER = re.compile(r"(.+):(s\d+|lead|rebase|base\d*|shared\d+)", re.DOTALL)


def worker_id(run_id: str, number: int) -> str:
    return f"{run_id}:s{number}"


def lead_id(run_id: str) -> str:
    return f"{run_id}:lead"


def rebase_id(run_id: str) -> str:
    """The child that merges an earlier winner with a new base, and checks it."""
    return f"{run_id}:rebase"


def base_id(run_id: str, number: int) -> str:
    """The child that runs one of the graph's command checks on the base."""
    return f"{run_id}:base{number or ''}"


def is_base_id(workflow_id: str) -> bool:
    worker = _WORKER.fullmatch(workflow_id)
    return worker is not None and worker[2].startswith("base")


def shared_id(run_id: str, number: int) -> str:
    """The child that owns a shared sandbox."""
    return f"{run_id}:shared{number}"


def is_shared_id(workflow_id: str) -> bool:
    worker = _WORKER.fullmatch(workflow_id)
    return worker is not None and worker[2].startswith("shared")


def short_id(worker_id: str) -> str:
    """Such as `s0` or `lead`."""
    return worker_id.rpartition(":")[2]


def run_of(workflow_id: str) -> str:
    worker = _WORKER.fullmatch(workflow_id)
    return worker[1] if worker else workflow_id


def check_run_id(run_id: str) -> None:
    if not 0 < len(run_id) <= 200 or not run_id.isprintable() or run_id != run_id.strip():
        raise BadInput(
            f"{run_id[:80]!r} cannot be a run id: use 1 to 200 printable characters, "
            "with no space at either end"
        )
    if _WORKER.fullmatch(run_id):
        raise BadInput(
            f'"{run_id}" has the form of a worker id; choose another ending for the run id'
        )


def in_full(run_id: str, name: str) -> str:
    """The id of the run's worker that someone calls `s0`, or by its full id."""
    return name if name.startswith(f"{run_id}:") else f"{run_id}:{name}"
