"""A host tool. It runs outside the sandbox, so it could hold the key to a real tracker."""

from retinue import tool

TICKETS = {7: 'seconds("2d") raises KeyError, and seconds("1h30m") comes out too short.'}


@tool(idempotent=True)
def read_ticket(number: int) -> str:
    """Read a ticket in the bug tracker."""
    return TICKETS.get(number, f"There is no ticket {number}.")
