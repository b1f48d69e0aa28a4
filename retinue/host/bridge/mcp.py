"""Host tools over MCP: stateless streamable HTTP, so that any host can answer any request."""

import asyncio
import base64
import json
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Message, Scope

from retinue.core.payloads.tools import Grant, ToolSchema, no_such_tool
from retinue.host.bridge.session import AgentSession


async def answer(
    scope: Scope, body: bytes, session: AgentSession, grant: Grant, call_id: str
) -> Response:
    """Answer one MCP request with only the granted tools. Raises what `session` raises."""
    failure_reasons: list[Exception] = []

    async def list_tools(
        context: ServerRequestContext[Any], params: object
    ) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_listed(each) for each in grant.tools])

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        result = no_such_tool(params.name, grant)
        images: list[types.ImageContent] = []
        if grant.tool(params.name):
            arguments = json.dumps(params.arguments or {}, ensure_ascii=False)
            try:
                result = await session.call(call_id, params.name, arguments)
                for image in result.images:
                    data = base64.b64encode(await session.image_data(image)).decode()
                    images.append(types.ImageContent(data=data, mime_type=image.media_type))
            except Exception as error:
                # Raised here, the SDK would tell the agent that the call had failed.
                failure_reasons.append(error)
        text = types.TextContent(type="text", text=result.text)
        return types.CallToolResult(content=[text, *images], is_error=result.is_error)

    server: Server[Any] = Server("retinue", on_list_tools=list_tools, on_call_tool=call_tool)
    response = await _response_of(server, scope, body)
    if failure_reasons:
        raise failure_reasons[0]
    return response


def _listed(tool: ToolSchema) -> types.Tool:
    # Claude Code runs a turn's calls side by side only if their tools have this hint.
    hints = types.ToolAnnotations(read_only_hint=True) if tool.parallel else None
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=tool.parameters,
        annotations=hints,
    )


async def _response_of(server: Server[Any], scope: Scope, body: bytes) -> Response:
    unread: asyncio.Queue[Message] = asyncio.Queue()
    unread.put_nowait({"type": "http.request", "body": body})
    sent: asyncio.Queue[Message] = asyncio.Queue()
    sessions = StreamableHTTPSessionManager(
        server, json_response=True, stateless=True, max_request_body_size=len(body) + 1
    )
    async with sessions.run():
        await sessions.handle_request(scope, unread.get, sent.put)
    start, *parts = (sent.get_nowait() for _ in range(sent.qsize()))
    content = b"".join(part.get("body", b"") for part in parts)
    return Response(content, start["status"], Headers(raw=start["headers"]))
