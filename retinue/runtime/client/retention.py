"""How long results are kept: on the embedded server, until the user deletes them."""

import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from temporalio.api.namespace.v1 import NamespaceConfig
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, UpdateNamespaceRequest
from temporalio.service import ConnectConfig, ServiceClient

from retinue.runtime.client.converter import sdk_runtime

FOREVER = timedelta(days=36_500)  # Temporal has no way to turn retention off
# The server takes two seconds to notice a new retention. It adds a random part of this delay to
# each deletion, which keeps a run that ends in that time until `cancel_deletions` next runs.
SERVER_OPTION = (
    f'--dynamic-config-value=history.retentionTimerJitterDuration="{FOREVER.days * 24}h"'
)
# Of TimerTaskInfo, in the server's persistence/v1/executions.proto.
_NAMESPACE_FIELD, _TYPE_FIELD, _DELETE_HISTORY_EVENT = 1, 4, 16


async def keep_results(address: str) -> None:
    """A new namespace keeps a closed run for a day, and that of an earlier release for 90."""
    client = await ServiceClient.connect(ConnectConfig(target_host=address, runtime=sdk_runtime()))
    service = client.workflow_service
    namespace = await service.describe_namespace(DescribeNamespaceRequest(namespace="default"))
    if namespace.config.workflow_execution_retention_ttl.ToTimedelta() < FOREVER:
        config = NamespaceConfig()
        config.workflow_execution_retention_ttl.FromTimedelta(FOREVER)
        await service.update_namespace(UpdateNamespaceRequest(namespace="default", config=config))


def cancel_deletions(database: Path) -> None:
    """Remove the timers that would delete closed runs. The server must not be running.

    The server sets such a timer when a workflow closes. A longer retention does not move it, and no
    API removes it.
    """
    with closing(sqlite3.connect(database)) as db, db:
        found = db.execute("SELECT lower(hex(id)) FROM namespaces WHERE name = 'default'")
        namespaces = {each for (each,) in found}
        for row, data in db.execute("SELECT rowid, data FROM timer_tasks").fetchall():
            timer: Any = UnknownFieldSet(Empty.FromString(data))
            fields = {field.field_number: field.data for field in timer}
            namespace = fields[_NAMESPACE_FIELD].decode().replace("-", "")
            if namespace in namespaces and fields[_TYPE_FIELD] == _DELETE_HISTORY_EVENT:
                db.execute("DELETE FROM timer_tasks WHERE rowid = ?", (row,))
