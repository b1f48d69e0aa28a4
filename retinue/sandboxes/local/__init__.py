"""Sandboxes on this machine, isolated by bubblewrap."""

from retinue.sandboxes.local.provider import LocalProvider

__all__ = ["LocalProvider"]
