"""Host tools over MCP: stateless streamable HTTP, so that any host can answer any request."""

import json
import re
import uuid
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from retinue.bridge.calls import Desk, DeskClosed, Grant
from retinue.bridge.tools import failed

_CALL_ID = re.compile(rb"[A-Za-z0-9_-]{8,64}")


async def answer(
    scope: Scope, receive: Receive, send: Send, desk: Desk, grant: Grant, limit: int
) -> None:
    """Answer one MCP request with the granted tools, and no others."""

    async def list_tools(
        context: ServerRequestContext[Any], params: object
    ) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(name=t.name, description=t.description, input_schema=t.parameters)
                for t in grant.tools
            ]
        )

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        arguments = json.dumps(params.arguments or {}, ensure_ascii=False)
        try:
            if params.name in (t.name for t in grant.tools):
                result = await desk.call(_call_id(scope), params.name, arguments)
            else:
                result = failed(f"There is no tool called {json.dumps(params.name[:100])}.")
        except DeskClosed:
            result = failed("This delegation has ended.")
        content = types.TextContent(type="text", text=result.text)
        return types.CallToolResult(content=[content], is_error=result.is_error)

    server: Server[Any] = Server("retinue", on_list_tools=list_tools, on_call_tool=call_tool)
    sessions = StreamableHTTPSessionManager(
        server, json_response=True, stateless=True, max_request_body_size=limit
    )
    async with sessions.run():
        await sessions.handle_request(scope, receive, send)


def _call_id(scope: Scope) -> str:
    """The relay names each call, so that a repeat is known. Other clients get no such promise."""
    named = dict(scope["headers"]).get(b"x-retinue-call", b"")
    return str(named.decode()) if _CALL_ID.fullmatch(named) else uuid.uuid4().hex
