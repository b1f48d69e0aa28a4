"""The version of the protocol between a host and a live sandbox.

A sandbox outlives the host that created it, so its next host may be of another release. One number
covers all that such a host must understand: the requests and replies of the server in a local,
process or docker sandbox, the command folders of a cloud sandbox, the relay, and the state of the
workspace steps.

Raise the number when a host of the last release could not use a sandbox that this code creates.
Keep the code for each earlier version, and choose it by `SandboxInfo.protocol_version`. Listing and
deleting must work the same in every version.
"""

from retinue.core.errors import Unavailable
from retinue.core.payloads.sandbox import SandboxInfo

PROTOCOL_VERSION = 1


def check_protocol_version(info: SandboxInfo) -> None:
    """The error is retryable, because during a rolling upgrade a newer host may take the retry."""
    if info.protocol_version > PROTOCOL_VERSION:
        raise Unavailable(
            f"sandbox {info.key} was created by a newer release of Retinue: it uses protocol "
            f"version {info.protocol_version}, and this host supports up to version "
            f"{PROTOCOL_VERSION}. Upgrade Retinue on this host, or cancel the run to delete the "
            "sandbox"
        )
