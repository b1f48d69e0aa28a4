"""The day's budget. A round is granted all that it may spend, before it begins."""

from retinue.core.payloads.bot import BudgetRequest, Day, Report

SECONDS = 86_400


def take_report(day: Day, report: Report) -> None:
    """Charge a round that has ended, and note a new request."""
    held, asked = day.requests.get(report.number), report.request
    if held and not (asked and asked.id == held.id):
        del day.requests[report.number]
        if held.granted is not None:
            day.spent += max(report.spent - held.spent_before, 0)
    if asked:
        day.requests.setdefault(report.number, asked)


def give_up_on(day: Day, number: int) -> None:
    """For an issue whose workflow was terminated. Its run may spend all that it was granted."""
    if held := day.requests.pop(number, None):
        day.spent += held.granted or 0


def turn_to(day: Day, today: int) -> None:
    if today != day.number:
        day.number, day.spent = today, 0


def grant(day: Day, cap: float) -> dict[int, BudgetRequest]:
    """Grant requests in their order, and return those.

    One that does not fit waits for the running rounds, and then gets the rest of the day's budget.
    """
    granted = {}
    for number, request in day.requests.items():
        if request.granted is not None or request.after_day >= day.number:
            continue
        reserved = sum(each.granted or 0 for each in day.requests.values())
        left = round(cap - day.spent - reserved, 6)
        if left <= 0 or (left < request.wants and reserved):
            break
        changed = request.model_copy(update={"granted": min(request.wants, left)})
        granted[number] = day.requests[number] = changed
    return granted
