"""The long job: the lead reads a 4 KB page in each turn, and ends as in the short job."""

import sqlite3
from contextlib import closing
from statistics import mean

from benchmarks.figure import Figure
from benchmarks.history import stored
from benchmarks.testbed import LANGGRAPH, OURS, PEERS, Testbed
from benchmarks.work import Task

TURNS, MOST_TURNS = 200, 1000


async def long(testbed: Testbed) -> list[Figure]:
    """200 turns, then 1,000."""
    async with testbed.contenders(OURS) as (ours,):
        batch = await testbed.run(ours, Task(pages=TURNS))
        size = (await stored(testbed.client, batch.runs[0]["id"])).bytes
        figures = [
            Figure(f"stored at {TURNS} turns", size / 1e6, "MB"),
            Figure(f"time for {TURNS} turns", batch.seconds, "s"),
        ]
        if testbed.quick:
            return figures
        batch = await testbed.run(ours, Task(pages=MOST_TURNS))
    turns = (await stored(testbed.client, batch.runs[0]["id"])).bytes_by_turn()
    growth = mean(turns[-100:]) / mean(turns[:100])
    return [
        *figures,
        Figure(f"time for {MOST_TURNS:,} turns", batch.seconds, "s"),
        Figure(f"stored a turn over {MOST_TURNS:,}", mean(turns) / 1e3, "kB"),
        Figure("stored a turn, last 100 against first", growth, "times"),
    ]


async def long_peers(testbed: Testbed) -> list[Figure]:
    """What becomes of the peers on the same 200 turns. Failing is a result here."""
    figures, turns = [], 20 if testbed.quick else TURNS
    async with testbed.contenders(*PEERS) as peers:
        for peer in peers:
            batch = await testbed.attempt(peer, Task(pages=turns))
            run, taken = batch.runs[0], min(batch.model_calls, turns)
            if peer.name == LANGGRAPH:
                size = _checkpointed(testbed, run["id"])
            else:
                size = (await stored(testbed.client, run["id"])).bytes
            fate = run["fault"] or "completed"
            figures += [
                Figure(f"stored at {taken} turns", size / 1e6, "MB", peer.name, note=fate),
                Figure(f"time for {taken} turns", batch.seconds, "s", peer.name),
            ]
    return figures


def _checkpointed(testbed: Testbed, run_id: str) -> int:
    queries = (
        "SELECT sum(length(checkpoint) + length(metadata)) FROM checkpoints WHERE thread_id = ?",
        "SELECT sum(length(value)) FROM writes WHERE thread_id = ?",
    )
    with closing(sqlite3.connect(testbed.checkpoints)) as database:
        return sum(database.execute(query, [run_id]).fetchone()[0] or 0 for query in queries)
