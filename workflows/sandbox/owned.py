"""Creating, using and deleting a delegation's sandbox."""

import hashlib
from collections.abc import Awaitable, Callable
from types import TracebackType
from typing import Self

from temporalio import workflow
from temporalio.exceptions import ApplicationError, FailureError, TimeoutError, TimeoutType

from retinue.activities import (
    ACQUIRE_SLOT,
    CREATE_SANDBOX,
    DELETE_SANDBOX,
    INSTALL,
    READ_INSTRUCTIONS,
    RUN_COMMAND,
    SANDBOX_TOOL,
    WAIT_FOR_CAPACITY,
    WAIT_FOR_SLOT,
    ActivitySpec,
    In,
    Out,
)
from retinue.core.graph.models.sandbox import SandboxOptions
from retinue.core.payloads.delegation import DelegationInput
from retinue.core.payloads.jobs import (
    AgentJob,
    SandboxJob,
)
from retinue.core.payloads.sandbox import (
    SNAPSHOT_MISSING,
    CreateSandboxInput,
    DeleteSandboxInput,
    Labels,
    SandboxRef,
    SlotRequest,
)
from retinue.core.payloads.workspace import InstallInput, SandboxState
from retinue.core.records.record import Record
from retinue.workflows.common.activity_runner import ActivityRunner
from retinue.workflows.common.cancellation import StopScope
from retinue.workflows.common.failures import cause_of, kind_of, reason_of
from retinue.workflows.sandbox.install import await_install, install_slot

GRACE = 600  # seconds that a sandbox may outlive the deadline, while its patch is collected
MOVED = (
    "Your sandbox was stopped, and you are now in a new one. Your changes to the workspace were "
    "kept. Ignored files, other folders and running programs were not, and your last command may "
    "have run twice."
)
_DAY = 86_400
_EARLY_STOPS = 3  # before their lifetime, after which sandboxes are no longer replaced


