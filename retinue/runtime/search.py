"""Search attributes, where the namespace has them or lets us add them."""

from contextlib import suppress
from datetime import timedelta

import structlog
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.service import RPCError

from retinue.workflows.visibility import ATTRIBUTES

_TIMEOUT = timedelta(seconds=5)
# A query that names an attribute which the namespace lacks is refused.
_PROBE = "RetinueGraph = '' AND RetinueResult = '' AND RetinueTokens < 0 AND RetinueUsd = 0.5"

log = structlog.get_logger()


async def searchable(client: Client) -> bool:
    """Setting an attribute that the namespace lacks would make a run hang, so ask first."""
    if await _answers(client):
        return True
    for key in ATTRIBUTES:
        kind = IndexedValueType.ValueType(key.indexed_value_type)
        request = AddSearchAttributesRequest(
            namespace=client.namespace, search_attributes={key.name: kind}
        )
        with suppress(RPCError):
            await client.operator_service.add_search_attributes(request, timeout=_TIMEOUT)
    if await _answers(client):
        return True
    log.info(
        "runs will have no search attributes: the namespace lacks them and refuses to add them"
    )
    return False


async def _answers(client: Client) -> bool:
    try:
        await client.count_workflows(_PROBE, rpc_timeout=_TIMEOUT)
    except RPCError:
        return False
    return True
