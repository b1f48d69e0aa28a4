"""Hosts on one queue must be interchangeable. Each one's identity tells how it is equipped."""

import hashlib
import os
import socket
import time

import structlog
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError

from retinue.activities.services import Services
from retinue.runtime.home import Home

_RECENT = 90  # seconds; a live host polls at least once a minute
_MENDS = {
    "tools": "the same tools and checks",
    "secret": "the same RETINUE_SECRET",
    "store": "the same RETINUE_BLOBS",
}

log = structlog.get_logger()


async def identity_of(home: Home, services: Services) -> str:
    equipment = services.equipment
    schemas = sorted(tool.schema.model_dump_json() for tool in equipment.tools.values())
    marks = {
        "tools": repr((schemas, sorted(equipment.checks))).encode(),
        "secret": b"identity/" + home.secret(),
        "store": (await services.blobs.identity()).encode(),
    }
    told = " ".join(f"{name}={hashlib.sha256(of).hexdigest()[:6]}" for name, of in marks.items())
    return f"{os.getpid()}@{socket.gethostname()} {told}"


async def pollers_of(client: Client, queue: str) -> list[str]:
    """The identities of the hosts that have lately polled a queue."""
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    try:
        pollers = (await client.workflow_service.describe_task_queue(request)).pollers
    except RPCError:
        return []
    return [p.identity for p in pollers if time.time() - p.last_access_time.ToSeconds() < _RECENT]


async def warn_of_strangers(client: Client, queue: str, identity: str) -> None:
    """It only warns, since the other host may be the one that this one replaces."""
    ours = _marks(identity)
    for other in await pollers_of(client, queue):
        theirs = _marks(other)
        if differing := [name for name in ours if theirs.get(name, ours[name]) != ours[name]]:
            mend = " and ".join(_MENDS[name] for name in differing)
            log.warning(
                f"this host differs from another on its queue in: {', '.join(differing)}. It will "
                f"decline steps that it cannot serve. Give both {mend}",
                queue=queue,
                other=other.partition(" ")[0],
            )


def _marks(identity: str) -> dict[str, str]:
    return dict(word.split("=", 1) for word in identity.split() if "=" in word)
