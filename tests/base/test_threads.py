import threading
import time
import weakref

from raydqn.base import progress


def test_the_narrator_has_let_go_of_all_tensors_when_its_block_ends(monkeypatch):
    """Otherwise it may free a tensor while Python exits, which aborts the process."""
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    asked = threading.Event()

    def activity():
        asked.set()
        time.sleep(0.1)
        return "playing"

    held = weakref.ref(activity)
    with progress.narrated(), progress.doing(activity):
        asked.wait()
    del activity
    assert held() is None
