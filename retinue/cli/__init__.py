"""The `retinue` command. A command imports what it needs when it runs, so that help is quick."""

import atexit
from gc import freeze, set_threshold  # here, the name `gc` is the module of `retinue gc`


def main() -> None:
    from retinue.cli.app import app

    # Imports create many objects and little garbage. At Python's default threshold, scanning them
    # again and again, and once more at exit, takes about a third of a command's start-up time.
    set_threshold(50_000)
    atexit.register(freeze)
    app(prog_name="retinue")
