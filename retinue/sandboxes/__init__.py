"""The sandbox provider protocol, the wrapper and the built-in providers.

Only the names in `__all__` are public; the modules below this one are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from retinue.core.graph.models.sandbox import EgressPolicy, Resources
    from retinue.core.payloads.sandbox import SandboxInfo
    from retinue.sandboxes.cloudflare import CloudflareProvider
    from retinue.sandboxes.daytona import DaytonaProvider
    from retinue.sandboxes.docker import DockerProvider
    from retinue.sandboxes.local import LocalProvider
    from retinue.sandboxes.process import ProcessProvider
    from retinue.sandboxes.protocol import (
        Capabilities,
        Command,
        KeepsSnapshots,
        Output,
        SandboxGone,
        SandboxLimitReached,
        SandboxProvider,
        SandboxSpec,
        SnapshotMissing,
    )
    from retinue.sandboxes.sbx import SbxProvider
    from retinue.sandboxes.sprites import SpritesProvider
    from retinue.sandboxes.tangle import TangleProvider
    from retinue.sandboxes.vercel import VercelProvider
    from retinue.sandboxes.wrapper import ProviderWrapper

__all__ = [
    "Capabilities",
    "CloudflareProvider",
    "Command",
    "DaytonaProvider",
    "DockerProvider",
    "EgressPolicy",
    "KeepsSnapshots",
    "LocalProvider",
    "Output",
    "ProcessProvider",
    "ProviderWrapper",
    "Resources",
    "SandboxGone",
    "SandboxInfo",
    "SandboxLimitReached",
    "SandboxProvider",
    "SandboxSpec",
    "SbxProvider",
    "SnapshotMissing",
    "SpritesProvider",
    "TangleProvider",
    "VercelProvider",
]

# A host loads only the provider that it uses. All other names are the protocol's.
_MODULES = {
    "CloudflareProvider": "cloudflare",
    "DaytonaProvider": "daytona",
    "DockerProvider": "docker",
    "LocalProvider": "local",
    "ProcessProvider": "process",
    "ProviderWrapper": "wrapper",
    "SbxProvider": "sbx",
    "SpritesProvider": "sprites",
    "TangleProvider": "tangle",
    "VercelProvider": "vercel",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'protocol')}"), name)
