"""What a seed decides for a batch: its faults, their moments, its backlog and its graph."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.chaos.plan import OUTAGES, PROCESS_FAULTS, Moment, dealt

# Each batch has one of these. The first ones decide what happens to its host, or count its spend
# exactly, so only the others come with a fault of its processes too.
_ALONE = ("hang-up", "no-host", "sleep", "other-key", "ctrl-c", "parallel-calls")
BATCH_FAULTS = (
    *_ALONE,
    *("no-credit", "small-cap", "setup-outage", "flaky-check", "outside-failure", "changelog"),
    *("keep-own-side", "duplicate", "moved-repo", "empty-summary"),
    *("terminate-merge", "terminate-item", "cancel-batch"),
)
# The exit statuses of commands that fail on purpose, by which history shows that they did.
EXIT_STATUS = {"flaky-check": 75, "setup-outage": 76, "outside-failure": 77}
DEADLINE, _LIFETIME = 30, 20  # seconds, of an item and of its sandbox, where the host is away
WINDOW = 12_000  # tokens, where a conversation must be summarized
_CAPS = {"small-cap": 6_000, "parallel-calls": 40_000}  # tokens; too few for the backlog


@dataclass(frozen=True)
class Ticket:
    """An item that adds one line to a file, so work that is in the tree twice shows."""

    id: str
    file: str
    line: str
    after: tuple[str, ...] = ()
    ending: str = "landed"


_TICKETS = (
    *(Ticket(name, "shared", name) for name in ("a", "b", "b2", "b3", "b4")),
    Ticket("c", "file.c", "c"),
    Ticket("after-a", "file.d", "after-a", ("a",)),
    Ticket("twin", "file.c", "c"),
    Ticket("late-twin", "file.c", "c", ("c",)),
    Ticket("idle", "file.e", "idle", ending="failed"),  # its agent changes nothing
    Ticket("blocked", "file.f", "blocked", ("idle",), ending="blocked"),
)
_BACKLOGS = {
    "changelog": ["a", "b", "b2", "b3", "b4"],
    "keep-own-side": ["a", "b"],
    "duplicate": ["c", "twin", "late-twin"],
    "outside-failure": ["a", "c", "after-a"],
    "small-cap": ["a", "b", "c", "after-a"],
}


@dataclass(frozen=True)
class BatchRound:
    """The plan of one round that runs a batch, with the faults to inject."""

    number: int
    fault: str
    moment: Moment
    process_fault: str | None
    process_moment: Moment
    outage: float  # seconds until the next host is started
    continuing: bool  # its workflows continue as new at every chance
    resumed: bool  # the next host is `retinue resume`, and not the same command
    has_conflict: bool  # in place of an item that comes after another
    has_wrong_item: bool

    @property
    def id(self) -> str:
        return f"chaos-batch-{self.number}"

    @property
    def cap(self) -> int | None:
        return _CAPS.get(self.fault)

    @property
    def parallel(self) -> int:
        return 5 if self.fault == "changelog" else 3

    @property
    def tickets(self) -> dict[str, Ticket]:
        """Those that write to `shared` start together, so they conflict."""
        usual = ["a", "c", "b" if self.has_conflict else "after-a"]
        names = _BACKLOGS.get(self.fault, usual) + ["idle", "blocked"] * self.has_wrong_item
        return {each.id: each for each in _TICKETS if each.id in names}

    def items(self, flags: Path) -> list[dict[str, Any]]:
        """`flags` is a folder that sandboxes can read. A file named after a fault injects it."""
        items: list[dict[str, Any]] = []
        for each in self.tickets.values():
            check = f"grep -x {each.line} {each.file}"
            if self.fault == "outside-failure" and each.id == "a":
                check = f"{self._fails_on_flag(flags)}; {check}"
            if self.fault == "flaky-check" and self.number % 2 and each.id == "a":
                check = f"{_FAILS_BY_CHANCE}; {check}"
            items.append({"id": each.id, "task": f"[item {each.id}]", "after": each.after})
            if self.fault != "keep-own-side":  # where no check may notice what was removed
                items[-1]["check"] = check
        return items

    def graph(self, repo: Path, flags: Path) -> dict[str, Any]:
        model: dict[str, Any] = {"provider": "openai", "default": "scripted"}
        profile = {"harness": "cli-base", "model": model}
        check = {"command": "test -s README", "onBase": "skip"}
        graph: dict[str, Any] = {
            "nodes": [node := {"id": "coder", "profile": profile}],
            "entry": ["coder"],
            "workspace": {"repo": str(repo)},
            "deliverable": {"check": check},
            "budget": {} if self.cap else {"maxTokens": 10**7},
        }
        match self.fault:
            case "no-host" | "sleep":
                graph["budget"]["deadlineMs"] = DEADLINE * 1000
                graph["sandbox"] = {"maxLifetimeSeconds": _LIFETIME}
            case "parallel-calls":  # only an agent CLI makes calls side by side
                profile["harness"] = "tiny"
            case "setup-outage":
                graph["workspace"]["setup"] = [self._fails_on_flag(flags)]
            case "flaky-check" if not self.number % 2:
                graph["deliverable"]["check"] = {"command": f"{_FAILS_BY_CHANCE}; test -s README"}
            case "keep-own-side":
                again = {"kind": "routes", "from": "coder", "to": "coder", "on": "invalid"}
                graph["edges"] = [again | {"maxTraversals": 1, "continuity": "resume"}]
                node["check"] = check
            case "empty-summary":
                model["contextWindow"] = WINDOW
        return graph

    def _fails_on_flag(self, flags: Path) -> str:
        return f"test ! -e {flags / self.fault} || exit {EXIT_STATUS[self.fault]}"


_FAILS_BY_CHANCE = (
    f"test $(($(od -An -N2 -tu2 /dev/urandom) % 5)) != 0 || exit {EXIT_STATUS['flaky-check']}"
)


def batch_rounds(
    seed: int, count: int, first_number: int, kinds: Sequence[str]
) -> list[BatchRound]:
    """Faults are drawn without replacement, so each of `kinds` comes once before any repeats."""
    chance = random.Random(f"{seed} batches")
    faults = dealt(kinds, chance)
    of_processes = dealt([*PROCESS_FAULTS, *(it for it in OUTAGES if it != "reboot")], chance)

    def moment(fault: str) -> Moment:
        """The delay is long enough to reach the merge that follows an item's last request."""
        is_early = fault in (*_CAPS, "no-host", "sleep", "moved-repo")
        return Moment(chance.randint(1, 3 if is_early else 4), chance.uniform(0, 1))

    return [
        BatchRound(
            number=first_number + index,
            fault=(fault := next(faults)),
            moment=moment(fault),
            process_fault=None if fault in _ALONE else next(of_processes),
            process_moment=moment(fault),
            outage=chance.uniform(0, 1),
            continuing=index % 4 == 1,
            resumed=chance.random() < 0.5,
            has_conflict=chance.random() < 0.4,
            has_wrong_item=index % 6 == 0,
        )
        for index in range(count)
    ]
