"""A sandbox as history records it, and the inputs of the activities that create and delete one."""

from retinue.core.graph.models.install import Install
from retinue.core.graph.models.sandbox import EgressPolicy, SandboxOptions
from retinue.core.payloads.deployment import ActivityInput
from retinue.core.records.record import BlobRef, Record

SNAPSHOT_MISSING = "SnapshotMissing"
SHARED = "shared"  # the purpose of a shared sandbox, in its labels


class Archives(Record):
    """The files that an install left, as gzipped tar archives, and the folders they came from."""

    workspace: BlobRef
    home: BlobRef
    workspace_path: str
    home_path: str


class Environment(Record):
    """The result of an install, from which sandboxes start."""

    install: Install
    backend: str
    key: str  # the cache key, which is also the name of the provider's snapshot
    archives: Archives | None = None  # for a provider that keeps no snapshots
    hosts: tuple[str, ...] = ()  # each host:port that the install reached through the proxy


class Labels:
    """The names of the labels that Retinue puts on sandboxes."""

    DEPLOYMENT = "retinue-deployment"  # a fingerprint of the secret
    NAMESPACE = "retinue-namespace"  # the id of the Temporal namespace that its workflows are in
    BACKEND = "retinue-backend"
    PURPOSE = "retinue-purpose"
    RUN = "retinue-run"
    RUN_EXECUTION = "retinue-run-execution"
    WORKER = "retinue-worker"
    WORKER_EXECUTION = "retinue-worker-execution"


class SandboxInfo(Record):
    """A sandbox, and where its folders are as seen from inside."""

    key: str
    labels: dict[str, str]
    workspace: str  # empty at first; where commands start
    home: str  # writable, and outside the workspace
    bridge_dir: str | None = None
    egress: EgressPolicy | None = None  # from a `proxied` provider: the spec's, for the proxy
    # Of the protocol between host and sandbox. 1 is not written: no recorded version means 1.
    protocol_version: int = 1


class SlotRequest(ActivityInput):
    """One sandbox, and the workflow and run that it must not outlive."""

    key: str
    backend: str
    owners: dict[str, str]
    tools: tuple[str, ...] = ()  # the host tools that the machine must have


class CreateSandboxInput(ActivityInput):
    """The input of the activity that creates a sandbox."""

    claim: SlotRequest
    options: SandboxOptions
    lifetime: int
    harness: str
    model_provider: str
    harnesses: tuple[str, ...] = ()  # in place of `harness`, for a shared sandbox
    tools: tuple[str, ...]
    environment: Environment | None = None
    keeps_files: bool = False  # if it stops before it is deleted, where the provider can


class DeleteSandboxInput(Record):
    """The input of the activity that deletes a sandbox."""

    key: str
    backend: str


class Member(Record):
    """What sets a worker apart from the others in a shared sandbox."""

    id: str  # such as s0; it begins the names of its commands, and names its sockets' folder
    records: str  # the folder in which its commands record their processes
    env: dict[str, str]  # its HOME, and the variables that name its folders


class SandboxRef(Record):
    """A sandbox that exists."""

    backend: str
    info: SandboxInfo
    egress: EgressPolicy | None
    lifetime: int
    path: tuple[str, ...] = ()  # what `workspace.install` puts on PATH
    member: Member | None = None  # then `info` has the folders of that worker


class CleanupInput(Record):
    """The input of the activity that cleans up after a terminated delegation."""

    workflow_id: str
    workflow_run_id: str
