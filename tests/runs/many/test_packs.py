"""Seeds that train as one pack. A CPU packs only here, where its results repeat to the bit."""

import gc
import math
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from compound_games import Aim, Fetch, Shop
from helpers import CHECKOUT, TINY

import raydqn
from raydqn import Environment, Values, state
from raydqn.checkpoints import Checkpoint
from raydqn.config.settings import flatten
from raydqn.kernels.random import derive
from raydqn.learner.runners.choice import RUNNERS
from raydqn.runs.defaults.sizing import sizes_for_pack
from raydqn.runs.folder import runs_in
from raydqn.runs.many import spreading
from raydqn.runs.training import resolve
from raydqn.tools.sweep import SearchSpace, sweep

SMALL = {
    **flatten(TINY),
    **{"steps": 512, "rollout.envs": 16, "rollout.steps": 8, "network.hidden": [8]},
    **{"replay.warmup": 0, "replay.capacity": 256, "replay.ratio": 1},
    **{"ppo.epochs": 1, "ppo.minibatches": 2, "eval.every_seconds": 1000},
    **{f"{algo}.batch_size": 64 for algo in ("dqn", "sac", "afterstate")},
    **{f"{algo}.burst": 2 for algo in ("dqn", "sac", "afterstate")},
}
FIRST_SEED = 2**31


class Guess(Environment):
    """Pays for repeating a coin. The game with the seed `cursed` raises, or shows a NaN."""

    observation = Values(1, low=0, high=1)
    actions = 2
    max_steps = 4
    coin = state(int)

    def __init__(self, cursed: int = -1, raises: bool = True):
        self.cursed, self.raises = cursed, raises

    def step(self, action):
        if self.seed == self.cursed and self.raises:
            raise ValueError("cursed")
        reward, self.coin = float(action == self.coin), self.randint(0, 1)
        return math.nan if self.seed == self.cursed else reward, False

    def observe(self, out):
        out[0] = self.coin


def a_game_of(seed):
    """One that the run plays in its second frame."""
    return FIRST_SEED + (derive(derive(seed, 0), -1) + 2 * 16) % 2**31


@pytest.fixture(autouse=True)
def packing_on_the_cpu(monkeypatch):
    monkeypatch.setattr(spreading, "PACKING_DEVICES", {"cpu", "cuda"})
    # The tiles take no pack, and a run alone must round alike.
    monkeypatch.setitem(RUNNERS, "tiled", RUNNERS["layerwise"])


def tensors(run, name="latest"):
    return Checkpoint.read(run.checkpoint(name)).tensors


def assert_same(run, other):
    for name in ("latest", "best", "replay")[: 2 + other.checkpoint("replay").exists()]:
        np.testing.assert_equal(tensors(run, name), tensors(other, name))
    assert run.summary["best"] == other.summary["best"]
    ours, theirs = ({**each.totals, "train_seconds": 0} for each in (run, other))
    assert ours == pytest.approx(theirs, rel=1e-12)  # a pack adds up its lanes in another order


def were_packed(runs):
    return len({run.summary["train_seconds"] for run in runs}) == 1


def alone(run, folder):
    return raydqn.train(config=run.path / "config.toml", out=folder, quiet=True)


@pytest.fixture
def demos(tmp_path):
    coins = np.arange(64) % 2
    np.savez(tmp_path / "demos.npz", observations=coins[:, None].astype("float32"), actions=coins)
    return str(tmp_path / "demos.npz")


