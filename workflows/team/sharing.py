"""A run's shared sandboxes. Each has a `Delegation` that owns it, from its first use to the end."""

import asyncio
import hashlib
from typing import TYPE_CHECKING, Literal

from retinue.core.graph.models.graph import Node
from retinue.core.payloads.delegation import DelegationInput, DelegationResult, Sharing
from retinue.core.payloads.jobs import AgentJob, CommandJob, SandboxJob
from retinue.core.payloads.sharing import (
    SANDBOX_REPLY,
    SANDBOX_REQUEST,
    SandboxReply,
    SandboxRequest,
)
from retinue.core.payloads.team import SharingState
from retinue.core.payloads.waiting import WaitForWorkflowInput
from retinue.core.records import ids
from retinue.core.records.failure import Failure
from retinue.core.records.ticket import Task
from retinue.workflows.common.cancellation import StopScope, wait_until
from retinue.workflows.common.children import send_signal

if TYPE_CHECKING:
    from retinue.workflows.team.launcher import DelegationLauncher


class SharedSandboxes:
    """Starts and stops the owners, and tells each of the workers that join and leave it."""

    def __init__(self, launcher: "DelegationLauncher", state: SharingState) -> None:
        self._launcher, self._state = launcher, state
        # Not a child of the run's scope, since stopped workers still collect their patches.
        self._scope = StopScope()
        self._starting = asyncio.Lock()
        self._watching: dict[str, asyncio.Task[None]] = {}  # by owner id

    @property
    def is_steady(self) -> bool:
        """Whether each owner is only waited for, as continue-as-new needs."""
        return self._launcher.waiting >= self._watching.keys()

    def resume(self) -> None:
        """Take up the owners that the last execution left running."""
        for name in self._state.owners:
            self._watch(name)

    def assign(self, delegation: DelegationInput) -> DelegationInput:
        """A child's input, with its shared sandbox and its folder there if its node has one."""
        job, in_use = delegation.job, self._state.folders
        if not isinstance(job, AgentJob | CommandJob):
            return delegation
        if (name := self._launcher.graph.any_node(delegation.node).shared_sandbox) is None:
            return delegation
        # A conversation is full of absolute paths, so it goes on in a folder of the same name.
        folder = job.resume.folder if isinstance(job, AgentJob) and job.resume else None
        if folder is None or folder in in_use.values():
            run = hashlib.sha256(delegation.run_execution.encode()).hexdigest()[:6]
            folder = f"{ids.short_id(delegation.worker_id)}-{run}"
        in_use[delegation.worker_id] = folder
        return delegation.model_copy(update={"sharing": Sharing(name=name, folder=folder)})

    async def child_started(self, delegation: DelegationInput) -> None:
        if delegation.sharing is None:
            return
        name, worker_id, state = delegation.sharing.name, delegation.worker_id, self._state
        async with self._starting:
            while True:
                if name not in state.owners and (failed := await self._start_owner(name)):
                    await self._refuse(worker_id, failed)
                    return
                owner_id = state.joined[worker_id] = state.owners[name]
                if await self._tell(owner_id, "join", worker_id):
                    return
                del state.joined[worker_id]
                await wait_until(lambda: state.owners.get(name) != owner_id)  # noqa: B023

    async def child_ended(self, worker_id: str) -> None:
        self._state.folders.pop(worker_id, None)
        if owner_id := self._state.joined.pop(worker_id, None):
            await self._tell(owner_id, "leave", worker_id)

    async def close(self) -> list[str]:
        """Delete the sandboxes, once every worker has ended. Returns their owners' warnings."""
        self._scope.stop("finished", "the run has ended")
        await asyncio.gather(*self._watching.values())
        return self._state.warnings

    async def _start_owner(self, name: str) -> DelegationResult | None:
        launcher, state = self._launcher, self._state
        nodes = launcher.graph.shared_sandboxes[name].values()
        profiles = [node.profile for node in nodes if isinstance(node, Node)]
        tools = (launcher.config.tools[tool] for each in profiles for tool in each.host_tools)
        job = SandboxJob(
            task=Task(text=f"Keep a sandbox for {', '.join(node.id for node in nodes)}."),
            harnesses=tuple(dict.fromkeys(each.harness for each in profiles)),
            tools=tuple(dict.fromkeys(tool.name for tool in tools if not tool.built_in)),
        )
        owner_id = ids.shared_id(launcher.run_id, state.owners_started)
        state.owners_started += 1
        if failed := await launcher.start(launcher.input_for(name, job, worker_id=owner_id)):
            return failed
        state.owners[name] = owner_id
        self._watch(name)
        return None

    def _watch(self, name: str) -> None:
        owner_id = self._state.owners[name]
        self._watching[owner_id] = asyncio.create_task(self._wait_for_owner(name, owner_id))

    async def _wait_for_owner(self, name: str, owner_id: str) -> None:
        """One that ends early, as when the setup fails, fails the workers that wait for it."""
        state = self._state
        result = await self._launcher.result(owner_id, {}, self._scope)
        del state.owners[name]
        state.warnings += [each for each in result.warnings if each not in state.warnings]
        for worker_id in [worker for worker, owner in state.joined.items() if owner == owner_id]:
            await self._refuse(worker_id, result)
        del self._watching[owner_id]

    async def _tell(self, owner_id: str, kind: Literal["join", "leave"], worker_id: str) -> bool:
        """False if the owner has ended."""
        joined, children = self._state.joined, self._launcher.children
        members = tuple(
            WaitForWorkflowInput(workflow_id=worker, first_run_id=children[worker].execution)
            for worker, owner in joined.items()
            if owner == owner_id
        )
        request = SandboxRequest(kind=kind, worker_id=worker_id, members=members)
        return await send_signal(owner_id, SANDBOX_REQUEST, request)

    async def _refuse(self, worker_id: str, owner: DelegationResult) -> None:
        """A worker that has its sandbox already ignores this."""
        failure = owner.failure or Failure(kind="error", message="the shared sandbox was deleted")
        await send_signal(worker_id, SANDBOX_REPLY, SandboxReply(failure=failure))
