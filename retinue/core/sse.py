"""Server-sent events, as bytes. httpx's lines would also break at U+2028, which JSON may hold."""

from collections.abc import AsyncIterable, AsyncIterator, Callable


async def split_events(
    chunks: AsyncIterable[bytes], check_size: Callable[[int], None]
) -> AsyncIterator[bytes]:
    """Each complete event, with LF line endings and without its closing blank line.

    `check_size` gets the size of the event that is still incomplete, and may raise.
    """
    pending, after_return = bytearray(), False
    async for chunk in chunks:
        chunk = chunk.removeprefix(b"\n") if after_return else chunk
        after_return, searched = chunk.endswith(b"\r"), max(0, len(pending) - 1)
        pending += chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if (end := pending.rfind(b"\n\n", searched)) >= 0:
            for event in bytes(pending[:end]).split(b"\n\n"):
                yield event
            del pending[: end + 2]
        check_size(len(pending))


def field(event: bytes, name: bytes) -> bytes:
    """The value of a field such as `data`, with its lines joined."""
    lines = (line.partition(b":") for line in event.split(b"\n"))
    return b"\n".join(value for key, _, value in lines if key == name).strip()
