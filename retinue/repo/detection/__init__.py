"""Reading a repository to guess how it is installed and tested."""

from retinue.repo.detection.detect import Detected, detect

__all__ = ["Detected", "detect"]
