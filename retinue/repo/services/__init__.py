"""`workspace.services`: servers that run in a sandbox beside its commands."""

from retinue.repo.services.missing import missing_service
from retinue.repo.services.running import restart_services, start_services, stopped_service

__all__ = ["missing_service", "restart_services", "start_services", "stopped_service"]
