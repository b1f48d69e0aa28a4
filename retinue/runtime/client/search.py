"""Search attributes, where the namespace has them or lets us add them."""

from contextlib import suppress
from datetime import timedelta

import structlog
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.service import RPCError

from retinue.workflows.common.visibility import ATTRIBUTES

_TIMEOUT = timedelta(seconds=5)
# A query that names an attribute which the namespace lacks is refused.
_SAMPLES: dict[type, str] = {str: "''", int: "-1", float: "0.5"}
_PROBE = " AND ".join(f"{key.name} = {_SAMPLES[key.value_type]}" for key in ATTRIBUTES)

log = structlog.get_logger()


async def searchable(client: Client) -> bool:
    """Setting an attribute that the namespace lacks would make a run hang, so ask first."""
    if await has_attributes(client):
        return True
    for key in ATTRIBUTES:
        kind = IndexedValueType.ValueType(key.indexed_value_type)
        request = AddSearchAttributesRequest(
            namespace=client.namespace, search_attributes={key.name: kind}
        )
        with suppress(RPCError):
            await client.operator_service.add_search_attributes(request, timeout=_TIMEOUT)
    if await has_attributes(client):
        return True
    log.info(
        "runs have no search attributes until the namespace has them; it has not let us add them"
    )
    return False


async def has_attributes(client: Client) -> bool:
    try:
        await client.count_workflows(_PROBE, rpc_timeout=_TIMEOUT)
    except RPCError:
        return False
    return True
