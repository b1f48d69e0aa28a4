"""A scripted model and a provider conformance suite, for your own tests."""

from retinue.testing.conformance import CASES, check_provider
from retinue.testing.scripted.exchange import Call, Reply, Request
from retinue.testing.scripted.server import ScriptedModel

__all__ = ["CASES", "Call", "Reply", "Request", "ScriptedModel", "check_provider"]
