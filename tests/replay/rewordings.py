"""The changes to human-readable text that a replay accepts. All other text must stay the same.

Each entry is (recorded wording, current wording). It applies wherever the recorded wording is part
of a string: a reason, a detail, a warning, a tool's description, a UI summary, or a tool result
that quotes one of these. Entries apply in order, so text that is reworded twice has two.

List only prose. A name, key or code that a program reads must not change under an open run.
"""

REWORDINGS: list[tuple[str, str]] = []
