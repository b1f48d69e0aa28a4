"""Run a graph with Temporal's SDK alone: python run.py GRAPH.json RUN_ID"""

import asyncio
import json
import os
import sys
from datetime import timedelta
from pathlib import Path

from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy


async def main(file: str, run_id: str) -> None:
    client = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "127.0.0.1:7233"))
    run = await client.start_workflow(
        "GraphRun",
        json.loads(Path(file).read_text()),
        id=run_id,
        task_queue=os.environ.get("RETINUE_TASK_QUEUE", "retinue"),
        task_timeout=timedelta(seconds=3),
        id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
    )
    await run.execute_update("steer", "Keep it short.")

    outcome = asyncio.create_task(run.result())
    while not outcome.done():
        status = await run.query("status")
        for call in status["approvals"]:
            verdict = "approve" if call["tool"] == "look_up" else "deny"
            await run.execute_update(verdict, {"callId": call["callId"], "by": "run.py"})
        await asyncio.wait([outcome], timeout=1)
    print(json.dumps(outcome.result()))


asyncio.run(main(*sys.argv[1:]))
