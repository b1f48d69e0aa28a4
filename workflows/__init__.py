"""Deterministic code: the run, one delegation, and the agent loop."""
