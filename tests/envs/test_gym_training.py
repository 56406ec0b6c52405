"""`raydqn train gym:ID`."""

import subprocess
import sys
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from PIL import Image

import raydqn
from raydqn import RaydqnError, Values
from raydqn.cli import main
from raydqn.config.migrations import stored_config
from raydqn.config.schema import Config
from raydqn.config.settings import to_dict
from raydqn.envs.gym_batch import GymBatch
from raydqn.envs.lookup import checked_spaces, make_batch
from raydqn.kernels.episodes import Seeds
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks.convolution import ConvNet, is_image
from raydqn.runs.defaults import gym_defaults
from raydqn.runs.stored.policies import open_playable
from raydqn.tools.check import check

SMALL = {"layout": "inline", "threads": 1, "quiet": True, "replay": {"warmup": 256, "ratio": 8}}


def test_a_batch_keeps_last_observations_and_tells_a_limit_from_an_ending():
    envs = make_batch("gym:gym_toys:Corridor-v0", {"max_episode_steps": "3"}, 2, "cuda")
    envs.reset(Seeds())
    for action in (1, 1, 0):
        envs.step(torch.tensor([1, action]))
    assert envs.device.type == "cpu"
    assert (envs.terminated.tolist(), envs.truncated.tolist()) == ([True, False], [False, True])
    assert (envs.next_obs.tolist(), envs.obs.tolist()) == ([[3], [2]], [[0], [0]])
    assert envs.take_totals() == {"episodes": 2, "return": 6, "return_squared": 18, "length": 6}


def test_an_endless_environment_gets_a_time_limit():
    batch = make_batch("gym:gym_toys:Corridor-v0", {}, 1, "cpu")
    assert batch.envs[0].spec.max_episode_steps


def test_episodes_take_their_seeds_in_order():
    envs = make_batch("gym:CartPole-v1", {}, 2, "cpu")
    envs.reset(Seeds(first=40))
    while not envs.terminated[1]:
        envs.step(torch.tensor([1, 1]))
    np.testing.assert_array_equal(envs.obs[1], gymnasium.make("CartPole-v1").reset(seed=43)[0])


def test_dict_observations_masks_and_starts_reach_the_policy_and_onnx(tmp_path, device):
    settings = {**SMALL, "device": device.type, "options": {"prize": "1e-3"}}
    run = raydqn.train("gym:gym_toys:Signpost-v0", out=tmp_path / "run", steps=2048, **settings)
    assert run.config.dqn.reward_scale > 1000
    assert raydqn.evaluate(run.path, 50)["return_mean"] == pytest.approx(1e-3)

    policy, envs = raydqn.load(run.path), gymnasium.make_vec("gym_toys:Signpost-v0", 20)
    batch, info = envs.reset(seed=0)
    np.testing.assert_array_equal(policy.act(batch, info["action_mask"]), batch["sign"])
    one, info = envs.envs[0].reset()
    assert policy.act([one], [info["action_mask"]]) == one["sign"]
    with pytest.raises(RaydqnError, match=r"no observation\.rest\.0"):
        policy.act({"sign": batch["sign"]})

    onnxruntime = pytest.importorskip("onnxruntime")
    assert main(["export", str(run.path), "--out", str(tmp_path / "policy.onnx")]) == 0
    mask = np.arange(3) != np.arange(20)[:, None] % 3
    inputs = {
        "observation.sign": batch["sign"],
        "observation.rest.0": batch["rest"][0],
        "observation.rest.1": batch["rest"][1].astype(np.float32),
        "mask": mask,
    }
    actions = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["action"], inputs)[0]
    np.testing.assert_array_equal(actions, policy.act(batch, mask))
    assert mask[range(20), actions + 1].all()


def test_images_get_a_convolutional_network_that_learns(tmp_path, device):
    settings = {**SMALL, "device": device.type, "dqn": {"batch_size": 32}}
    run = raydqn.train("gym:gym_toys:Spot-v0", out=tmp_path / "run", steps=1024, **settings)
    assert isinstance(raydqn.load(run.path).network, ConvNet)
    assert raydqn.evaluate(run.path, 50)["return_mean"] == 1
    assert main(["watch", str(run.path), "--gif", str(tmp_path / "spot.gif")]) == 0
    pixels = np.array(Image.open(tmp_path / "spot.gif").convert("RGB"))
    assert (np.abs(pixels - np.array((255, 0, 0))).sum(2) < 20).sum() == 9


