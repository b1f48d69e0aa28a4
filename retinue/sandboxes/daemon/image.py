"""The server, compiled once for the Python that will run it."""

import functools
import marshal
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from retinue.sandboxes.daemon.subprocesses import run_subprocess

_PACKAGE = "retinue.sandboxes.daemon.inside"
_MODULES = (
    "loop",
    "process_tags",
    "spool",
    "files",
    "commands",
    "server",
)  # each after its imports
MARSHAL_VERSION = 4  # every Python from 3.4 reads it

_COMPILE = """
import __future__, marshal, sys
assert sys.version_info >= (3, 8), "it is older than 3.8"
for name in sys.argv[1:]:
    __import__(name)
flags = __future__.annotations.compiler_flag
sources = marshal.load(sys.stdin.buffer)
compiled = [(name, compile(text, name, "exec", flags, optimize=2)) for name, text in sources]
marshal.dump(compiled, sys.stdout.buffer)
"""

_BOOT = """
import marshal, sys
with open(3, "rb") as file:
    code, settings = marshal.loads(file.read())
for name, body in marshal.loads(code):
    module = sys.modules[name] = type(sys)(name)
    exec(body, vars(module))
module.main(settings)
"""


@dataclass(frozen=True)
class ServerImage:
    """The sandbox server's compiled code, and the Python that runs it."""

    python: str
    code: bytes

    @property
    def argv(self) -> list[str]:
        """Runs the server, given `packed` on descriptor 3 and a listening socket on 4."""
        return [self.python, "-I", "-S", "-c", _BOOT]

    def packed(self, settings: Mapping[str, object]) -> bytes:
        return marshal.dumps((self.code, dict(settings)), MARSHAL_VERSION)


@functools.cache
def compile_server(python: str, *, needs: tuple[str, ...] = ()) -> ServerImage:
    """Blocks. Raises `OSError` if this Python is too old or lacks a module that it `needs`."""
    folder = Path(__file__).with_name("inside")
    sources = [(f"{_PACKAGE}.{name}", (folder / f"{name}.py").read_bytes()) for name in _MODULES]
    argv = [python, "-I", "-S", "-c", _COMPILE, "resource", "select", "_socket", *needs]
    return ServerImage(python, run_subprocess(argv, marshal.dumps(sources, MARSHAL_VERSION)))