TIC_TAC_TOE = f"{CHECKOUT}/examples/tic_tac_toe.py:TicTacToe"
KINDS = {
    "ppo": (Guess, {"algo": "ppo"}),
    "gail": (Guess, {"algo": "gail"}),
    "sac": (Aim, {"algo": "sac"}),
    "memory": (Guess, {"algo": "ppo", "network.memory": True, "steps": 256}),
    "history": (Guess, {"algo": "dqn", "network.history": 2}),
    "deadline": (f"{CHECKOUT}/benchmarks/horizons.py:Seats", {"algo": "ppo"}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_member_is_the_run_that_its_seed_gives_alone(kind, demos, tmp_path):
    env, own = KINDS[kind]
    settings = {**SMALL, **own, **({"demos": demos} if kind == "gail" else {})}
    runs = raydqn.train(env, seeds=2, seed=4, out=tmp_path / "pack", **settings)
    assert were_packed(runs) and runs[1].config.seed == 5
    assert_same(runs[1], alone(runs[1], tmp_path / "alone"))


def test_changing_one_seed_changes_no_other(tmp_path):
    first, second = (
        raydqn.train(Guess, seeds=3, seed=seed, out=tmp_path / str(seed), **SMALL)
        for seed in (0, 1)
    )
    assert_same(first[1], second[0])
    assert_same(first[2], second[1])
    assert first[0].metrics[-1]["td_error"] != first[1].metrics[-1]["td_error"]


@pytest.mark.parametrize("env", [Guess, TIC_TAC_TOE], ids=["one player", "two"])
def test_a_pack_resumes_as_each_of_its_runs_would_alone(env, tmp_path):
    runs = raydqn.train(env, seeds=2, out=tmp_path / "pack", **{**SMALL, "steps": 256})
    copy = shutil.copytree(runs[1].path, tmp_path / "alone")
    raydqn.resume(runs.path, steps=256, quiet=True)
    assert were_packed(runs) and runs[1].summary["env_steps"] == 512
    assert_same(runs[1], raydqn.resume(copy, steps=256, quiet=True))
    assert [run.config.seed for run in runs] == [0, 1]


@pytest.mark.parametrize("raises", [True, False])
def test_a_member_s_trouble_is_its_own(raises, device, tmp_path, caplog):
    settings = {
        **SMALL,
        "device": device.type,
        "options": {"cursed": a_game_of(1), "raises": raises},
    }
    runs = raydqn.train(Guess, seeds=3, out=tmp_path, **settings)
    assert [run.status for run in runs] == [
        "finished",
        "failed" if raises else "finished",
        "finished",
    ]
    assert were_packed(runs[::2]) and not were_packed(runs)
    assert "cursed" in runs[1].summary["error"] if raises else "1 of the runs" in caplog.text


def test_each_member_stops_at_the_target_or_saves_itself_at_ctrl_c(tmp_path):
    settings = {**SMALL, "steps": 10**9, "eval.every_seconds": 0.01, "eval.max_share": 1}
    target = {"eval.target_return": 4, "dqn.learning_rate": 0.03}
    runs = raydqn.train(Guess, seeds=2, out=tmp_path / "a", **settings, **target)
    assert [(run.status, run.summary["best"]["return_mean"]) for run in runs] == [
        ("finished", 4)
    ] * 2

    def interrupt(record):
        if record["env_steps"] and record["seed"]:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        raydqn.train(Guess, seeds=2, out=tmp_path / "b", callbacks=[interrupt], **settings)
    for run in runs_in(tmp_path / "b"):
        assert run.status == "interrupted" and run.spent[1] > 0 and run.checkpoint("best").exists()


def test_runs_that_do_not_fit_together_become_two_packs(tmp_path, monkeypatch):
    monkeypatch.setattr("raydqn.kernels.lockstep.pack.available_memory", lambda: 6 * 2**25)
    settings = {**SMALL, "steps": 128, "replay.capacity": 2**20}  # about 32 MiB for each
    runs = raydqn.train(Guess, seeds=4, out=tmp_path, **settings)
    assert were_packed(runs[:2]) and were_packed(runs[2:]) and not were_packed(runs)


@pytest.mark.gpu
def test_runs_that_do_not_fit_on_the_card_together_become_two_packs(tmp_path):
    settings = {**SMALL, "device": "cuda", "steps": 128, "replay.capacity": 2**24}  # 0.5 GiB each
    gc.collect()
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 1.7 * 2**30
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        runs = raydqn.train(Guess, seeds=4, out=tmp_path, **settings, **{"replay.save_limit_mb": 0})
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert were_packed(runs[:2]) and were_packed(runs[2:]) and not were_packed(runs)


def test_each_gpu_of_a_ray_gets_a_pack(tmp_path, monkeypatch):
    monkeypatch.setattr("raydqn.runs.many.seeds.cards_for_packs", lambda *_: 2)
    runs = raydqn.train("cartpole", seeds=4, out=tmp_path, **{**SMALL, "layout": "ray"})
    assert [run.status for run in runs] == ["finished"] * 4
    assert were_packed(runs[:2]) and were_packed(runs[2:]) and not were_packed(runs)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"options.compile": False}, "the environment is not compiled"),
        ({"network.module": f"{Path(__file__)}:Peeking"}, "reads a tensor's memory directly"),
    ],
)
def test_what_cannot_be_packed_takes_turns_and_says_why(settings, reason, tmp_path, caplog):
    runs = raydqn.train(Guess, seeds=2, out=tmp_path, **SMALL, **settings)
    assert [run.status for run in runs] == ["finished"] * 2 and not were_packed(runs)
    assert caplog.text.count(reason) == 1


class Peeking(torch.nn.Linear):
    def __init__(self, observation, outputs):
        super().__init__(observation.features, outputs)

    def forward(self, x):
        return super().forward(x) * float(x.numpy().max() < 9)


