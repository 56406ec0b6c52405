import asyncio
import sys
import threading
from concurrent.futures import Future

import numpy as np
import pytest

from raydqn import RaydqnError
from raydqn.layouts.hotline import Hotline, serve

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs abstract sockets")


@pytest.fixture
def line():
    released = asyncio.Event()

    async def hold(array):
        await released.wait()
        return array + 1

    async def release():
        released.set()

    async def fail():
        raise RaydqnError("no good")

    async def hang_up():
        raise asyncio.CancelledError

    async def main():
        address.set_result(await serve({f.__name__: f for f in (hold, release, fail, hang_up)}))
        await asyncio.wrap_future(finished)

    address, finished = Future(), Future()
    threading.Thread(target=asyncio.run, args=(main(),)).start()
    yield Hotline(address.result())
    finished.set_result(None)


def test_a_waiting_call_holds_up_no_other(line):
    weights = np.arange(2_000_000)
    held = line.call("hold", weights)
    with pytest.raises(TimeoutError):
        held(0.01)
    assert line.call("release")(None) is None
    np.testing.assert_array_equal(held(None), weights + 1)


def test_an_error_reaches_the_caller_and_the_line_stays_open(line):
    with pytest.raises(RaydqnError, match="no good"):
        line.call("fail")(None)
    assert line.call("release")(None) is None


def test_a_lost_peer_fails_the_reply(line):
    for reply in (line.call("hang_up"), Hotline("\0raydqn-nobody").call("release")):
        with pytest.raises(ConnectionError):
            reply(None)


def test_another_user_is_not_spoken_to(line, monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: -1)
    with pytest.raises(ConnectionError):
        line.call("release")(None)
