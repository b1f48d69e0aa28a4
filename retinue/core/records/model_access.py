"""Find a rejected key or an unknown model in an outcome, so that it is reported first.

It goes by the text of the model client's error, which is all that an agent CLI passes on.
"""

import re

from retinue.core.records.outcome import NoWinner, Outcome
from retinue.core.records.text import one_line

_ANSWER = re.compile(r"the model server answered (?P<status>40[0134]): .*")
# Some providers answer 400 to both.
_BAD_KEY_OR_MODEL = re.compile(
    r"api.key|valid model|invalid model|model.{0,80}\bnot (exist|found)", re.IGNORECASE
)


def access_error(outcome: Outcome) -> str | None:
    """One line on the first such error, if the run has no winner."""
    if not isinstance(outcome.result, NoWinner):
        return None
    texts = [(f'node "{row.to}": ', row.reason) for row in outcome.ledger if row.status == "down"]
    if outcome.result.reason == "driver-failed":
        texts.insert(0, ("", outcome.result.detail))
    for where, text in texts:
        found = _ANSWER.search(text or "")
        if found and (found["status"] != "400" or _BAD_KEY_OR_MODEL.search(found[0])):
            return one_line(where + found[0], 400)
    return None


def with_access_error_first(outcome: Outcome) -> Outcome:
    """Without this, a limit that the failing workers used up would be the only reason given."""
    result, error = outcome.result, access_error(outcome)
    if not (error and isinstance(result, NoWinner)) or _ANSWER.search(result.detail):
        return outcome
    result = result.model_copy(update={"detail": f"{error}\n{result.detail}"})
    return outcome.model_copy(update={"result": result})