@pytest.mark.parametrize(
    ("algo", "names"),
    [
        ("dqn", ["target_tau", "beta", "final_beta", "huber_delta", "pessimism"]),
        ("ppo", ["gae_lambda", "clip", "entropy", "final_entropy", "value_weight"]),
    ],
)
def test_a_sweep_packs_trials_that_differ_in_floats(algo, names, tmp_path):
    pytest.importorskip("ray.tune")
    common = [
        "learning_rate",
        "final_rate",
        "adam_epsilon",
        "max_grad_norm",
        "gamma",
        "reward_scale",
    ]
    space = SearchSpace(
        uniform={f"{algo}.{name}": (0.01, 0.3) for name in common + names}, samples=2
    )
    given = {**SMALL, "env": f"{Path(__file__)}:Guess", "algo": algo}
    del given["quiet"]
    results = sweep(given, space, tmp_path / "sweep")
    runs = runs_in(tmp_path / "sweep")
    assert were_packed(runs) and [result["status"] for result in results] == ["finished"] * 2
    assert getattr(runs[1].config, algo).gamma == space.points()[1][f"{algo}.gamma"]
    assert_same(runs[1], alone(runs[1], tmp_path / "alone"))


def test_a_trial_that_diverges_stops_no_other(tmp_path):
    pytest.importorskip("ray.tune")
    given = {
        **SMALL,
        "env": f"{Path(__file__)}:Guess",
        "algo": "ppo",
        "network.follow_rewards": False,
    }
    del given["quiet"]
    sweep(given, SearchSpace(grid={"ppo.reward_scale": [1e30, 1.0]}), tmp_path / "sweep")
    diverged, sound = runs_in(tmp_path / "sweep")
    assert diverged.status == "failed" and "not finite" in diverged.summary["error"]
    assert_same(sound, alone(sound, tmp_path / "alone"))


def test_seeds_that_share_a_budget_of_seconds_get_smaller_batches():
    sizes = {"rollout.envs": 4096, "dqn.batch_size": 4096, "replay.capacity": 2**22}
    config = resolve({"env": "cartpole", "device": "cpu", "eval.episodes": 8192, **sizes})
    found = sizes_for_pack(config, 64, {"replay.warmup": 4096})
    assert found == {**{key: size // 32 for key, size in sizes.items()}, "eval.episodes": 256}
    by_steps = sizes_for_pack(replace(config, seconds=None, steps=10**6), 64, {})
    assert sizes.items() <= by_steps.items()


ON_A_GPU = {
    **KINDS,
    "self-play": (TIC_TAC_TOE, {"algo": "ppo"}),
    "dqn": (Guess, {}),
    "ppo": (Shop, {"algo": "ppo"}),
    "afterstate": ("drop7", {"algo": "afterstate", "network.module": "", "eval.episodes": 4}),
    "parts": (Fetch, {"algo": "ppo"}),
    # With priorities, one rounding can change every later sample.
    "history": (Guess, {"algo": "dqn", "network.history": 2, "replay.alpha": 0}),
    "agents": (f"{CHECKOUT}/examples/landmarks.py:Landmarks", {"algo": "ppo", "rollout.envs": 24}),
    "float32": (Guess, {"network.precision": "float32"}),
}


@pytest.mark.gpu
@pytest.mark.parametrize("case", ON_A_GPU)
def test_on_a_gpu_a_member_starts_as_its_seed_does_alone(case, demos, tmp_path, caplog):
    """Sums come in any order there, so the two part slowly."""
    env, own = ON_A_GPU[case]
    settings = {**SMALL, "device": "cuda", **own, **({"demos": demos} if case == "gail" else {})}
    runs = raydqn.train(env, seeds=3, out=tmp_path / "pack", **settings)
    assert were_packed(runs), caplog.text

    def moments(run):
        parts = sorted(item for item in tensors(run).items() if item[0].startswith("adam.mean"))
        return np.concatenate([tensor.ravel() for _, tensor in parts])

    wanted = moments(alone(runs[2], tmp_path / "alone"))
    errors = [np.linalg.norm(moments(run) - wanted) / np.linalg.norm(wanted) for run in runs]
    assert errors[2] < 0.2 < min(errors[:2])


@pytest.mark.gpu
@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_many_seeds_learn_cartpole(algo, tmp_path):
    settings = {"algo": algo, "steps": 2**20, "rollout.envs": 128, "network.hidden": [64, 64]}
    settings |= {"dqn.batch_size": 128, "replay.warmup": 8192, "replay.capacity": 2**17}
    runs = raydqn.train("cartpole", seeds=32, out=tmp_path, quiet=True, **settings)
    assert were_packed(runs)
    assert np.median([run.summary["best"]["return_mean"] for run in runs]) > 400
