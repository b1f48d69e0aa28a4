"""Calling the user's own functions, sync or async, without blocking the host."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from typing import Any

from retinue.core.records.text import MAX_REASON_BYTES, cut
from retinue.core.redaction import redact


async def call_function(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The function's result, or a list of what it yields. It fails only with an `Exception`.

    It runs in its own task, so that it can neither cancel its caller nor delay a timeout.
    """
    call = asyncio.create_task(_result_of(function, args, kwargs))
    try:
        await asyncio.wait([call])
    finally:
        call.cancel()
    if call.cancelled():
        raise RuntimeError("it raised CancelledError")
    return call.result()


def describe_error(error: BaseException) -> str:
    """An exception as an agent may see it: no traceback, and no known secret."""
    while isinstance(error, ExceptionGroup):  # a group's own message gives only a count
        error = error.exceptions[0]
    return cut(redact(f"{type(error).__name__}: {error}".removesuffix(": ")), MAX_REASON_BYTES)


async def _result_of(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    def call() -> Any:
        result = function(*args, **kwargs)
        return list(result) if isinstance(result, Iterator) else result

    try:
        result = call() if inspect.iscoroutinefunction(function) else await _in_thread(call)
        if isinstance(result, AsyncIterator):
            return [item async for item in result]
        return await result if inspect.isawaitable(result) else result
    except (SystemExit, KeyboardInterrupt, BaseExceptionGroup) as error:
        raise _harmless(error) from None


async def _in_thread(work: Callable[[], Any]) -> Any:
    """A thread of its own: a pool would make calls queue, and a stuck one would block exit."""
    done: Future[Any] = Future()
    done.set_running_or_notify_cancel()
    context = contextvars.copy_context()

    def run() -> None:
        try:
            done.set_result(context.run(work))
        except BaseException as error:
            done.set_exception(_harmless(error))

    threading.Thread(target=run, name="retinue-function", daemon=True).start()
    return await asyncio.wrap_future(done)


def _harmless(error: BaseException) -> Exception:
    """Wrap exceptions: a future cannot hold StopIteration, and SystemExit would end the host."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    return RuntimeError(f"it raised {error!r}")
