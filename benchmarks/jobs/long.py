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
    few, many = (10, 30) if testbed.quick else (TURNS, MOST_TURNS)
    async with testbed.contenders(OURS) as (ours,):
        first, second = [await testbed.run(ours, Task(pages=pages)) for pages in (few, many)]
    size = (await stored(testbed.client, first.runs[0]["id"])).bytes
    turns = (await stored(testbed.client, second.runs[0]["id"])).bytes_by_turn()
    tenth = many // 10
    what = f"Stored a turn, in the last {tenth} of {many:,}"
    return [
        Figure(f"Stored at {few} turns", size / 1e6, "MB"),
        Figure(what, mean(turns[-tenth:]) / 1e3, "kB"),
        Figure(what, mean(turns[:tenth]) / 1e3, "kB", f"In the first {tenth}"),
    ]


async def long_peers(testbed: Testbed) -> list[Figure]:
    """What becomes of the peers on the same 200 turns. Failing is a result here."""
    figures, turns = [], 5 if testbed.quick else TURNS
    async with testbed.contenders(*PEERS) as peers:
        for peer in peers:
            batch = await testbed.attempt(peer, Task(pages=turns))
            run, taken = batch.runs[0], min(batch.model_calls, turns)
            if peer.name == LANGGRAPH:
                size = _checkpointed(testbed, run["id"])
            else:
                size = (await stored(testbed.client, run["id"])).bytes
            fate = f"it failed after {taken}: {run['fault']}" if run["fault"] else ""
            figures.append(Figure(f"Stored at {turns} turns", size / 1e6, "MB", peer.name, fate))
    return figures


def _checkpointed(testbed: Testbed, run_id: str) -> int:
    queries = (
        "SELECT sum(length(checkpoint) + length(metadata)) FROM checkpoints WHERE thread_id = ?",
        "SELECT sum(length(value)) FROM writes WHERE thread_id = ?",
    )
    with closing(sqlite3.connect(testbed.checkpoints)) as database:
        return sum(database.execute(query, [run_id]).fetchone()[0] or 0 for query in queries)
