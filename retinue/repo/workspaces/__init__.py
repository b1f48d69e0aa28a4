"""Getting a repository into a sandbox, and a patch out of it.

The host pins a repository to a `Base`. Every other step runs inside a sandbox, in the order
`checkout`, `set_up`, `apply`, `collect`, and may be called again after a crash at any point.
"""

from retinue.core.payloads.workspace import Base
from retinue.repo.workspaces.base import WorkspaceError
from retinue.repo.workspaces.merging import merge
from retinue.repo.workspaces.pinning import pin
from retinue.repo.workspaces.rules import forbidden
from retinue.repo.workspaces.sources import check_source
from retinue.repo.workspaces.steps import apply, checkout, collect, set_up
from retinue.repo.workspaces.summary import summarize

__all__ = [
    "Base",
    "WorkspaceError",
    "apply",
    "check_source",
    "checkout",
    "collect",
    "forbidden",
    "merge",
    "pin",
    "set_up",
    "summarize",
]
