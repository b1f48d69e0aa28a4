"""Keep an endpoint's secrets out of a reply, also when they are spread over several events."""

import json

from retinue.core.redaction import MASK, SHORTEST, redact
from retinue.models.endpoints import Endpoint, secrets_of
from retinue.models.stream import StreamEvent

LEAD = 4  # output that ends in this many characters of a secret waits for the next event


def redacted_reply(event: StreamEvent) -> bytes:
    """The event's data, encoded again so that no JSON escape hides a secret."""
    return redact(json.dumps(event.data, ensure_ascii=False)).encode()


class StreamRedactor:
    """Delays the events of one stream for as long as their text may be the start of a secret."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._secrets = [secret for secret in secrets_of(endpoint) if len(secret) >= SHORTEST]
        self._shown = ""  # the end of the output that has gone out
        self._held: list[StreamEvent] = []

    def piece(self, event: StreamEvent) -> bytes:
        """The output that is safe to send after `event`."""
        self._held.append(event)
        text = self._shown + "".join(held.text for held in self._held)
        if any(secret in text for secret in self._secrets):
            text = self._mask(text)
        interlude = not event.data or event.data.get("type") == "ping"
        more_may_follow = event.slots or (interlude and b"[DONE]" not in event.raw)
        if more_may_follow and any(_ends_in_start_of(secret, text) for secret in self._secrets):
            return b""
        self._shown = text[1 - LEAD :]
        return self.rest()

    def rest(self) -> bytes:
        held, self._held = self._held, []
        return "".join(redact(e.raw.decode(errors="replace")) + "\n\n" for e in held).encode()

    def _mask(self, text: str) -> str:
        """Move the masked text into the last slot. A secret's first letters may have gone out."""
        for secret in self._secrets:
            text = text.replace(secret, secret[: LEAD - 1] + MASK)
        slots = [slot for event in self._held for slot in event.slots]
        for owner, key in slots:
            owner[key] = ""
        owner, key = slots[-1]
        owner[key] = text[len(self._shown) :]
        for event in self._held:
            event.raw = self._rewritten(event) if event.slots else event.raw
        return text

    def _rewritten(self, event: StreamEvent) -> bytes:
        names = [line for line in event.raw.split(b"\n") if line.startswith(b"event:")]
        return b"\n".join([*names, b"data: " + redacted_reply(event)])


def _ends_in_start_of(secret: str, text: str) -> bool:
    start = text.find(secret[:LEAD], max(0, len(text) - len(secret)))
    while start >= 0 and not secret.startswith(text[start:]):
        start = text.find(secret[:LEAD], start + 1)
    return start >= 0
