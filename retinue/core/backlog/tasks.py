"""What an item's agents are told, in its first run and when they go on with it."""

from retinue.core.payloads.batch import Item, ItemState, SentBack
from retinue.core.records.ticket import Ticket

_STOPPED = (
    "You were stopped before you had finished. Look at your workspace, since your last changes "
    "may be missing and other changes may have landed, and then finish the task."
)
_LOST = (
    "Your sandbox was lost, with the changes that you had made in it. You are now in a new one. "
    "Look at your workspace, do again what is missing, and then finish the task."
)
_AT_MERGE = (
    "Your change passed its checks alone, but it cannot land together with the other changes "
    "that have landed since. Your workspace now holds both. Make them work together, and keep "
    "what the other changes do.\n\nWhy it could not land:"
)
_KEPT = "Your workspace holds your changes, on top of the other changes that have landed."


def ticket_for(item: Item, state: ItemState) -> Ticket:
    """The person's own words: the item's task, and what they have added since."""
    added = [f"Added later:\n{request}" for request in state.requests]
    return item.ticket.model_copy(update={"text": "\n\n".join([item.task, *added])})


def task_for(item: Item, state: ItemState) -> str:
    ticket = ticket_for(item, state).text
    if not state.run_ids:
        return ticket
    last = state.sent_back[-1] if state.sent_back else None
    ended = _LOST if state.failure and state.failure.kind == "sandbox-lost" else _STOPPED
    was_stopped = not (state.unread_conflicts or (last and last.run_id == state.run_ids[-1]))
    parts = [ended] if was_stopped else []
    parts += [_why(last)] if last and last.run_id else []
    return "\n\n".join([*parts, f"Your task was:\n{ticket}"])


def _why(sent: SentBack) -> str:
    failure = sent.failure
    if sent.at_merge and failure:
        return f"{_AT_MERGE}\n{failure.reason}"
    if failure and failure.kind == "needs-input":
        answer = sent.request or "There is none. Decide for yourself, and say what you chose."
        # The conversation may lack the question: an agent CLI is stopped as soon as it asks.
        return f"You asked:\n{failure.message}\n\nThe answer:\n{answer}\n\n{_KEPT}"
    parts = [f"Your last attempt was not accepted: {failure.reason}"] if failure else []
    parts += [f"The person who gave you the task now asks:\n{sent.request}"] if sent.request else []
    return "\n\n".join([*parts, _KEPT])
