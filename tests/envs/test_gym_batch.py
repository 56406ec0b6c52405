"""Gymnasium environments as people really write them, stepped in Python."""

import gymnasium
import numpy as np
import pytest
import torch

import raydqn
from raydqn import RaydqnError
from raydqn.algorithms.gail.demonstrations import read_demonstrations
from raydqn.base.seeds import TRAINING_SEEDS
from raydqn.cli import main
from raydqn.demonstrations import record
from raydqn.envs.gym_batch import GymBatch
from raydqn.envs.lookup import make_batch
from raydqn.envs.random_play import random_actions
from raydqn.kernels.episodes import Seeds

QUICK = {"layout": "inline", "threads": 1, "quiet": True, "replay": {"warmup": 256}, "steps": 6144}


def batch_of(name, lanes=8, **options):
    envs = GymBatch(name if ":" in name else f"gym:gym_quirks:{name}-v0", options, lanes)
    envs.reset(Seeds(TRAINING_SEEDS.start, len(TRAINING_SEEDS)))
    return envs


def mean_return(envs, choose):
    for _ in range(8):
        envs.step(choose(envs))
    totals = envs.take_totals()
    return totals["return"] / totals["episodes"]


def name_the_card(envs):
    return envs.obs[:, -3:].argmax(1)


@pytest.mark.parametrize("name", ["SharedBuffer", "BoxedReward", "CInt", "Motto"])
def test_a_harmless_habit_leaves_the_game_as_it_is(name):
    assert mean_return(batch_of(name), name_the_card) == 4


@pytest.mark.parametrize(
    "name", ["gym_quirks:Echo", "gym_quirks:make_echo", "gym_quirks:Plain-v0", "Plain-v0"]
)
def test_a_class_a_function_and_an_id_all_name_an_environment(name):
    gymnasium.make("gym_quirks:Plain-v0")
    envs = make_batch(name, {"max_episode_steps": 2, "compile": False}, 4, "cpu")
    envs.reset(Seeds())
    assert mean_return(envs, name_the_card) == 2


def test_each_game_gets_its_own_copy_of_an_option():
    assert mean_return(batch_of("Nested", config={"view": {"cell-size": 3}}), name_the_card) == 4


@pytest.mark.parametrize(("name", "unmasked"), [("MaskMethod", 0), ("MaskLater", 1)])
def test_a_mask_is_found_wherever_it_is_given(name, unmasked):
    envs, generator = batch_of(name), np.random.default_rng(0)
    for step in range(4):
        envs.step(random_actions(envs, generator))
        assert step < unmasked or envs.reward.all()
    assert not batch_of(name, masks="reset").spaces.masked


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Fractions", "observation holds 0.75, but its space is of uint8"),
        ("Overflow", "observation holds 300"),
        ("BigCode", "observation is 3, which is outside .* 0 to 2"),
        ("BigCodeBeside", r"observation\.0 is -1"),
        ("Short", r"shape \(1,\), but its space has \(3,\)"),
        ("NotANumber", r"observation\[1\] is nan"),
        ("MissingKey", r"no observation\.x"),
        ("OldReset", r"reset must return \(observation, info\)"),
        ("OldStep", "step must return .* 4 values"),
        ("NoSeed", r"NoSeed.reset must take a seed"),
        ("TwoRewards", r"one number as its reward .* shape \(2,\)"),
        ("Chatter", "text that changes.*--options.leave-out note"),
        ("Graphs", "is Sequence.*--options.leave-out links"),
        ("Switchboard", "may have 4,096 choices"),
    ],
)
def test_a_breach_is_named_in_one_line(name, message):
    with pytest.raises(RaydqnError, match=message):
        mean_return(batch_of(name), name_the_card)


def test_a_key_can_be_left_out():
    assert mean_return(batch_of("Chatter", leave_out="note"), name_the_card) == 4
    with pytest.raises(RaydqnError, match="did you mean 'note'"):
        batch_of("Chatter", leave_out="notes")


def test_wrappers_are_named_with_their_arguments():
    envs = batch_of("Plain", wrappers="FrameStackObservation(stack_size=2) gym_quirks:Doubled")
    assert envs.spaces.observation.shape == (2, 3)
    assert mean_return(envs, name_the_card) == 8
    with pytest.raises(RaydqnError, match="did you mean 'FlattenObservation'"):
        batch_of("Plain", wrappers=["FlatenObservation"])


@pytest.mark.parametrize(
    "text",
    ["Autoreset()gym_quirks:Doubled", "python:['gym_quirks:Doubled']", "'gym_quirks:Doubled"],
)
def test_a_wrapper_is_named_only_in_a_way_that_the_trust_check_sees(text):
    with pytest.raises(RaydqnError, match=r"options\.wrappers"):
        batch_of("Plain", wrappers=text)


def test_several_choices_come_back_in_their_own_form(tmp_path, device):
    run = raydqn.train("gym:gym_quirks:Pair-v0", out=tmp_path / "run", device=device.type, **QUICK)
    assert raydqn.evaluate(run.path, 20)["return_mean"] == 4
    policy, cards, mask = raydqn.load(run.path), np.eye(3, dtype=np.float32), np.ones((3, 5), bool)
    mask[1, 3] = mask[2, 4] = False
    assert policy.act(cards, mask)[:, 1].tolist() == [6, 6, 5]
    assert policy.act(cards, mask)[:2].tolist() == [[0, 6], [1, 6]]

    record(run.path, tmp_path / "games.npz", episodes=2)
    games = read_demonstrations(tmp_path / "games.npz", policy.spaces, True)
    assert (np.load(tmp_path / "games.npz")["actions"][:, 1] == 6).all()
    np.testing.assert_array_equal(
        games.actions, [[card, 1] for card in games.observations.argmax(1)]
    )

    onnxruntime = pytest.importorskip("onnxruntime")
    assert main(["export", str(run.path), "--out", str(tmp_path / "policy.onnx")]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    actions = session.run(["action"], {"observation": cards, "mask": mask})[0]
    np.testing.assert_array_equal(actions, policy.act(cards, mask))


def test_switches_are_a_choice_each():
    assert mean_return(batch_of("Switches"), lambda envs: envs.obs.long()) == 4


def test_atari_is_preprocessed_and_keeps_its_rom_and_its_limit(monkeypatch):
    pytest.importorskip("cv2"), pytest.importorskip("ale_py")
    envs = batch_of("gym:ALE/Breakout-v5", 1, max_num_frames_per_episode=60)
    assert (envs.spaces.observation.shape, envs.obs.dtype) == ((4, 84, 84), torch.uint8)
    assert not envs.envs[0].has_wrapper_attr("_max_episode_steps")
    monkeypatch.setattr(envs.envs[0].unwrapped, "load_game", pytest.fail)
    for _ in range(60):
        envs.step(torch.zeros(1, dtype=torch.int64))
    assert envs.take_totals()["episodes"] >= 4
