"""Sandboxes that are containers, on Docker, Docker Desktop or podman."""

from retinue.sandboxes.docker.engine import engine_answers
from retinue.sandboxes.docker.provider import DockerProvider

__all__ = ["DockerProvider", "engine_answers"]
