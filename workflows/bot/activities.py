"""The table of the bot's activities. Only `retinue bot` runs them, since it alone has the token."""

from typing import Any

from retinue.activities import ActivitySpec
from retinue.core.payloads.bot import Published, Round, RoundEnd, Seen, TicketState

# Each is safe to repeat, and waits through an outage of any length.
_USUAL: dict[str, Any] = {
    "timeout": 365 * 86_400,
    "attempts": 10**9,
    "resumable": True,
    "needs_place": False,
    "heartbeat_timeout": 10,
}
_FINISHES: dict[str, Any] = _USUAL | {"on_stop": "shield"}

WATCH = ActivitySpec[dict[int, str], dict[int, str | None]](
    "watch_repository", dict[int, str | None], **_USUAL
)
ADMIT = ActivitySpec[int, TicketState | None]("admit_issue", TicketState | None, **_USUAL)
READ_ISSUE = ActivitySpec[TicketState, Seen]("read_issue", Seen, **_USUAL)
BEGIN_ROUND = ActivitySpec[Round, str]("begin_round", str, **_FINISHES)
WAIT_FOR_ROUND = ActivitySpec[TicketState, RoundEnd]("wait_for_round", RoundEnd, **_FINISHES)
CANCEL_ROUND = ActivitySpec[str, None]("cancel_round", None, **_FINISHES)
PUBLISH = ActivitySpec[TicketState, Published | None]("publish", Published | None, **_FINISHES)
SHOW_STATUS = ActivitySpec[TicketState, None]("show_status", None, **_FINISHES)
MERGE_PULL = ActivitySpec[TicketState, bool]("merge_pull", bool, **_USUAL)
