"""Failures that need no Ray: bad frames, a full disk and storage that goes away."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import fsspec
import pytest
import torch
from clusters import ENVS, LIGHT

import raydqn
from raydqn.actors.config import ReplayConfig
from raydqn.actors.records import n_step_insertion, n_step_sample, n_step_transition
from raydqn.actors.replay.prioritized import PrioritizedReplay
from raydqn.actors.transport.frames import Header, pack, unpack
from raydqn.algorithms.ppo.records import ppo_transition
from raydqn.algorithms.ppo.replay import FreshRollouts
from raydqn.kernels.records import Records
from raydqn.kernels.spaces import Spaces

SPACES = Spaces(raydqn.Values(4), 2)
ECHO = f"{ENVS}:Echo"
INLINE = {**LIGHT, "layout": "inline", "device": "cpu", "quiet": True}
OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]

FILLS_THE_DISK = f"""
import json, os, raydqn

run, before = raydqn.train({ECHO!r}, out="run", steps=1, **{INLINE!r}), []

def fill(record):
    before.append(run.checkpoint("latest").read_bytes())
    with open("filler", "wb", buffering=0) as filler:
        filler.write(bytes(2**23))

try:
    raydqn.resume("run", seconds=100, checkpoint_seconds=0.001, callbacks=[fill], quiet=True)
except raydqn.RaydqnError as error:
    whole = run.checkpoint("latest").read_bytes() == before[-1]
    os.remove("filler")
    status = raydqn.resume("run", steps=1, quiet=True).summary["status"]
    print(json.dumps([str(error), whole, status]))