class OwnedSandbox:
    """A context manager that creates a sandbox on entry and always deletes it on exit."""

    box: SandboxRef

    def __init__(
        self,
        runner: ActivityRunner,
        delegation: DelegationInput,
        purpose: str,
        warn: Callable[..., None],
        saved: SandboxState | None = None,
    ) -> None:
        """`saved` is a sandbox that an earlier execution of the workflow created."""
        self.delegation, self.warn = delegation, warn
        self.base = delegation.base  # its install may have to be built again for this sandbox
        self._runner, self._purpose = runner, purpose
        # Unlike `run_id`, this is the same after a reset and after continue-as-new.
        owner = f"{workflow.info().first_execution_run_id}/{purpose}"
        self._key = saved.box.info.key if saved else _key_of(owner)
        # Moves the work to a new sandbox after this one has stopped. False if it cannot.
        self.move_work: Callable[[], Awaitable[bool]] = _cannot
        self._ends_at, self._early_stops = 0.0, 0
        self._queue: str | None = None
        self._lost, self._exists = False, saved is not None
        self.was_lost = False  # with its files, before anything else had stopped the work
        if saved:
            self.box, self._queue, self.base = saved.box, saved.queue, saved.base

    def save(self) -> SandboxState:
        return SandboxState(box=self.box, queue=self._queue, base=self.base)

    async def __aenter__(self) -> Self:
        if self._exists:
            return self
        try:
            self.box = await self._create()
        except Exception:
            await self._delete()  # the provider may have made it although its answer was lost
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        # Anything else is continue-as-new, or the host dropping this workflow from its cache.
        if error is None or isinstance(error, Exception):
            await self._delete()

    async def run(
        self,
        spec: ActivitySpec[In, Out],
        args: In,
        label: str,
        *,
        local: bool = True,
        timeout: float | None = None,
        within: StopScope | None = None,
    ) -> Out:
        """Run an activity on the sandbox's machine.

        By default it may last as long as the sandbox.
        """
        while True:
            try:
                return await self._run_on_its_machine(spec, args, label, local, timeout, within)
            except FailureError as error:
                repeatable = spec in (SANDBOX_TOOL, READ_INSTRUCTIONS, RUN_COMMAND)
                if not (repeatable and has_stopped(error) and await self.move_work()):
                    self.was_lost |= is_lost(error) and not self._runner.scope.reasons
                    raise
            assert isinstance(args, Record)
            args = args.model_copy(update={"box": self.box})

    @property
    def can_be_replaced(self) -> bool:
        wanted = self.delegation.outlasts_its_sandbox and self._purpose == "work"
        return wanted and self._early_stops < _EARLY_STOPS and not self._runner.scope.reasons

    async def replace(self) -> None:
        """Delete the sandbox, which has stopped, and create an empty one."""
        self._early_stops += workflow.time() < self._ends_at
        await self._delete()
        self._key, self._queue = _key_of(self._key), None
        self._lost = self.was_lost = False
        self.box = await self._create()

    async def _run_on_its_machine(
        self,
        spec: ActivitySpec[In, Out],
        args: In,
        label: str,
        local: bool,
        timeout: float | None,
        within: StopScope | None,
    ) -> Out:
        timeout = spec.timeout or timeout or self.box.lifetime + GRACE
        # Retry one schedule-to-start timeout: every host may have been down, not only this machine.
        for _ in range(0 if self._lost else 2):
            try:
                return await self._runner.run(
                    spec,
                    args,
                    label,
                    timeout=timeout,
                    local=local,
                    queue=self._queue,
                    within=within,
                )
            except FailureError as error:
                cause = cause_of(error)
                if not (
                    isinstance(cause, TimeoutError) and cause.type == TimeoutType.SCHEDULE_TO_START
                ):
                    raise
        self._lost = True
        seconds = self.delegation.terms.machine_timeout
        raise ApplicationError(
            f"the sandbox's machine is lost: no host has served it for {seconds:g} s",
            type="MachineLost",
        )

    async def _create(self) -> SandboxRef:
        delegation, info = self.delegation, workflow.info()
        shared = delegation.job if isinstance(delegation.job, SandboxJob) else None
        working = self._purpose == "work" or shared is not None
        assert info.parent is not None
        agent = delegation.job if isinstance(delegation.job, AgentJob) else None
        granted = agent.tools if agent and working else ()
        tools = shared.tools if shared else tuple(t.name for t in granted if not t.built_in)
        claim = SlotRequest(
            key=self._key,
            backend=delegation.backend.name,
            tools=tools,
            owners={
                Labels.BACKEND: delegation.backend.name,
                Labels.RUN: delegation.run_id,
                Labels.RUN_EXECUTION: delegation.run_execution or info.parent.run_id,
                Labels.WORKER: info.workflow_id,
                Labels.WORKER_EXECUTION: info.first_execution_run_id,
                Labels.PURPOSE: self._purpose,
            },
        )
        if delegation.backend.on_this_machine:
            self._queue = await self._acquire_slot(claim)
        self._runner.scope.raise_if_stopped()
        limit = delegation.run_time_limit
        deadline = workflow.time() + limit if limit else delegation.run_deadline
        args = CreateSandboxInput(
            claim=claim,
            options=delegation.sandbox,
            lifetime=lifetime_of(delegation.sandbox, deadline),
            keeps_files=working and delegation.outlasts_its_sandbox,
            harness=agent.harness if agent and working else "",
            model_provider=agent.model.provider if agent else "",
            harnesses=shared.harnesses if shared else (),
            tools=tools,
        )
        self._ends_at = workflow.time() + args.lifetime
        label = "create the sandbox" if working else "create a fresh sandbox for the check"
        try:
            return await self._create_on_base(args, label)
        except FailureError as error:
            if kind_of(error) != SNAPSHOT_MISSING:
                raise
        await self._install_here(args.lifetime)
        return await self._create_on_base(args, label)

    async def _create_on_base(self, args: CreateSandboxInput, label: str) -> SandboxRef:
        args = args.model_copy(update={"environment": self.base and self.base.environment})
        local = self.delegation.backend.quick
        try:
            return await self.run(CREATE_SANDBOX, args, label, local=local)
        except FailureError as error:
            if kind_of(error) != "SandboxLimitReached":
                raise
        await self.run(WAIT_FOR_CAPACITY, args, "wait for room in the cloud account")
        return await self.run(CREATE_SANDBOX, args, label, local=local)

    async def try_the_install(self) -> None:
        """Run the base's install from nothing on this sandbox's machine, and keep no result."""
        await self._install_here(self.box.lifetime, uses_cache=False)

    async def _install_here(self, lifetime: int, *, uses_cache: bool = True) -> None:
        """The run installed on another machine or backend, or the cache was cleared since."""
        assert self.base is not None
        assert self.base.environment is not None
        delegation, parent = self.delegation, workflow.info().parent
        assert parent is not None
        execution = delegation.run_execution or parent.run_id
        args = InstallInput(
            claim=install_slot(delegation.backend.name, delegation.run_id, execution),
            install=self.base.environment.install,
            base=self.base,
            options=delegation.sandbox,
            lifetime=lifetime,
            uses_cache=uses_cache,
        )
        install = self.run(INSTALL, args, "install", timeout=lifetime + GRACE)
        result = await await_install(self._runner, args, install)
        if uses_cache:
            self.base = self.base.model_copy(update={"environment": result.environment})

    async def _acquire_slot(self, claim: SlotRequest) -> str:
        runner = self._runner
        queue = await runner.run(ACQUIRE_SLOT, claim, "choose a machine")
        return queue or await runner.run(WAIT_FOR_SLOT, claim, "wait for room")

    async def _delete(self) -> None:
        backend = self.delegation.backend
        args = DeleteSandboxInput(key=self._key, backend=backend.name)
        try:
            await self.run(
                DELETE_SANDBOX,
                args,
                "delete the sandbox",
                local=backend.quick,
            )
        except FailureError as error:
            self.warn(f"sandbox {self._key} is left for the sweep: {reason_of(error)}")


def has_stopped(error: FailureError) -> bool:
    """Whether an activity failed because its sandbox is no longer running."""
    return kind_of(error) == "SandboxGone"


def is_lost(error: FailureError) -> bool:
    return has_stopped(error) or kind_of(error) == "MachineLost"


async def _cannot() -> bool:
    return False


def _key_of(seed: str) -> str:
    return "rt-" + hashlib.sha256(seed.encode()).hexdigest()[:20]


def lifetime_of(options: SandboxOptions, run_deadline: float | None) -> int:
    """Seconds that a sandbox created now may live."""
    if options.max_lifetime_seconds:
        return options.max_lifetime_seconds
    if run_deadline is None:
        return _DAY
    return max(int(run_deadline - workflow.time()), 0) + GRACE
