"""Sandboxes in Tangle's cloud."""

from retinue.sandboxes.tangle.provider import TangleProvider

__all__ = ["TangleProvider"]
