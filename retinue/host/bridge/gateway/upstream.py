"""Make one model call for an agent CLI, with retries until its first output is sent."""

import asyncio

from retinue.host.bridge.gateway.downstream import ResponseWriter
from retinue.host.bridge.gateway.redaction import StreamRedactor, redacted_reply
from retinue.models.call import ApiRequest, ModelCall
from retinue.models.endpoints import Endpoint
from retinue.models.failures import CallFailure, GivenUp
from retinue.models.stream import StreamEvent, StreamParser


class UpstreamCall:
    """Passes the reply to one request on to the CLI.

    The events before the first output are held back. Providers report overloads and rate limits
    after those, and the call can then still be retried without the CLI's knowledge.
    """

    def __init__(self, call: ModelCall, request: ApiRequest, user_agent: str) -> None:
        self.call = call
        self.client = ResponseWriter(request.api, user_agent)
        self.given_up: str | None = None  # why, if the retries ran out
        self.no_access: str | None = None  # why, if the key, the credit or the name is wrong
        self._request = request
        self._redactor = StreamRedactor(call.endpoint)
        self._held: list[StreamEvent] = []

    async def run(self, room: int | None) -> None:
        """Answer the client, asking for at most `room` tokens. Stops if the client hangs up."""
        if self.client.gone.done():
            return
        attempts = asyncio.create_task(self.call.run(self._request, self, room))
        self.client.gone.add_done_callback(lambda _: attempts.cancel())
        try:
            await attempts
            if self.client.started:
                self.client.stream(self._redactor.rest())
        except CallFailure as failure:
            self._fail(failure)
        except asyncio.CancelledError:
            if not self.client.gone.done():
                raise

    @property
    def committed(self) -> bool:
        return self.client.started

    def begin(self, endpoint: Endpoint) -> None:
        self._redactor, self._held = StreamRedactor(endpoint), []

    def take(self, event: StreamEvent, parser: StreamParser) -> None:
        if event.whole:
            self.client.answer(redacted_reply(event))
            return
        if event.data or parser.generated or parser.finished:
            self._held.append(event)
        if parser.generated or parser.finished:
            held, self._held = self._held, []
            if piece := b"".join(map(self._redactor.piece, held)):
                self.client.stream(piece)

    def _fail(self, failure: CallFailure) -> None:
        reason = f"{self.call.model.provider}/{self.call.model.name}: {failure}"
        self.given_up = reason if isinstance(failure, GivenUp) else None
        self.no_access = reason if failure.no_access else None
        streamed = self._request.api == "responses" and self._request.body.get("stream")
        if self.client.started or (failure.overflow and streamed):  # Codex looks for it there
            again = failure.retryable or failure.needs is not None  # its next call will wait
            self.client.break_off(reason, failure.code, retryable=again)
        else:
            self.client.refuse(reason, failure.code)
