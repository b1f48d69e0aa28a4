"""Finding out whether a service accepts a spec, where only a create tells."""

import uuid
from dataclasses import replace

from retinue.core.errors import BadInput
from retinue.sandboxes.protocol import (
    SandboxGone,
    SandboxLimitReached,
    SandboxProvider,
    SandboxSpec,
)

_TRIAL_SECONDS = 60


async def try_create(provider: SandboxProvider, spec: SandboxSpec, advice: str) -> bool:
    """Create a short-lived sandbox and delete it. False if the account has no room to try."""
    trial = replace(spec, key=f"trial-{uuid.uuid4().hex}", lifetime_seconds=_TRIAL_SECONDS)
    try:
        await provider.create(trial)
    except SandboxLimitReached:
        return False
    except (BadInput, SandboxGone) as error:
        raise BadInput(f"{advice}. {error}") from None
    finally:
        await provider.delete(trial.key)
    return True
