"""Calling the user's own functions, sync or async, without holding up the host."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from retinue.graph.text import REASON, cut
from retinue.redaction import redact


async def call_function(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if inspect.iscoroutinefunction(function):
        result = function(*args, **kwargs)
    else:
        result = await _in_thread(lambda: function(*args, **kwargs))
    try:
        return await result if inspect.isawaitable(result) else result
    except SystemExit as leaving:
        raise RuntimeError(f"it called exit({leaving.code!r})") from None


def describe_error(error: BaseException) -> str:
    """An exception as an agent may see it: no traceback, and no known secret."""
    return cut(redact(f"{type(error).__name__}: {error}".removesuffix(": ")), REASON)


async def _in_thread(work: Callable[[], Any]) -> Any:
    """A thread of its own: a pool would make calls queue, and a stuck one would block exit."""
    done: Future[Any] = Future()
    done.set_running_or_notify_cancel()
    context = contextvars.copy_context()

    def run() -> None:
        try:
            done.set_result(context.run(work))
        except BaseException as error:
            # An asyncio future cannot carry StopIteration, and SystemExit would end the host.
            plain = isinstance(error, Exception) and not isinstance(error, StopIteration)
            done.set_exception(error if plain else RuntimeError(f"it raised {error!r}"))

    threading.Thread(target=run, name="retinue-function", daemon=True).start()
    return await asyncio.wrap_future(done)
