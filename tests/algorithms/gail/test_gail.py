"""GAIL's reward against its formula, its files, and imitation with the task's reward off."""

import math

import numpy as np
import pytest
import torch
from arcade_solution import optimal_policy
from helpers import TINY

import raydqn
from raydqn import Categories, Flags, RaydqnError, Values
from raydqn.algorithms.gail.config import GAILConfig
from raydqn.algorithms.gail.demonstrations import read_demonstrations
from raydqn.algorithms.gail.discriminator import Discriminator, as_examples
from raydqn.algorithms.gail.learner import GAIL
from raydqn.algorithms.ppo.config import PPOConfig
from raydqn.checkpoints import Checkpoint
from raydqn.cli import main
from raydqn.demonstrations import record
from raydqn.kernels.device import finish
from raydqn.kernels.records import Records
from raydqn.kernels.spaces import Spaces
from raydqn.learner.config import NetworkConfig

ARCADE = Spaces(Values(5, 0, 1, "int16"), 3)
MOMENT = "adam.square.discriminator.layers.0.weight"
NETWORK = NetworkConfig(hidden=(8,), precision="float32")


def reckless(observations, mask):
    """Attacks until nearly dead, and then charges."""
    return np.where(observations[:, 0] < 8, 2, 0)


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demos")
    good = record(optimal_policy, folder / "good.npz", env="arcade")
    bad = record(reckless, folder / "bad.npz", env="arcade")
    assert good["win_rate"] > 0.99 and bad["win_rate"] < 0.02
    return folder


@pytest.mark.parametrize(("inputs", "centre"), [("states", "half"), ("pairs", "batch")])
def test_the_shaped_reward_matches_its_formula(device, inputs, centre):
    torch.manual_seed(0)
    gail = GAILConfig(task_reward=0.3, inputs=inputs, centre=centre, frozen=True, network=NETWORK)
    fitted = {
        n: 3 * t.numpy()
        for n, t in Discriminator(gail, ARCADE, torch.device("cpu")).tensors().items()
    }
    ppo = PPOConfig(reward_scale=0.5)
    learner = GAIL(ppo, gail, NETWORK, ARCADE, device, (1, 8, 64), None, fitted)
    learner.prepare()
    batch = Records.zeros(learner.batch.dtype, 512, device)
    for column in (batch.obs, batch.next_obs):
        column.random_(-2, 4)
    batch.action.random_(3)
    batch.reward.normal_()
    batch.discount.bernoulli_(0.8).mul_(0.999)

    now, then = map(learner.discriminator.logits, (batch.obs, batch.next_obs))
    judged = then[:, 0] if inputs == "states" else now[range(512), 1 + batch.action.long()]
    bonus = (-(1 - judged.sigmoid()).clamp(min=1e-5).log() - math.log(2)).clamp(-0.5, 2)
    assert (bonus.min(), bonus.max()) == (-0.5, 2) and now.abs().max() > 4
    bonus = bonus * (batch.discount > 0) if inputs == "states" else bonus - bonus.mean()
    rise = batch.discount * then[:, 0].clamp(-4, 4) - now[:, 0].clamp(-4, 4)
    learner.learn(batch, 0.0)
    finish(device)
    wanted = 0.3 * batch.reward + 0.5 * (0.75 * bonus + 0.5 * rise)
    torch.testing.assert_close(learner.batch.reward, wanted, atol=1e-4, rtol=0)
    for name, tensor in learner.discriminator.tensors().items():
        assert np.array_equal(tensor.cpu(), fitted[name])


def test_the_discriminator_learns_the_log_odds_of_states_and_of_pairs(device):
    torch.manual_seed(0)
    config = GAILConfig(network=NETWORK, learning_rate=0.01, batch_size=2048, fit_updates=200)
    discriminator = Discriminator(config, ARCADE, device)
    # State 0 has a half of the expert's samples and a quarter of the others'.
    states = np.array([[0, 0, 1, 1], [0, 1, 1, 1]])[..., None].repeat(5, 2)
    actions = np.array([[0, 0, 0, 1], [0, 0, 0, 1]])
    expert, others = (as_examples(ARCADE, states[side], actions[side], device) for side in (0, 1))
    discriminator.fit(expert, others, seed=0)
    zero, one = discriminator.logits(expert.obs[1:3]).cpu()
    odds = torch.stack([zero[0], one[0], zero[1], one[1], one[2]]).exp()
    torch.testing.assert_close(odds, torch.tensor([2, 2 / 3, 2, 1 / 2, 1]), rtol=0.1, atol=0)


