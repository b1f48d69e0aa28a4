"""Retinue's two kinds of error. Each message names the cause and the fix."""


class RetinueError(Exception):
    """An error whose message is complete for a person, so it is shown with no traceback."""


class BadInput(RetinueError):
    """A graph, argument or setting must change. The command line exits 2."""


class Unavailable(RetinueError):
    """Something that Retinue depends on is not working. The command line exits 3."""
