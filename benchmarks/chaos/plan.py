"""What a seed decides: the rounds, the runs in each, and the faults with their moments."""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from benchmarks.chaos.flow import flow_keys

# These affect a round's processes, and so every run that is open in it.
PROCESS_FAULTS = ("kill-host", "kill-server", "freeze-host", "sigterm", "kill-host-and-server")
# So do these, which take the place of those above in two rounds of five.
OUTAGES = ("model-503", "store-outage", "freeze-server", "reboot")
# These affect one run. The last four need the provider of `benchmarks.chaos.host`.
RUN_FAULTS = (
    "cancel",
    "terminate-run",
    "terminate-worker",
    "deadline",
    "vanish",
    "failing-setup",
    "cancel-in-create",
    "lost-create-reply",
    "create-fails-late",
    "failing-delete",
)
PROVIDER_FAULTS = RUN_FAULTS[-4:]
SPAWN = "agent_runtime_coordination_spawn_worker"
_OBSERVE = "agent_runtime_coordination_observe_agent"

_GROUP = 8  # runs that share a host
Hosted = Literal["run", "resume", "worker"]  # "resume" begins as "run" does


@dataclass(frozen=True)
class Moment:
    """A delay after one of a run's model requests, so that it falls in the run on any machine."""

    request: int
    delay: float


@dataclass(frozen=True)
class RunPlan:
    """One run of a round: its graph's options and the fault to inject."""

    id: str
    harness: str
    workers: int
    command_check: bool  # which takes a second sandbox
    fault: str | None
    moment: Moment
    background: bool = False  # the lead does not wait in its calls of spawn_worker
    flow: bool = False  # it has a flow with a gate, and no lead
    has_repo: bool = False  # so its workers leave patches, as they do for a command check
    shared: bool = False  # its coders and command nodes share a sandbox

    @property
    def first_owner(self) -> str:
        """The child that owns the first worker's sandbox."""
        return f"{self.id}:{'shared0' if self.shared else 's0'}"

    def graph(self) -> dict[str, Any]:
        check = {"command": "cat launches.*"} if self.command_check else {"contains": "ANSWER=42"}
        deadline = 2 + 10 * self.moment.delay if self.fault == "deadline" else 900
        delegates = {"kind": "delegates", "from": "lead", "to": "coder"}
        grants = {SPAWN: True} | ({_OBSERVE: True} if self.background else {})
        graph = {
            "nodes": [_node("lead", "cli-base", grants), _node("coder", self.harness, {})],
            "edges": [delegates | {"directive": "delegates/worker-brief/v1"}],
            "deliverable": {"describe": f"[{self.id} lead]", "check": check},
            "budget": {"maxIterations": 20, "maxTokens": 10**7, "deadlineMs": int(deadline * 1000)},
        }
        if self.flow:
            graph |= flow_keys(self.id, self.harness, self.workers)
            graph["deliverable"] = {"check": check}
        if self.shared:
            nodes: Any = graph["nodes"]
            graph["nodes"] = [nodes[0], *(node | {"sharedSandbox": "dev"} for node in nodes[1:])]
        if self.has_repo:
            graph["workspace"] = {"repo": "REPO"}
            check |= {"onBase": "skip"} if self.command_check else {}
        setup = {"workspace": {"repo": "REPO", "setup": ["sleep 600 >&- 2>&- & exit 1"]}}
        return graph | setup if self.fault == "failing-setup" else graph

    @property
    def ending(self) -> str:
        """The outcome that the run must have."""
        if self.fault in ("cancel", "cancel-in-create", "terminate-run"):
            return "cancelled"
        endings = {"deadline": "deadline", "failing-setup": "setup-failed"}
        return endings.get(self.fault or "", "winner")


@dataclass(frozen=True)
class Round:
    """Runs that share a host, and the fault to inject into their processes."""

    number: int
    hosted: Hosted
    runs: tuple[RunPlan, ...]  # the first has no fault of its own if the round has one
    fault: str | None
    moment: Moment  # in the first run
    outage: float  # seconds until the next host is started
    nap: float  # seconds that a frozen host sleeps on after that, or that an outage lasts

    @property
    def continuing(self) -> bool:
        """Whether its workflows continue as new at every chance."""
        return self.number % 2 == 0

    @property
    def strikes_at_gate(self) -> bool:
        """Whether its fault comes while the first run waits at its gate."""
        return self.fault is not None and self.runs[0].flow and self.number % 3 > 0


def rounds(seed: int, runs: int, opencode: float, *, shared_only: bool = False) -> list[Round]:
    """Faults are drawn without replacement, so that even a short plan has most kinds."""
    chance, planned, count = random.Random(seed), list[Round](), itertools.count()
    hosts: Sequence[Hosted] = ["worker"] if shared_only else ["worker", "worker", "run", "resume"]
    hostings, process_faults = dealt(hosts, chance), dealt(PROCESS_FAULTS, chance)
    outages = dealt(OUTAGES, random.Random(seed))
    in_group = dealt([*RUN_FAULTS, None, None], chance)
    alone = dealt([*RUN_FAULTS[:-4], *[None] * 12], chance)

    def run(fault: str | None) -> RunPlan:
        number = next(count)
        on_cli = int((number + 1) * opencode) > int(number * opencode)
        return RunPlan(
            id=f"chaos-{number}-{fault or 'plain'}",
            harness="opencode" if on_cli else "cli-base",
            workers=1 if on_cli else chance.choice([1, 1, 2]),
            command_check=chance.random() < 0.2,
            fault=fault,
            moment=_moment(chance, 0 if fault == "failing-setup" else 2),
            background=number % 3 == 1,
            flow=number % 3 == 2,
            shared=number % 4 == 1,
        )

    while left := runs - sum(len(each.runs) for each in planned):
        hosted = next(hostings)
        if hosted == "worker":
            group = (run(None), *(run(next(in_group)) for _ in range(min(left, _GROUP) - 1)))
        else:
            group = (run(next(alone)),)
        fault = None if group[0].fault else next(process_faults)
        if fault and len(planned) % 5 >= 3:
            fault = next(outages)
            group = tuple(_under_outage(each, fault) for each in group)
        timing = _moment(chance, 2), chance.uniform(0, 1), chance.uniform(5, 8)
        planned.append(Round(len(planned), hosted, group, fault, *timing))
    return planned


def _under_outage(run: RunPlan, outage: str) -> RunPlan:
    if outage == "reboot":  # it ends every sandbox, and only a lead starts every part again
        plain_id = run.id.removesuffix(run.fault or "plain") + "plain"
        run = replace(run, id=plain_id, fault=None, flow=False)
    return replace(run, has_repo=True)


def _moment(chance: random.Random, last_request: int) -> Moment:
    return Moment(chance.randint(0, last_request), chance.uniform(0, 0.5))


def dealt(cards: Sequence[Any], chance: random.Random) -> Iterator[Any]:
    while True:
        yield from chance.sample(cards, len(cards))


def _node(name: str, harness: str, tools: dict[str, bool]) -> dict[str, Any]:
    model = {"provider": "openai", "default": "scripted"}
    return {
        "id": name,
        "profile": {"name": name, "harness": harness, "model": model, "tools": tools},
    }
