"""Serve a script on loopback as a model server would."""

import asyncio
import hashlib
import inspect
import json
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self, cast

from pydantic import SecretStr
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.types import Receive, Scope, Send

from retinue.core.records.spend import Tokens, tokens_in
from retinue.models.endpoints import API_AT, PATHS, Api, Endpoint, ScriptedEndpoint
from retinue.serving import listen, serving
from retinue.testing.scripted import chat, messages, responses
from retinue.testing.scripted.cache import PromptCache
from retinue.testing.scripted.dialect import (
    Dialect,
    Offer,
    Reasoning,
    ScriptedTurn,
    check_name,
    check_transcript,
)
from retinue.testing.scripted.errors import STREAM_ERRORS, error_body, stream_error_body
from retinue.testing.scripted.exchange import Refusal, Reply, Request
from retinue.testing.scripted.known_models import ModelRules, rules_for
from retinue.testing.scripted.prompt import Block, blocks_of
from retinue.testing.scripted.provider_rules import check_request
from retinue.testing.scripted.reasoning import reasoning_of
from retinue.testing.scripted.script import SIDE_REPLY, Script
from retinue.testing.scripted.tool_names import spelled

Function = Callable[[Request], Reply | str | Awaitable[Reply | str]]

_DIALECTS: Mapping[Api, Dialect] = {"chat": chat, "responses": responses, "messages": messages}
_CALL_ID = re.compile(r"call_(\d{1,9})_\d+")
_SUMMARY_REQUEST = "You summarize the transcript"
_SUMMARY = Reply("The work so far went as planned.")
_TITLE_REQUEST = re.compile(r"title generator|generate a [\w ,-]{0,40}title", re.IGNORECASE)


@dataclass(frozen=True)
class _Answer:
    reply: Reply
    content: bytes = b""
    streamed: bool = False


