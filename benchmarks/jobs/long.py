"""The long job: the lead reads a 4 KB page in each turn, and ends as in the short job."""

import sqlite3
from contextlib import closing
from statistics import mean

from benchmarks.figure import Figure
from benchmarks.history import stored
from benchmarks.stage import LANGGRAPH, OURS, PEERS, Stage
from benchmarks.work import Task

TURNS, MOST_TURNS = 200, 1000
FLAT = 1.05  # ids and counters gain a digit or two


async def long(stage: Stage) -> list[Figure]:
    """200 turns, then 1,000."""
    async with stage.contenders(OURS) as (ours,):
        batch = await stage.run(ours, Task(pages=TURNS))
        size = (await stored(stage.client, batch.runs[0]["id"])).bytes
        figures = [
            Figure(f"stored at {TURNS} turns", size / 1e6, "MB", at_most=3),
            Figure(f"time for {TURNS} turns", batch.seconds, "s"),
        ]
        if stage.quick:
            return figures
        batch = await stage.run(ours, Task(pages=MOST_TURNS))
    turns = (await stored(stage.client, batch.runs[0]["id"])).bytes_by_turn()
    growth = mean(turns[-100:]) / mean(turns[:100])
    return [
        *figures,
        Figure(f"time for {MOST_TURNS:,} turns", batch.seconds, "s"),
        Figure(f"stored a turn over {MOST_TURNS:,}", mean(turns) / 1e3, "kB"),
        Figure("stored a turn, last 100 against first", growth, "times", at_most=FLAT),
    ]


async def long_peers(stage: Stage) -> list[Figure]:
    """What becomes of the peers on the same 200 turns. Failing is a result here."""
    figures, turns = [], 20 if stage.quick else TURNS
    async with stage.contenders(*PEERS) as peers:
        for peer in peers:
            batch = await stage.attempt(peer, Task(pages=turns))
            run, taken = batch.runs[0], min(batch.model_calls, turns)
            if peer.name == LANGGRAPH:
                size = _checkpointed(stage, run["id"])
            else:
                size = (await stored(stage.client, run["id"])).bytes
            fate = run["fault"] or "completed"
            figures += [
                Figure(f"stored at {taken} turns", size / 1e6, "MB", peer.name, note=fate),
                Figure(f"time for {taken} turns", batch.seconds, "s", peer.name),
            ]
    return figures


def _checkpointed(stage: Stage, run_id: str) -> int:
    queries = (
        "SELECT sum(length(checkpoint) + length(metadata)) FROM checkpoints WHERE thread_id = ?",
        "SELECT sum(length(value)) FROM writes WHERE thread_id = ?",
    )
    with closing(sqlite3.connect(stage.checkpoints)) as database:
        return sum(database.execute(query, [run_id]).fetchone()[0] or 0 for query in queries)
