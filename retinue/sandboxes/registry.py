"""Providers by name."""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

import structlog

from retinue.core.errors import BadInput, RetinueError
from retinue.sandboxes.protocol import SandboxProvider, SandboxSpec

log = structlog.get_logger()

_BUILT_IN = (
    *("local", "docker", "process", "sbx"),
    *("tangle", "daytona", "vercel", "sprites", "cloudflare"),
)
_ENTRY_POINTS = "retinue.sandboxes"


def provider_named(
    name: str, *, root: Path, mounts: Sequence[Path] = (), path: Sequence[str] = ()
) -> SandboxProvider:
    """Only the provider that is asked for is imported."""
    match name:
        case "local":
            from retinue.sandboxes.local import LocalProvider

            return LocalProvider(root, mounts=mounts, path=path)
        case "process":
            from retinue.sandboxes.process import ProcessProvider

            return ProcessProvider(root)
        case "docker":
            from retinue.sandboxes.docker import DockerProvider

            return DockerProvider(root, mounts=mounts)
        case "tangle":
            from retinue.sandboxes.tangle import TangleProvider

            return TangleProvider()
        case "daytona":
            from retinue.sandboxes.daytona import DaytonaProvider

            return DaytonaProvider()
        case "sbx":
            from retinue.sandboxes.sbx import SbxProvider

            return SbxProvider(root)
        case "vercel":
            from retinue.sandboxes.vercel import VercelProvider

            return VercelProvider()
        case "sprites":
            from retinue.sandboxes.sprites import SpritesProvider

            return SpritesProvider()
        case "cloudflare":
            from retinue.sandboxes.cloudflare import CloudflareProvider

            return CloudflareProvider()
    return _published(name)


def _published(name: str) -> SandboxProvider:
    from importlib.metadata import entry_points

    published = entry_points(group=_ENTRY_POINTS)
    if name not in published.names:
        known = [*_BUILT_IN, *sorted(published.names)]
        near = " or ".join(f'"{each}"' for each in get_close_matches(name.lower(), known))
        hint = f"did you mean {near}? " if near else ""
        raise BadInput(f'there is no backend "{name}"; {hint}choose from {", ".join(known)}')
    try:
        provider: SandboxProvider = published[name].load()()
    except RetinueError:
        raise
    except Exception as error:
        raise BadInput(
            f'backend "{name}" ({published[name].value}) failed to load: {error!r}; '
            "reinstall or fix the package that provides it"
        ) from error
    return provider


async def default_backend(root: Path) -> str:
    """`local`, or `docker` where bubblewrap cannot run and an engine answers."""
    try:
        await provider_named("local", root=root).check(SandboxSpec(key="trial"))
    except RetinueError as reason:
        from retinue.sandboxes.docker.engine import engine_answers

        if not await engine_answers():
            raise
        log.warning("using the docker backend", because=str(reason))
        return "docker"
    return "local"
