"""The tools of a `cli-base` worker. They act in its sandbox, each call at most once."""

from typing import ClassVar

import pydantic
from pydantic import Field
from temporalio import activity

from retinue.activities import services
from retinue.activities.messages import SandboxResult, UseSandbox
from retinue.activities.sandboxes import egress_for
from retinue.bridge.calls import ToolSchema
from retinue.bridge.tools import argument_faults
from retinue.graph.text import SHOWN
from retinue.redaction import redact
from retinue.sandboxes.protocol import Command
from retinue.sandboxes.sandbox import Sandbox

_KEPT = 8 << 20  # of each end of a command's output
_FLOOD = 256 << 20
_EDITABLE = 16 << 20
# The command arrives on stdin, where it has no length limit and shows in no process list.
_SHELL = ("bash", "-c", 'exec 2>&1; IFS= read -rd "" script; eval "$script"')


class Refused(Exception):
    """The call cannot be carried out, for a reason that the agent can act on."""


class SandboxTool(pydantic.BaseModel, extra="forbid"):
    name: ClassVar[str]

    async def use(self, sandbox: Sandbox, step: UseSandbox) -> SandboxResult:
        raise NotImplementedError


class Bash(SandboxTool):
    """Run a command with bash in your workspace, and get its output. Each call is a new shell."""

    name = "bash"
    command: str
    timeout: float = Field(600, gt=0, le=86_400, description="Seconds before it is killed.")

    async def use(self, sandbox: Sandbox, step: UseSandbox) -> SandboxResult:
        head, tail, size = bytearray(), bytearray(), 0
        async with egress_for(step.box) as egress:
            stdin = self.command.encode()
            command = Command(argv=_SHELL, env=egress.env, stdin=stdin, timeout=self.timeout)
            await sandbox.start(step.call.id, command)
            async for part in sandbox.follow(step.call.id):
                output = part.stdout + part.stderr
                size += len(output)
                (head if len(head) < _KEPT else tail).extend(output)
                del tail[:-_KEPT]
                if size > _FLOOD:
                    await sandbox.stop(step.call.id)
                    break
        if dropped := size - len(head) - len(tail):
            head += f"\n[... {dropped} bytes cut ...]\n".encode()
        text = (head + tail).decode(errors="replace")
        egress.read(text)
        if size > _FLOOD:
            text += "\n[killed after 256 MiB of output]"
        elif part.timed_out:
            text += f"\n[killed after {self.timeout:g} s]"
        elif part.exit_code:
            text += f"\n[exit status {part.exit_code}]"
        return SandboxResult(text=text, is_error=part.exit_code != 0, warnings=egress.warnings)


class ReadFile(SandboxTool):
    """Read a text file. A long one comes in parts."""

    name = "read_file"
    path: str
    offset: int = Field(0, ge=0, lt=1 << 60, description="The byte to start at.")

    async def use(self, sandbox: Sandbox, step: UseSandbox) -> SandboxResult:
        page = SHOWN * 3 // 4
        data = await _read(sandbox, self.path, self.offset, page + 1)
        text = data[:page].decode(errors="replace")
        if len(data) > page:
            text += f"\n[there is more: read on with offset {self.offset + page}]"
        return SandboxResult(text=text)


class WriteFile(SandboxTool):
    """Create or replace a file, and any folders that it needs."""

    name = "write_file"
    path: str
    content: str

    async def use(self, sandbox: Sandbox, step: UseSandbox) -> SandboxResult:
        await _write(sandbox, step.call.id, self.path, self.content.encode())
        return SandboxResult(text=f"Wrote {self.path}.")


class EditFile(SandboxTool):
    """Replace the one place in a file where `old` stands with `new`."""

    name = "edit_file"
    path: str
    old: str = Field(min_length=1)
    new: str

    async def use(self, sandbox: Sandbox, step: UseSandbox) -> SandboxResult:
        try:
            await sandbox.provider.attach(sandbox.info.key, step.call.id)
            edited = b""  # an earlier attempt has made the edit, and `_write` only attaches to it
        except LookupError:
            edited = self._edited(await _read(sandbox, self.path, 0, _EDITABLE + 1))
        await _write(sandbox, step.call.id, self.path, edited)
        return SandboxResult(text=f"Edited {self.path}.")

    def _edited(self, content: bytes) -> bytes:
        if len(content) > _EDITABLE:
            raise Refused(f"{self.path} is over 16 MiB; edit it with bash.")
        if (count := content.count(self.old.encode())) != 1:
            raise Refused(
                f"`old` must stand exactly once in {self.path}, but stands {count} times."
            )
        return content.replace(self.old.encode(), self.new.encode())


_TOOLS = {tool.name: tool for tool in (Bash, ReadFile, WriteFile, EditFile)}


def _schema(tool: type[SandboxTool]) -> ToolSchema:
    parameters = tool.model_json_schema()
    for described in (parameters, *parameters["properties"].values()):
        del described["title"]
    return ToolSchema(
        name=tool.name, description=parameters.pop("description"), parameters=parameters
    )


SANDBOX_TOOLS = tuple(map(_schema, _TOOLS.values()))


@activity.defn
async def sandbox_tool(step: UseSandbox) -> SandboxResult:
    host, call = services.current(), step.call
    try:
        tool = _TOOLS[call.name].model_validate_json(await host.recall(call.arguments))
    except pydantic.ValidationError as error:
        return SandboxResult(
            text=f"Bad arguments for {call.name}: {argument_faults(error)}", is_error=True
        )
    try:
        if "\0" in getattr(tool, "path", ""):
            raise Refused("A path cannot hold a NUL character.")
        result = await tool.use(host.sandbox(step.box), step)
    except Refused as refusal:
        result = SandboxResult(text=str(refusal), is_error=True)
    shown = await host.stash(redact(result.text) or "[no output]")
    return result.model_copy(update={"text": shown.text, "whole": shown.whole})


async def _read(sandbox: Sandbox, path: str, offset: int, limit: int) -> bytes:
    try:
        return await sandbox.read(path, offset=offset, limit=limit)
    except (ConnectionError, TimeoutError):
        raise
    except OSError as error:
        raise Refused(f"Cannot read {path}: {error.strerror or error}") from None


async def _write(sandbox: Sandbox, name: str, path: str, content: bytes) -> None:
    script = 'mkdir -p -- "$(dirname -- "$1")" && cat > "$1"'
    command = Command(argv=("sh", "-c", script, "sh", path), stdin=content, timeout=60)
    done = await sandbox.run(command, name=name)
    if done.exit_code:
        raise Refused(f"Cannot write {path}: {done.stderr.decode(errors='replace')}")
