import gc
from contextlib import ExitStack

import pytest

from raydqn.base.garbage import collection_paused


def test_collection_goes_on_only_when_the_last_pause_ends():
    first = ExitStack()
    first.enter_context(collection_paused())
    with pytest.raises(KeyError), collection_paused():
        first.close()  # as another thread's would
        assert not gc.isenabled()
        raise KeyError
    assert gc.isenabled()


def test_a_user_who_turned_collection_off_keeps_it_off():
    gc.disable()
    try:
        with collection_paused():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()
