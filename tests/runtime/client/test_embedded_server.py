"""The embedded server's ports are chosen before it binds them, so another program may be first."""

import socket

import pytest
from temporalio.client import Client

from retinue import Unavailable
from retinue.host.config.home import Home
from retinue.host.config.settings import load_settings
from retinue.runtime.client import embedded_server


@pytest.fixture
def embedded(own_home):
    return embedded_server.EmbeddedServer(Home(load_settings()))


@pytest.fixture
def taken():
    with socket.socket() as other:
        other.bind(("127.0.0.1", 0))
        yield other.getsockname()[1]


@pytest.mark.parametrize("which", [0, 1], ids=["server", "ui"])
async def test_the_server_moves_off_a_port_that_was_taken_meanwhile(
    which, embedded, taken, monkeypatch
):
    free, chosen = embedded_server._free, []

    def too_late(wanted):
        chosen.append(ports := free(wanted))
        if len(chosen) == 1:
            ports[which] = taken
        return ports

    monkeypatch.setattr(embedded_server, "_free", too_late)
    state = await embedded.start()

    assert taken not in (state.port, state.ui_port)
    assert (await (await Client.connect(state.address)).count_workflows()).count == 0


async def test_a_server_that_never_gets_its_port_says_so(embedded, taken, monkeypatch):
    free = embedded_server._free
    monkeypatch.setattr(embedded_server, "_free", lambda wanted: [taken, free(wanted)[1]])

    with pytest.raises(Unavailable, match="address already in use"):
        await embedded.start()
