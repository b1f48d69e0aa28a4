"""The configuration that a run's hosts share, and the base of inputs that require it."""

from pydantic import AliasChoices, Field

from retinue.core.records.record import Record

WRONG_HOST = "WrongHost"
BUSY = "Busy"  # a workflow rejected an update, which should be sent again
TOO_SLOW = "TooSlowForLocalActivity"

# The version of the workflows' behaviour and inputs. A run keeps the one that it began with, and a
# host takes no part in a run of a later one.
VERSION = 3
OLDEST_REPLAYED = 2  # an open run of a lower version is migrated


class HistoryLimits(Record):
    """Sizes of a history. At the defaults a workflow stops, short of Temporal's own limits."""

    events: int = 40_000
    bytes: int = 40 << 20
    updates: int = 1_900


class DeploymentConfig(Record):
    """The host configuration that all hosts of a run must share."""

    deployment: str  # a fingerprint of the secret and the blob store
    shared: bool  # whether hosts on several machines may poll the queue
    machine_timeout: float
    # Where a workflow continues as new. Version 2 stored it as `continueAt`.
    history: HistoryLimits = Field(validation_alias=AliasChoices("history", "continueAt"))
    version: int = 1
    heartbeat_timeout: float = 3
    notifies: bool = False  # whether `notify_url` is set

    @property
    def fingerprint(self) -> str:
        """What an activity's input says of the hosts that may take it."""
        return fingerprint_of(self.deployment, self.version)


def fingerprint_of(deployment: str, version: int) -> str:
    return f"{deployment}.v{version}"


class Backend(Record):
    """What a workflow needs to know about a sandbox provider."""

    name: str
    on_this_machine: bool
    quick: bool  # it creates and deletes in milliseconds


class ActivityInput(Record):
    """The base of activity inputs. Only a host with the run's deployment may run the activity."""

    deployment: str = ""