class ScriptedModel:
    """A model server whose replies come from `script`, for use with `async with`.

    `script` is a function from a `Request` to a `Reply` or to text, the path of a script file, or
    that file's data. `requests` lists what was asked, unless `keep_requests` is false, and `billed`
    is the usage of all replies. With `api_key`, a request without that key gets a 401.

    With `strict`, a request that names a real model gets that provider's rules: its refusals, its
    reasoning and its prompt cache. `window` and `max_output` set those limits for every model.
    A request to summarize a conversation gets a stock reply, unless `script_summaries` is true.
    """

    def __init__(
        self,
        script: Function | str | os.PathLike[str] | Sequence[Mapping[str, Any]],
        *,
        api_key: str | None = None,
        keep_requests: bool = True,
        port: int = 0,
        strict: bool = False,
        window: int | None = None,
        max_output: int | None = None,
        script_summaries: bool = False,
    ) -> None:
        self.requests: list[Request] = []
        self.billed = Tokens()
        self.billed_cache_read = 0
        self.billed_cache_write = 0
        self._strict, self._window, self._max_output = strict, window, max_output
        self._script_summaries = script_summaries
        self._cache = PromptCache()
        self._script: Function = script if callable(script) else Script(script)
        self._api_key = api_key
        self._keep_requests = keep_requests
        self._port = port
        self._stack = AsyncExitStack()

    @property
    def url(self) -> str:
        if not self._port:
            raise RuntimeError("a ScriptedModel has no address before `async with` starts it")
        return f"http://127.0.0.1:{self._port}/v1"

    @property
    def endpoint(self) -> Endpoint:
        key = SecretStr(self._api_key) if self._api_key else None
        return ScriptedEndpoint(base_url=self.url, api_key=key, apis=tuple(PATHS))

    async def __aenter__(self) -> Self:
        listener = listen(port=self._port)
        self._port = listener.getsockname()[1]
        await self._stack.enter_async_context(serving(self._serve, listener))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await _send(await self._answer(HttpRequest(scope, receive)), receive, send)
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:  # the server is closing, and uvicorn would log a traceback
            await _hang_up(receive, send)

    async def _answer(self, http: HttpRequest) -> _Answer:
        api, raw = API_AT.get(http.scope["path"]), await http.body()
        try:
            self._check_key(http.headers)
            if http.scope["path"] == "/v1/messages/count_tokens":
                return _Answer(Reply(), b'{"input_tokens": %d}' % tokens_in(len(raw)))
            if api is None or http.method != "POST":
                raise Refusal(f"the scripted model serves only POST to {', '.join(API_AT)}", 404)
            request, offers = _read(api, raw, dict(http.headers))
            if self._keep_requests:
                self.requests.append(request)
            blocks: list[Block] = []
            if rules := self._rules(request.model):
                with _reading():
                    check_request(request, blocks := blocks_of(request), rules)
            reply = await self._ask(request)
        except Refusal as refusal:
            status = refusal.status
            error = error_body(api or "chat", status, str(refusal), refusal.code, refusal.param)
            return _Answer(Reply(status=status), json.dumps(error).encode())
        if reply.stream_error and not request.body.get("stream"):
            error = stream_error_body(api, reply.stream_error)
            reply = Reply(status=STREAM_ERRORS[reply.stream_error][0], body=json.dumps(error))
        if reply.status != 200 or reply.body is not None or reply.reset:
            return _problem(api, reply)
        turn = _turn(request, offers, reply, raw)
        if reply.text or reply.calls or not reply.stream_error:
            if rules:
                turn = self._by_rules(turn, request, blocks, rules)
            self._bill(turn)
        if request.body.get("stream"):
            return _Answer(reply, "".join(_DIALECTS[api].stream(turn, request.body)).encode(), True)
        return _Answer(reply, json.dumps(_DIALECTS[api].whole(turn)).encode())

    def _rules(self, model: str) -> ModelRules | None:
        rules = rules_for(model) if self._strict else None
        if not (self._window or self._max_output):
            return rules
        rules = rules or ModelRules("other")
        window, max_output = self._window or rules.max_input, self._max_output or rules.max_output
        return replace(rules, max_input=window, max_output=max_output)

    def _by_rules(
        self, turn: ScriptedTurn, request: Request, blocks: list[Block], rules: ModelRules
    ) -> ScriptedTurn:
        """The turn with the reasoning and the usage that its provider would give it."""
        reasoning = reasoning_of(turn.reply, request, blocks, rules)
        output = turn.tokens.output + tokens_in(len(reasoning.text) if reasoning else 0)
        tokens = Tokens(
            input=sum(block.tokens for block in blocks),
            output=min(output, request.max_output or output),
        )
        cache = self._cache.use(request, blocks, rules)
        return replace(turn, reasoning=reasoning, tokens=tokens, cache=cache)

    def _bill(self, turn: ScriptedTurn) -> None:
        self.billed = Tokens(
            input=self.billed.input + turn.tokens.input,
            output=self.billed.output + turn.tokens.output,
        )
        self.billed_cache_read += turn.cache.read
        self.billed_cache_write += turn.cache.write

    def _check_key(self, headers: Mapping[str, str]) -> None:
        given = (headers.get("x-api-key"), headers.get("authorization", "").removeprefix("Bearer "))
        if self._api_key and self._api_key not in given:
            raise Refusal("the API key is wrong or missing", 401)

    async def _ask(self, request: Request) -> Reply:
        if not request.tools and _TITLE_REQUEST.search(request.system):
            return SIDE_REPLY
        if request.system.startswith(_SUMMARY_REQUEST) and not self._script_summaries:
            return _SUMMARY
        try:
            reply = self._script(request)
            reply = await reply if inspect.isawaitable(reply) else reply
        except Refusal:
            raise
        except Exception as error:  # a 500 would be retried, and would hide the cause for a while
            raise Refusal(f"the script raised {error!r}") from error
        if not isinstance(reply, Reply | str):
            raise Refusal(f"the script returned {reply!r}; return a Reply or text")
        return Reply(reply) if isinstance(reply, str) else reply


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError) as error:
        raise Refusal(f"the request has a missing or mistyped field: {error}") from None


