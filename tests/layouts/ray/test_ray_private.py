"""`raydqn train` with a Ray of its own: it learns, keeps to itself, and leaves nothing behind."""

import ipaddress
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import platformdirs
import psutil
import pytest
from clusters import ENVS, LIGHT, flags, running, until

import raydqn
from raydqn.checkpoints import Checkpoint

# The kernel ends this process at the moment that it writes a second checkpoint.
DIES_WHILE_SAVING = f"""
import resource, signal, sys, raydqn

def arm(record):
    if record["env_steps"] and "eval_return_mean" not in record:
        print("armed", flush=True)
        sys.stdin.readline()
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, 2**19))

settings = {LIGHT!r} | {{"network.hidden": "256 256", "eval.every_seconds": 1000}}
raydqn.train(
    "{ENVS}:Echo", out=sys.argv[1], device="cpu", seconds=1000, checkpoint_seconds=0.001,
    callbacks=[arm], **settings,
)
"""


@contextmanager
def started(*words):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with psutil.Popen([sys.executable, *words], start_new_session=True, **pipes) as driver:
        try:
            yield driver
        finally:
            with suppress(psutil.NoSuchProcess):
                driver.kill()


@pytest.fixture(scope="module")
def interrupted(tmp_path_factory):
    """Arcade with two actors and two learners, looked over once it wins, and then given Ctrl-C."""
    run = raydqn.Run(tmp_path_factory.mktemp("private") / "run")
    settings = {"out": run.path, "device": "cpu", "threads": 1, "steps": 10**7, "actors": 2}
    settings |= {"cluster.learners": 2, "eval.episodes": 512, "eval.every_seconds": 0.5}
    with started("-m", "raydqn", "train", "arcade", *flags(settings)) as driver:

        def wins():
            assert driver.poll() is None
            return any(record.get("eval_win_rate", 0) >= 0.9 for record in run.metrics)

        until(wins, seconds=600)
        family = running([driver, *driver.children(recursive=True)])
        roles = [p for p in family if "Actor" in p.cmdline()[0]]
        sockets = [connection for p in family for connection in p.net_connections()]
        homes = [process.environ().get("HOME") for process in family if "raylet" in process.name()]
        folder = next(Path(w[11:]) for p in family for w in p.cmdline() if w[:11] == "--temp_dir=")
        os.killpg(driver.pid, signal.SIGINT)
        output = driver.communicate()[0]
    return SimpleNamespace(**locals())


def test_several_actors_learn_arcade(interrupted):
    assert len(interrupted.roles) == 5
    assert raydqn.evaluate(interrupted.run.path, 2000)["metrics"]["win_rate"] > 0.85


def test_it_listens_and_talks_on_loopback_only(interrupted):
    ends = [end for socket in interrupted.sockets for end in (socket.laddr, socket.raddr) if end]
    addresses = {ipaddress.ip_address(end.ip.removeprefix("::ffff:")) for end in ends}
    assert addresses and all(address.is_loopback for address in addresses), addresses


def test_workers_inherit_the_users_own_home(interrupted):
    assert interrupted.homes == [os.environ["HOME"]]


def test_ctrl_c_saves_and_leaves_no_process(interrupted):
    run = interrupted.run
    assert (interrupted.driver.returncode, run.summary["status"]) == (130, "interrupted")
    assert f"raydqn resume {run.path}" in interrupted.output
    saved = Checkpoint.read(run.checkpoint("latest")).counters["totals"]
    assert saved["env_steps"] == run.metrics[-1]["env_steps"]
    assert run.checkpoint("replay").exists()
    assert not running(interrupted.family) and not interrupted.folder.exists()


@pytest.mark.parametrize(
    ("stage", "number"), [("gcs_server", signal.SIGTERM), ("ray::Learner", signal.SIGINT)]
)
def test_a_signal_while_ray_starts_ends_all_quietly(tmp_path, stage, number, monkeypatch, capfd):
    """Its temporary folder is too long for a socket's path, and its home cannot be written."""
    (temporary := tmp_path / ("long " * 20)).mkdir()
    (tmp_path / "home").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(platformdirs.user_cache_path()))
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))

    def reached():
        assert driver.poll() is None
        with suppress(psutil.NoSuchProcess):
            family = driver.children(recursive=True)
            return any(process.name().startswith(stage) for process in family) and family

    with started(
        "-m", "raydqn", "train", "arcade", "--device=cpu", "--out", tmp_path / "run"
    ) as driver:
        family = until(reached)
        os.killpg(driver.pid, number)
        assert driver.wait() == 130
    assert "Traceback" not in capfd.readouterr().err
    until(lambda: not running(family))


def test_a_driver_killed_while_saving_leaves_a_whole_checkpoint_and_no_process(tmp_path):
    run = raydqn.Run(tmp_path / "run")
    with started("-c", DIES_WHILE_SAVING, run.path) as driver:
        assert driver.stdout.readline() == "armed\n"
        family, whole = driver.children(recursive=True), run.checkpoint("latest").read_bytes()
        driver.communicate("\n")
    assert driver.returncode == -signal.SIGXFSZ
    until(lambda: not running(family))
    assert list(run.path.glob("checkpoints/.*")) and run.checkpoint("latest").read_bytes() == whole

    saved = Checkpoint.read(run.checkpoint("latest")).counters["totals"]
    resumed = raydqn.resume(run.path, steps=1, layout="inline", quiet=True)
    assert resumed.summary["updates"] == saved.get("updates", 0) + LIGHT["dqn.burst"]
    assert not list(run.path.glob("checkpoints/.*"))