@pytest.mark.parametrize(("expert", "least", "most"), [("good", 0.9, 1.0), ("bad", 0.0, 0.05)])
def test_arcade_is_learned_from_a_good_expert_only(demos, tmp_path, expert, least, most):
    run = raydqn.train(
        "arcade",
        algo="gail",
        demos=str(demos / f"{expert}.npz"),
        out=tmp_path / "run",
        steps=200_000,
        gail={"task_reward": 0},
        **TINY,
    )
    # The last weights: the choice of the best ones would use the task's reward.
    result = raydqn.evaluate(run.checkpoint("latest"), episodes=1024, device="cpu")
    assert least <= result["metrics"]["win_rate"] <= most


@pytest.mark.parametrize("frozen", [True, False])
def test_a_resumed_run_keeps_its_discriminator(demos, tmp_path, frozen):
    def weights():
        tensors = Checkpoint.read(run.checkpoint("latest")).tensors
        return tensors["discriminator.layers.0.weight"]

    gail = {"frozen": frozen, "fit_updates": 64}
    settings = {"algo": "gail", "demos": str(demos / "good.npz"), "gail": gail, **TINY}
    run = raydqn.train("arcade", out=tmp_path / "run", steps=8192, **settings)
    fitted = weights()
    assert Checkpoint.read(run.checkpoint("latest")).tensors[MOMENT].any()  # it was trained
    raydqn.resume(run.path, steps=1, quiet=True)
    assert np.array_equal(weights(), fitted) == frozen
    assert np.abs(weights() - fitted).max() < 0.02


def test_record_stores_whole_episodes_in_order_and_overwrites_nothing(demos, tmp_path, capsys):
    settings = {"algo": "gail", "demos": str(demos / "good.npz"), **TINY}
    run = raydqn.train("arcade", out=tmp_path / "run", steps=1, **settings)
    command = ["record", str(run.path), "--out", str(tmp_path / "games"), "--episodes", "5"]
    assert main(command) == 0
    stored = np.load(tmp_path / "games")
    assert stored["version"] == 1 and len(stored["episode_lengths"]) == 5
    steps = np.concatenate([np.arange(length) for length in stored["episode_lengths"]])
    assert stored["observations"][:, 4].tolist() == steps.tolist()
    assert stored["actions"].tolist() == raydqn.load(run.path).act(stored["observations"]).tolist()
    assert main(command) == 1
    assert "--force" in capsys.readouterr().err


ROWS = np.zeros((4, 5))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"obs": ROWS}, "no array 'observations'; it has obs"),
        ({"observations": ROWS}, "no array 'actions'"),
        ({"observations": ROWS.T, "actions": [0] * 5}, r"shape \(N, 5\) with N > 0, not \(5, 4\)"),
        ({"observations": ROWS[:0], "actions": []}, "N > 0"),
        ({"observations": ROWS, "actions": [0]}, r"`actions` .* shape \(4,\)"),
        ({"observations": ROWS, "actions": [0, 1, 3, 0]}, "`actions` .* holds 3 in row 2"),
        ({"observations": ROWS, "actions": [0, 0.5, 0, 0]}, "holds 0.5 in row 1"),
        ({"observations": ROWS + np.nan, "actions": [0] * 4}, "`observations` .* holds nan"),
        ({"observations": ROWS + 1e6, "actions": [0] * 4}, "cannot have"),
        ({"observations": ROWS.astype(str), "actions": [0] * 4}, "must hold numbers"),
        ({"observations": ROWS.astype(object), "actions": [0] * 4}, "plain arrays"),
        ({"observations": ROWS, "actions": [0] * 4, "version": 2}, "newer raydqn"),
    ],
)
def test_a_wrong_file_is_refused_by_name(tmp_path, arrays, message):
    np.savez(tmp_path / "demos.npz", **arrays)
    with pytest.raises(RaydqnError, match=message):
        read_demonstrations(tmp_path / "demos.npz", ARCADE, with_actions=True)


def test_arrays_that_are_not_needed_are_left_unread(tmp_path):
    np.savez(tmp_path / "demos.npz", observations=ROWS, actions=[1] * 4, infos=np.array([{}] * 4))
    assert read_demonstrations(tmp_path / "demos.npz", ARCADE, True).actions.tolist() == [1] * 4


def test_flags_are_packed_and_codes_are_checked(tmp_path):
    np.savez(tmp_path / "demos.npz", observations=[[1, 0, 1, 0, 0, 0, 0, 0, 1]])
    read = read_demonstrations(tmp_path / "demos.npz", Spaces(Flags(9), 2), with_actions=False)
    assert read.observations.tolist() == [[5, 1]]
    with pytest.raises(RaydqnError, match="holds 1 in row 0"):
        read_demonstrations(tmp_path / "demos.npz", Spaces(Categories([2] * 8 + [1]), 2), False)


def test_gail_without_demonstrations_leaves_no_folder(tmp_path):
    with pytest.raises(RaydqnError, match="needs --demos"):
        raydqn.train("arcade", algo="gail", out=tmp_path / "run", **TINY)
    assert not (tmp_path / "run").exists()
