"""Sandboxes in Daytona's cloud. Needs the `daytona` extra, which is imported on first use."""

from retinue.sandboxes.daytona.provider import DaytonaProvider

__all__ = ["DaytonaProvider"]
