"""A scripted model and a provider conformance suite, for your own tests."""

from retinue.testing.scripted.exchange import Call, Reply, Request
from retinue.testing.scripted.server import ScriptedModel

__all__ = ["Call", "Reply", "Request", "ScriptedModel"]