def _read(api: Api, raw: bytes, headers: Mapping[str, str]) -> tuple[Request, dict[str, Offer]]:
    dialect = _DIALECTS[api]
    try:
        body = json.loads(raw.decode(errors="replace"))
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict) or not isinstance(body.get("model"), str):
        raise Refusal("the request is not a JSON object that names a model")
    if api == "messages" and "max_tokens" not in body:
        raise Refusal("max_tokens: Field required")
    if api == "responses" and "input" not in body:
        raise Refusal("Missing required parameter: 'input'.", param="input")
    with _reading():
        offers = {offer.full_name: offer for offer in dialect.offers(body)}
        request = Request(
            api=api,
            model=body["model"],
            messages=tuple(dialect.transcript(body)),
            tools=tuple(offers),
            max_output=dialect.output_limit(body),
            body=body,
            headers=headers,
        )
        check_transcript(request.messages)
    for offer in offers.values():
        check_name(offer.name)
    limit = request.max_output
    if limit is not None and (not isinstance(limit, int) or limit < 1):
        raise Refusal("the output limit must be a whole number of at least 1")
    return request, offers


def _turn(request: Request, offers: Mapping[str, Offer], reply: Reply, raw: bytes) -> ScriptedTurn:
    """A token is four characters, and what passes the output limit is cut."""
    # After compaction, the remaining calls may have higher numbers than the count of turns.
    ids = (_CALL_ID.fullmatch(call.id or "") for past in request.messages for call in past.calls)
    number = max([request.turn, *(int(found[1]) + 1 for found in ids if found)])
    wanted = [spelled(call, f"call_{number}_{i}", offers) for i, call in enumerate(reply.calls)]
    size = len(reply.text) + sum(len(call.arguments) for call in wanted)
    room = size if request.max_output is None else min(size, 4 * request.max_output)
    left, calls = room - len(reply.text), []
    for call in wanted:
        if left > 0 or room == size:
            calls.append(replace(call, arguments=call.arguments[:left]))
        left -= len(call.arguments)
    return ScriptedTurn(
        id=hashlib.sha256(raw).hexdigest()[:24],
        model=request.model,
        text=reply.text[:room],
        calls=calls,
        cut_off=reply.cut_off or room < size,
        tokens=Tokens(input=tokens_in(len(raw)), output=max(1, tokens_in(room))),
        reply=reply,
        reasoning=None if reply.reasoning is None else Reasoning(reply.reasoning),
    )


def _problem(api: Api, reply: Reply) -> _Answer:
    body = reply.body
    if body is None:
        body = json.dumps(
            error_body(api, reply.status, reply.text or "a scripted error", reply.error_code)
        )
    content = body.encode() if isinstance(body, str) else body
    return _Answer(reply, content, content.startswith((b"data:", b"event:", b":")))


async def _send(answer: _Answer, receive: Receive, send: Send) -> None:
    reply, content = answer.reply, answer.content
    if not reply.reset:
        headers = {"content-type": "text/event-stream" if answer.streamed else "application/json"}
        headers |= {name.lower(): value for name, value in reply.headers.items()}
        start = {"status": reply.status, "headers": list(_encoded(headers))}
        await send({"type": "http.response.start", **start})
        body = content[: len(content) // 2] if reply.cut else content
        await send({"type": "http.response.body", "body": body, "more_body": reply.cut})
    if reply.reset or reply.cut:
        await _hang_up(receive, send)


def _encoded(headers: Mapping[str, str]) -> Iterable[tuple[bytes, bytes]]:
    return ((name.encode(), value.encode()) for name, value in headers.items())


async def _hang_up(receive: Receive, send: Send) -> None:
    """ASGI has no way to drop a connection, but uvicorn's `send` is bound to one."""
    cast(Any, send).__self__.transport.close()
    while (await receive())["type"] != "http.disconnect":
        pass
