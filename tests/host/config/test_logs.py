"""Secrets stay out of logs and results, whoever configured the logs."""

import pytest
import structlog
from structlog.testing import LogCapture

from retinue.core.redaction import MASK, holds_host_secret, protect, redact
from retinue.host.config.home import Home
from retinue.host.config.logs import configure_logs
from retinue.host.config.settings import load_settings
from retinue.runtime.options import HostOptions
from retinue.runtime.public_bridge import PublicBridge
from retinue.runtime.wiring import build_registry

SECRET = "a-dummy-secret-of-this-host"


@pytest.fixture
def logged():
    """The events of a program that has configured structlog itself."""
    structlog.configure(processors=[capture := LogCapture()])
    return capture.entries


def test_a_programs_own_log_configuration_gets_no_secret(logged):
    protect(SECRET)
    for _ in range(2):
        configure_logs(load_settings(), own_process=False)
    harmless = ValueError("no such order")

    structlog.get_logger().warning("raised", why=f"bad {SECRET}", exc_info=OSError(SECRET))
    structlog.get_logger().warning("raised", count=3, exc_info=harmless)

    assert SECRET not in repr(logged)
    assert (logged[0]["why"], logged[0]["exception"]) == (f"bad {MASK}", f"OSError: {MASK}")
    assert logged[1] == {
        "event": "raised",
        "count": 3,
        "exc_info": harmless,
        "log_level": "warning",
    }
    assert len(structlog.get_config()["processors"]) == 2


async def test_a_host_redacts_its_variables_that_hold_credentials(monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", SECRET)
    monkeypatch.setenv("SHOP_URL", "postgres://shop:a-dummy-database-password@example.org/shop")
    monkeypatch.setenv("ODD_PASSWORD", "sixteen-or-more-\udcff")
    monkeypatch.setenv("SHOP_AUTH", "optional")
    home = Home(load_settings())

    await build_registry(home, HostOptions(backend="process"), PublicBridge(home.settings, None))

    assert redact(f"{SECRET} a-dummy-database-password optional") == f"{MASK} {MASK} optional"
    assert not holds_host_secret(SECRET)  # so a graph may still put it in sandbox.env
    protect(SECRET)  # as a backend does with its own token
    assert holds_host_secret(SECRET)
