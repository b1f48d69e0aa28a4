"""The tools of a `cli-base` worker. They act in its sandbox, each call at most once."""

import asyncio
import codecs

from retinue.core.payloads.builtin_tools import Bash, EditFile, ReadFile, SandboxTool, WriteFile
from retinue.core.payloads.tools import Image, SandboxToolInput, SandboxToolResult
from retinue.core.records.images import MAX_IMAGE_BYTES, image_type
from retinue.core.records.text import MAX_INLINE_BYTES
from retinue.host.agents.text_files import ToolError, edited, encoding_of
from retinue.host.context import current_host
from retinue.host.egress import egress_for
from retinue.sandboxes.protocol import Command
from retinue.sandboxes.sandbox import Sandbox

_KEPT = 8 << 20  # of each end of a command's output
_FLOOD = 256 << 20
_EDITABLE = 16 << 20
_PAGE = MAX_INLINE_BYTES * 3 // 4
# The command arrives on stdin, where it has no length limit and shows in no process list.
_SHELL = ("bash", "-c", 'exec 2>&1; IFS= read -rd "" script; eval "$script"')


async def run_tool(
    call: SandboxTool, sandbox: Sandbox, args: SandboxToolInput
) -> SandboxToolResult:
    match call:
        case Bash():
            return await _bash(call, sandbox, args)
        case ReadFile():
            return await _read_file(call, sandbox)
        case WriteFile():
            return await _write_file(call, sandbox, args)
    assert isinstance(call, EditFile)
    return await _edit_file(call, sandbox, args)


async def _bash(call: Bash, sandbox: Sandbox, args: SandboxToolInput) -> SandboxToolResult:
    if "\0" in call.command:
        raise ToolError("A command cannot hold a NUL character. To make one, use printf '\\0'.")
    head, tail, size = bytearray(), bytearray(), 0
    async with egress_for(args.box) as egress:
        stdin = call.command.encode()
        command = Command(argv=_SHELL, env=egress.env, stdin=stdin, timeout=call.timeout)
        await sandbox.start(args.call.id, command)
        async for part in sandbox.follow(args.call.id):
            output = part.stdout + part.stderr
            size += len(output)
            (head if len(head) < _KEPT else tail).extend(output)
            del tail[:-_KEPT]
            if size > _FLOOD:
                await sandbox.stop(args.call.id)
                break
    if dropped := size - len(head) - len(tail):
        head += f"\n[... {dropped} bytes cut ...]\n".encode()
    text = (head + tail).decode(errors="replace")
    egress.read(text)
    if size > _FLOOD:
        text += "\n[killed after 256 MiB of output]"
    elif part.timed_out:
        text += f"\n[killed after {call.timeout:g} s]"
    elif part.exit_code:
        text += f"\n[exit status {part.exit_code}]"
    return SandboxToolResult(text=text, is_error=part.exit_code != 0, warnings=egress.warnings)


async def _read_file(call: ReadFile, sandbox: Sandbox) -> SandboxToolResult:
    data = await _read(sandbox, call.path, call.offset, _PAGE + 1)
    start = await _read(sandbox, call.path, 0, _PAGE) if call.offset else data
    if media_type := image_type(start):
        return await _read_image(call.path, media_type, sandbox)
    more = len(data) > _PAGE
    if (encoding := encoding_of(start, data, more=more)) is None:
        raise ToolError(f"{call.path} is a binary file. Inspect it with bash, such as with `od`.")
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    text = decoder.decode(data[:_PAGE], final=not more).removeprefix("\ufeff")
    if encoding == "latin-1":
        text += "\n[the file is not UTF-8, and is shown as Latin-1]"
    if more:
        offset = call.offset + _PAGE - len(decoder.getstate()[0])
        text += f"\n[there is more: read on with offset {offset}]"
    return SandboxToolResult(text=text)


async def _read_image(path: str, media_type: str, sandbox: Sandbox) -> SandboxToolResult:
    data = await _read(sandbox, path, 0, MAX_IMAGE_BYTES + 1)
    if len(data) > MAX_IMAGE_BYTES:
        raise ToolError(f"{path} is an image of over {MAX_IMAGE_BYTES:,} bytes; scale it down.")
    image = Image(media_type=media_type, data=await current_host().blobs.put(data))
    return SandboxToolResult(text=f"{path}: {media_type}, {len(data):,} bytes", images=(image,))


async def repository_instructions(sandbox: Sandbox) -> str:
    """The text of AGENTS.md at the top of the workspace, or nothing."""
    try:
        data = await _read(sandbox, "AGENTS.md", 0, MAX_INLINE_BYTES + 1)
    except ToolError:
        return ""
    text = data[:MAX_INLINE_BYTES].decode(encoding_of(data, data, more=True) or "utf-8", "replace")
    rest = "\n[there is more: read the file]" if len(data) > MAX_INLINE_BYTES else ""
    return text.removeprefix("\ufeff").strip() + rest


async def _write_file(
    call: WriteFile, sandbox: Sandbox, args: SandboxToolInput
) -> SandboxToolResult:
    await _write(sandbox, args.call.id, call.path, call.content.encode())
    return SandboxToolResult(text=f"Wrote {call.path}.")


async def _edit_file(call: EditFile, sandbox: Sandbox, args: SandboxToolInput) -> SandboxToolResult:
    try:
        await sandbox.provider.attach(sandbox.info.key, args.call.id)
        content = b""  # an earlier attempt has made the edit, and `_write` only attaches to it
    except LookupError:
        content = await _edited(call, sandbox)
    await _write(sandbox, args.call.id, call.path, content)
    return SandboxToolResult(text=f"Edited {call.path}.")


async def _edited(call: EditFile, sandbox: Sandbox) -> bytes:
    content = await _read(sandbox, call.path, 0, _EDITABLE + 1)
    if len(content) > _EDITABLE:
        raise ToolError(f"{call.path} is over 16 MiB; edit it with bash.")
    return await asyncio.to_thread(edited, call.path, content, call.old, call.new)


async def _read(sandbox: Sandbox, path: str, offset: int, limit: int) -> bytes:
    try:
        return await sandbox.read(path, offset=offset, limit=limit)
    except (ConnectionError, TimeoutError):
        raise
    except OSError as error:
        raise ToolError(f"Cannot read {path}: {error.strerror or error}") from None


async def _write(sandbox: Sandbox, name: str, path: str, content: bytes) -> None:
    script = 'mkdir -p -- "$(dirname -- "$1")" && cat > "$1"'
    command = Command(argv=("sh", "-c", script, "sh", path), stdin=content, timeout=60)
    done = await sandbox.run(command, name=name)
    if done.exit_code:
        raise ToolError(f"Cannot write {path}: {done.stderr.decode(errors='replace')}")
