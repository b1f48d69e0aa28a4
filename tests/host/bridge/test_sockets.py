import asyncio
import os
import socket
import stat
from contextlib import AsyncExitStack, chdir, suppress

import pytest

from retinue.host.bridge import sockets
from retinue.host.bridge.sockets import published
from tests.needs import until

either_kind = pytest.mark.parametrize("tcp", [False, True], ids=["unix", "tcp"])


@pytest.fixture(autouse=True)
def look_often(monkeypatch):
    monkeypatch.setattr(sockets, "_LOOK_SECONDS", 0.02)


def reaches(folder, listener):
    """Whether a client that dials the shared name arrives at `listener`."""
    listener.setblocking(False)
    try:
        with socket.socket(listener.family) as client, chdir(folder):
            if listener.family == socket.AF_UNIX:
                client.connect("x.sock")
            else:
                client.connect(("127.0.0.1", int((folder / "x.port").read_text())))
            client.sendall(b"hello")
        while True:
            with listener.accept()[0] as accepted, suppress(BlockingIOError):
                # The others are probes, which this event loop may still have to close.
                if accepted.recv(5, socket.MSG_DONTWAIT) == b"hello":
                    return True
    except OSError:
        return False


async def test_any_user_can_connect_however_long_the_path(tmp_path):
    folder = tmp_path / ("long" * 50)
    folder.mkdir()
    async with published(folder, "x", tcp=False) as listener:
        assert reaches(folder, listener)
        assert stat.S_IMODE((folder / "x.sock").stat().st_mode) == 0o666
    assert os.listdir(folder) == []


@either_kind
async def test_the_newest_host_keeps_the_name_while_an_older_one_lives_and_leaves(tmp_path, tcp):
    older = AsyncExitStack()
    await older.enter_async_context(published(tmp_path, "x", tcp=tcp))
    async with published(tmp_path, "x", tcp=tcp) as newer:
        probe, _ = await asyncio.to_thread(newer.accept)  # the older host has looked
        probe.close()
        assert reaches(tmp_path, newer)
        await older.aclose()
        assert reaches(tmp_path, newer)


@either_kind
async def test_the_name_is_taken_back_from_a_host_that_left_or_died(tmp_path, tcp):
    async with published(tmp_path, "x", tcp=tcp) as ours:
        async with published(tmp_path, "x", tcp=tcp):
            assert not reaches(tmp_path, ours)
        await until(lambda: reaches(tmp_path, ours))
        async with published(tmp_path, "x", tcp=tcp) as dying:
            dying.close()
            await until(lambda: reaches(tmp_path, ours))


@either_kind
async def test_a_listener_that_cannot_start_raises_the_systems_own_error(tmp_path, tcp):
    with pytest.raises(FileNotFoundError):
        async with published(tmp_path / "missing", "x", tcp=tcp):
            pass
