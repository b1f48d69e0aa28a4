"""Telling the user's `notify_url` that work has ended or needs a person."""

from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import FailureError

from retinue.activities import NOTIFY
from retinue.core.payloads.waiting import Event, Notification
from retinue.workflows.common.activity_runner import ActivityRunner


async def notify(runner: ActivityRunner, event: Event, text: str, *, once: str = "") -> None:
    """Never raises. `text` goes to a chat service, so it must hold no text of an agent or a check.

    Of notifications with the same `once`, a host sends one an hour.
    """
    if runner.deployment and runner.deployment.notifies and runner.version >= 3:
        args = Notification(event=event, id=workflow.info().workflow_id, text=text, once=once)
        with suppress(FailureError):
            await runner.run(NOTIFY, args, "notify")
