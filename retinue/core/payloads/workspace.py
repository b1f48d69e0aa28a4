"""The base that every sandbox of a run starts from, its install, and their activities."""

from retinue.core.graph.models.check import CommandCheck
from retinue.core.graph.models.install import Install
from retinue.core.graph.models.sandbox import SandboxOptions
from retinue.core.graph.models.service import Service
from retinue.core.graph.models.workspace import Workspace
from retinue.core.payloads.deployment import ActivityInput
from retinue.core.payloads.sandbox import Environment, SandboxRef, SlotRequest
from retinue.core.records.failure import Failure
from retinue.core.records.record import BlobRef, Record

SETUP_FAILED = "SetupFailed"  # its details are one `StepReport`
INSTALL_FAILED = "InstallFailed"  # the details of this failure are one `StepReport`


class Pack(Record):
    """A git pack and its index, in the blob store."""

    objects: BlobRef
    index: BlobRef


class Checkout(Record):
    """One commit, and any ancestors that `workspace.history` asks for, as git packs."""

    path: str  # "." for the repository itself
    commit: str
    packs: tuple[Pack, ...]


class Base(Record):
    """The pinned commit that every sandbox of a run starts from."""

    commit: str | None = None  # None without a repository
    branch: str | None = None  # the full name of the branch whose tip it was, if there is one
    checkouts: tuple[Checkout, ...] = ()  # the repository, then its submodules from the top down
    conversions: BlobRef | None = None  # git attributes of the files that a checkout converts
    excludes: BlobRef | None = None  # the user's ignore patterns that are not in the commit
    history: BlobRef | None = None  # lines of "shallow COMMIT" and "tag ID REF"
    inputs: str | None = None  # a digest of the files that `install.inputs` matches
    environment: Environment | None = None  # set once `workspace.install` has run
    services: tuple[Service, ...] = ()
    warnings: tuple[str, ...] = ()


class StepReport(Record):
    """The warnings and the output of install or setup commands."""

    failure: Failure | None = None
    warnings: tuple[str, ...] = ()
    log: BlobRef | None = None


class PinWorkspaceInput(ActivityInput):
    """The input of the activity that stores the repository's commit."""

    workspace: Workspace | None
    checks: tuple[CommandCheck, ...] = ()
    pinned: Base | None = None  # by the batch or the run that this run continues


class PrepareWorkspaceInput(ActivityInput):
    """The input of the activity that checks out the base and runs setup."""

    box: SandboxRef
    base: Base
    setup: tuple[str, ...]
    patch: BlobRef | None


class SandboxState(Record):
    """A worker's sandbox, with its workspace prepared."""

    box: SandboxRef
    queue: str | None
    base: Base | None


class MemberInput(ActivityInput):
    """The input of an activity on a shared sandbox, for one of its workers."""

    box: SandboxRef
    member_id: str


class JoinSandboxInput(MemberInput):
    """The input of the activity that makes a worker's folders in a shared sandbox."""

    folder: str
    env: dict[str, str]  # the sandbox's
    has_base: bool
    relocates: bool  # an install or a setup may have written the workspace's path into files


class CollectPatchInput(ActivityInput):
    """The input of the activity that collects a worker's patch."""

    box: SandboxRef
    base: Base


class InstallInput(ActivityInput):
    """The input of the activity that runs `workspace.install`."""

    claim: SlotRequest  # for the sandbox that installs, which is created only on a cache miss
    install: Install
    base: Base
    options: SandboxOptions
    lifetime: int
    uses_cache: bool = True  # False: only find out whether the commands still work


class InstallResult(Record):
    """The installed environment, and whether it came from the cache."""

    environment: Environment
    cached: bool
    warnings: tuple[str, ...] = ()
    log: BlobRef | None = None