@pytest.mark.parametrize("shape", [(210, 160, 3), (4, 84, 84), (7, 7, 20), (20, 7, 7), (9, 9)])
def test_the_convolutional_network_finds_the_channels(shape):
    observation = Values(shape, 0, 255, "uint8")
    network = ConvNet(observation, 5, NetworkConfig(hidden=(32,)))
    assert network.convolutions[0].in_channels == ({3, 4, 20} & set(shape) or {1}).pop()
    assert network(torch.zeros(2, observation.size)).shape == (2, 5)
    assert network.head.layers[0].in_features <= 8 * 8 * 32
    assert not is_image(Values((8, 4)))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("gym:gym_toys:Chat-v0", {}, "hold no numbers"),
        ("gym:Acrobat-v1", {}, "Did you mean: `Acrobot`"),
        ("gym:Acrobot-v1", {"wind": 1}, "wind"),
    ],
)
def test_what_is_unsupported_is_named(name, options, message):
    with pytest.raises(RaydqnError, match=message):
        checked_spaces(name, options)


SCRIPT = """
import gymnasium, numpy as np, pandas as pd, raydqn, sys

class Guess(gymnasium.Env):
    action_space, observation_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)

    def __init__(self, prizes, table, config):
        self.prize = prizes[1] * table["worth"].iloc[0] * config["scale"]["per-step"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.card = int(self.np_random.integers(2))
        return self.card, {}

    def step(self, action):
        return self.card, self.prize * (action == self.card), True, False, {}

table = pd.DataFrame({"worth": [3]})
gymnasium.register("Guess-v0", Guess, kwargs={"prizes": np.array([0, 2.0])})
options = {"table": table, "config": {"scale": {"per-step": 5}}}
raydqn.train("Guess-v0", out=sys.argv[1], steps=4096, options=options, quiet=True, device="cpu")
"""


def test_an_environment_registered_in_a_script_trains_on_ray_and_is_scored_elsewhere(tmp_path):
    pytest.importorskip("pandas")
    (script := tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, script, tmp_path / "run"], check=True, timeout=200)
    assert raydqn.Run.open(tmp_path / "run").config.options["compile"] is True
    assert raydqn.evaluate(tmp_path / "run", 20)["return_mean"] == 30


@pytest.mark.parametrize("form", ["instance", "lambda"])
def test_an_instance_and_a_function_train(form, tmp_path):
    import gym_quirks

    made = gymnasium.wrappers.TimeLimit(gym_quirks.Doubled(gym_quirks.Echo()), 3)
    env = made if form == "instance" else lambda: made
    run = raydqn.train(env, out=tmp_path / "run", steps=4096, options={"compile": False}, **SMALL)
    assert raydqn.evaluate(run.path, 20)["return_mean"] == 6


def test_a_dim_image_is_seen_and_the_original_is_scored(tmp_path, device):
    settings = {**SMALL, "device": device.type, "dqn": {"batch_size": 32}}
    run = raydqn.train("gym:gym_quirks:Dim-v0", out=tmp_path / "run", steps=4096, **settings)
    options = run.config.options
    assert (options["observation_low"], options["observation_high"]) == ([1], [2])
    assert options["compile"] and not open_playable(run.path)[1].options["compile"]
    assert raydqn.evaluate(run.path, 20)["return_mean"] == 4


@pytest.mark.parametrize(
    ("cores", "steps_per_s", "actors"), [(2, 50_000, 1), (2, 200, 2), (8, 2000, 6), (8, 200, 8)]
)
def test_slow_environments_get_the_machines_cores(cores, steps_per_s, actors, monkeypatch):
    monkeypatch.setattr(gym_defaults, "usable_cores", lambda: cores)
    monkeypatch.setattr(gym_defaults, "total_memory", lambda: 2**35)
    sample = SimpleNamespace(steps_per_s=steps_per_s)
    assert gym_defaults.actors_for(Config(device="cpu"), sample) == actors


def test_check_warns_of_a_global_generator_and_says_that_it_compiles():
    pytest.importorskip("pandas")
    findings = list(check("gym_users:Maze", {}))
    assert [text for kind, text in findings if kind == "warning" and "np_random" in text]
    assert findings[-1][1].startswith("compiles")


def test_a_run_of_the_first_format_keeps_its_game():
    stored = {**to_dict(Config(env="gym:gym_quirks:MaskMethod-v0")), "format": 1}
    config = stored_config(stored)
    envs = make_batch(config.env, config.options, 1, "cpu")
    assert isinstance(envs, GymBatch) and not envs.spaces.masked
