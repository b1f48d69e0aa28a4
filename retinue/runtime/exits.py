"""How Retinue's programs end: 0 winner, 1 no winner, 2 bad input or settings, 3 infrastructure."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from retinue.core.errors import BadInput, RetinueError
from retinue.core.records.text import printable
from retinue.core.redaction import redact


@contextmanager
def exit_statuses() -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        _leave(str(error), 2)
    except BrokenPipeError:  # the reader closed stdout, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (RetinueError, OSError) as error:
        _leave(str(error), 3)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        # Python's own exit status would be 1, which here means a run that found no winner.
        from temporalio.service import RPCError

        if isinstance(error, RPCError):
            _leave(f"Temporal failed a request: {error}", 3)
        _leave(f"this is a bug in Retinue:\n{traceback.format_exc()}", 3)


def _leave(message: str, status: int) -> NoReturn:
    print(f"error: {printable(redact(message))}", file=sys.stderr)
    sys.exit(status)