"""


def frame(sequence, count=8, dtype=None, totals=None, **last_record):
    """Its rewards are its sequence number."""
    records = Records.zeros(dtype or n_step_insertion(SPACES), count, "cpu")
    records.reward.fill_(sequence)
    for name, value in last_record.items():
        getattr(records, name)[-1] = value
    return pack(Header("actor", sequence, sequence, totals or {}), records)


@pytest.mark.parametrize(
    ("counter", "bad"),
    [
        ("repeated", frame(1)),
        ("cut_off", replace(frame(2), block=frame(2).block[:-1])),
        ("cut_off", frame(2, count=7)),
        ("oversized", frame(2, count=9)),
        ("oversized", replace(frame(2), header=bytes(2**17))),
        ("foreign", frame(2, dtype=ppo_transition(SPACES))),
        ("foreign", replace(frame(2), header=frame(2).header[:-3])),
        ("not_finite", frame(2, reward=torch.nan)),
        ("not_finite", frame(2, next_obs=torch.inf)),
        ("not_finite", frame(2, error=torch.nan)),
        ("not_finite", frame(2, totals={"return": torch.nan})),
        ("not_finite", frame(2, action=2)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_frame_is_dropped_and_counted_and_never_sampled(device, counter, bad):
    replay = PrioritizedReplay(
        ReplayConfig(capacity=64, warmup=0), SPACES, device, 8, 256, 1, 0, n_step_transition(SPACES)
    )
    for arriving in (frame(1), bad, frame(3)):
        replay.insert(arriving)
    header, batch = unpack(replay.sample(), n_step_sample(SPACES), 256)
    assert {k: n for k, n in header.totals.items() if "dropped" in k} == {f"dropped_{counter}": 1}
    assert header.totals["env_steps"] == len(replay) == 16
    assert set(batch.reward.tolist()) == {1, 3}


def test_nothing_but_nans_ends_the_run():
    replay = FreshRollouts(SPACES, torch.device("cpu"), 8, rollouts=1, max_lag=4)
    with pytest.raises(raydqn.RaydqnError, match="every frame holds a NaN"):
        for sequence in range(100):
            replay.insert(frame(sequence, dtype=ppo_transition(SPACES), reward=torch.nan))


def test_ppo_drops_rollouts_that_are_too_old_or_from_a_learner_that_was_lost():
    replay = FreshRollouts(SPACES, torch.device("cpu"), 8, rollouts=1, max_lag=4)
    replay.version = 10
    for version in (5, 11, 6):
        replay.insert(frame(version, dtype=ppo_transition(SPACES)))
    assert replay.can_sample()
    header, batch = unpack(replay.sample(), ppo_transition(SPACES), 8)
    assert (header.totals["dropped_old"], set(batch.reward.tolist())) == (2, {6})


def test_a_full_disk_is_named_and_the_last_checkpoint_stays_whole(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "small", str(tmp_path)]
    if sys.platform != "linux" or subprocess.run([*OWN_MOUNTS, *mount]).returncode:
        pytest.skip("needs a mount namespace for a small disk")
    script = f'{" ".join(mount)} && cd {tmp_path} && exec "$0" -c "$1"'
    command = [*OWN_MOUNTS, "sh", "-c", script, sys.executable, FILLS_THE_DISK]
    message, whole, status = json.loads(subprocess.check_output(command))
    assert message.startswith("cannot write run/") and "No space left" in message
    assert (whole, status) == (True, "finished")


@pytest.fixture
def uri(tmp_path):
    return f"memory://{tmp_path.name}/run"


def test_a_run_at_a_uri_can_be_resumed_and_scored_but_not_overwritten(uri):
    first = raydqn.train(ECHO, out=uri, steps=100_000, **INLINE).summary
    with pytest.raises(raydqn.RaydqnError, match="already exists"):
        raydqn.train(ECHO, out=uri, steps=1, **INLINE)
    raydqn.resume(uri, steps=1, quiet=True)
    stored = raydqn.Run.open(uri)
    assert (stored.location, stored.summary["status"]) == (uri, "finished")
    assert stored.summary["env_steps"] > first["env_steps"] and stored.checkpoint("replay").exists()
    for policy in (uri, f"{uri}/checkpoints/latest.safetensors"):
        assert raydqn.evaluate(policy, 100)["return_mean"] == 4


def test_a_run_outlives_its_storage_and_says_where_its_files_are(uri, monkeypatch, caplog):
    def refuse(*_):
        raise ConnectionError("the bucket is gone")

    def cut(record):
        monkeypatch.setattr(type(fsspec.filesystem("memory")), "put_file", refuse)

    settings = {**INLINE, "eval.every_seconds": 0.001, "eval.max_share": 1, "callbacks": [cut]}
    with pytest.raises(raydqn.RaydqnError, match="the bucket is gone; the run is in ") as error:
        raydqn.train(ECHO, out=uri, steps=100_000, checkpoint_seconds=0.001, **settings)
    assert "trying again at the next checkpoint" in caplog.text
    kept = raydqn.Run.open(str(error.value).rpartition(" ")[2])
    assert kept.summary["env_steps"] >= 100_000 and kept.checkpoint("latest").exists()
    shutil.rmtree(kept.path)


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda: raydqn.train(ECHO, out="nowhere://run", **INLINE), "cannot reach nowhere://run"),
        (lambda: raydqn.resume("memory://empty"), "is not a run folder"),
        (lambda: raydqn.load("memory://empty"), "there is no checkpoints/best"),
    ],
)
def test_a_bad_uri_is_named(act, cause):
    with pytest.raises(raydqn.RaydqnError, match=cause):
        act()


def test_a_read_only_disk_is_named_in_one_line(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "ro", "locked", str(tmp_path)]
    if sys.platform != "linux" or subprocess.run([*OWN_MOUNTS, *mount]).returncode:
        pytest.skip("needs a mount namespace for a read-only disk")
    policy = "builtin:drop7-candidate"
    commands = [["report", "run"], ["export", policy], ["watch", policy, "--gif", "game.gif"]]
    code = f"from raydqn.cli import main; [main(words) for words in {commands}]"
    script = f'{" ".join(mount)} && cd {tmp_path} && exec "$0" -c "$1"'
    command = [*OWN_MOUNTS, "sh", "-c", script, sys.executable, code]
    lines = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    assert len(lines) == 3 and all("its folder is read-only" in line for line in lines)
