"""Compound actions and observations in parts, through each way of stepping an environment."""

import gymnasium
import numpy as np
import pytest
import torch
from compound_games import Aim, Copy, Fetch, Shop, fetcher, shopkeeper
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import raydqn
from raydqn import Categories, Environment, Flags, RaydqnError, Values
from raydqn.envs.lookup import gym_choices, make_batch
from raydqn.envs.plain_batch import PlainBatch
from raydqn.envs.random_play import random_actions
from raydqn.gym_env import Env
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.environment import spaces_of
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.spaces import Spaces, rescaled


class Echo(Environment):
    observation = {"value": Values(1, dtype="float64"), "whole": Values(1, dtype="int16")}
    actions = {"value": Values(1, 0.1, 0.7), "whole": Values(1, -0.5, 300, int)}
    value, whole = raydqn.state(float), raydqn.state(int)

    def step(self, action):
        self.value, self.whole = action["value"][0], action["whole"][0]
        return 0, False

    def observe(self, out):
        out["value"][0], out["whole"][0] = self.value, self.whole


@pytest.mark.parametrize("kind", [Aim, Copy, Shop, Fetch])
def test_compiled_games_are_the_plain_ones(kind, device):
    compiled, plain = CompiledBatch(kind(), 37, device), PlainBatch(kind(), 37)
    generator = np.random.default_rng(0)
    for batch in (compiled, plain):
        batch.reset(Seeds())
    for _ in range(6):
        plain.step(actions := random_actions(plain, generator))
        compiled.step(actions.to(device))
        for name in ("obs", "next_obs", "reward"):
            torch.testing.assert_close(getattr(compiled, name).cpu(), getattr(plain, name))
        np.testing.assert_array_equal(compiled.legal_actions(), plain.legal_actions())


def test_values_are_clipped_to_their_exact_bounds_and_a_nan_is_an_error():
    env = Env(Echo)
    env.reset(seed=0)
    for given, wanted in [((-9, -9), [0.1, 0]), ((9, 999), [0.7, 300]), ((0.3, 6.6), [0.3, 7])]:
        seen = env.step({"value": [given[0]], "whole": [given[1]]})[0]
        assert [*seen["value"], *seen["whole"]] == wanted
    assert env.action_space["value"].low[0] >= np.float64(0.1)
    with pytest.raises(RaydqnError, match="is not in"):
        env.step({"value": [np.nan], "whole": [1]})
    for batch in (CompiledBatch(Aim(), 1, "cpu"), PlainBatch(Aim(), 1)):
        batch.reset(Seeds())
        with pytest.raises(RaydqnError, match="NaN"):
            batch.step(torch.tensor([[np.nan, 0]], dtype=torch.float64))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", [Copy, Fetch])
def test_gymnasium_accepts_them(kind):
    check_env(Env(kind), skip_render_check=True)


def test_a_vector_env_takes_and_gives_dictionaries(device):
    envs = raydqn.make(Fetch, 5, seed=0, device=device.type, arrays="numpy")
    seen, _ = envs.reset()
    assert seen in envs.observation_space and (seen["grid"].sum(1) == 1).all()
    np.testing.assert_allclose(envs.step(fetcher(seen, None))[1], 3, atol=1e-4)
    with pytest.raises(RaydqnError, match=r"no action\.half"):
        envs.step({"item": np.zeros(5, int)})


def test_a_masked_option_is_refused_in_gymnasium():
    env = Env(Shop)
    seen, info = env.reset(seed=0)
    day = seen[0]
    assert info["action_mask"].tolist() == [
        *(np.arange(4) <= day + 1),
        *(np.arange(3) <= day),
        1,
        1,
    ]
    best = {name: part[0] for name, part in shopkeeper(seen[None], None).items()}
    assert env.step({**best, "order": [3, 2]})[4]["illegal_action"] == (day < 2)


class Mixer(gymnasium.Env):
    """It earns 1 for each part of an action that is in its space and obeys the mask."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (6, 6, 3), np.uint8), speed=spaces.Box(-np.inf, np.inf, (2,))
    )
    action_space = spaces.Dict(
        gear=spaces.Discrete(3, start=-1),
        keys=spaces.MultiBinary(2),
        lever=spaces.Box(1, 2, ()),
        pedals=spaces.Tuple([spaces.Box(0.1, 0.7, (2, 1)), spaces.Box(-2, 2, (1,), np.int32)]),
    )

    def look(self):
        return {"image": np.zeros((6, 6, 3), np.uint8), "speed": np.zeros(2, np.float32)}

    def reset(self, *, seed=None, options=None):
        return self.look(), {"action_mask": {"gear": np.array([1, 0, 1])}}

    def step(self, action):
        gas, notch = action["pedals"]
        reward = int(action["gear"] in (-1, 1)) + int(action["keys"].max() <= action["lever"])
        reward += int(gas[1, 0] >= np.float32(0.1)) + int(-2 <= notch[0] <= 2)
        return self.look(), reward, False, False, {"action_mask": {"gear": np.array([1, 0, 1])}}


@pytest.mark.parametrize("compiled", [False, True])
def test_a_gymnasium_class_gets_actions_of_its_own_space(compiled):
    name = f"{__file__}:Mixer"
    batch = make_batch(name, gym_choices(name, {"compile": compiled}), 16, "cpu")
    assert batch.spaces.action.counts == (3, 2, 2, 5) and batch.spaces.action.values == 3
    assert [piece.name for piece in batch.spaces.observation.pieces] == ["image", "speed"]
    batch.reset(Seeds())
    for seed in range(3):
        actions = random_actions(batch, np.random.default_rng(seed))
        actions[:, -1] = -5
        batch.step(actions)
        assert (batch.reward == 4).all()


class Strict(Mixer):
    action_space = spaces.Dict(gear=spaces.Discrete(3), pedal=spaces.Box(0.1, 0.7, (2,)))

    def step(self, action):
        assert self.action_space.contains(action)
        assert not self.action_space.contains({"gear": 3, "pedal": action["pedal"]})
        return self.look(), 0, False, False, {"action_mask": {"gear": np.array([1, 0, 1])}}


def test_a_class_that_checks_its_dictionary_of_actions_compiles():
    assert gym_choices(f"{__file__}:Strict", {"compile": True})["compile"]


def test_parts_are_stored_packed_and_come_back_from_json():
    found = spaces_of(Fetch())
    assert found.observation.size * 8 == 8 + 16 + 8
    ranges = {"observation_low": [1, 2, -1, -1], "observation_high": [3, 4, 1, 1]}
    found = found.showing(rescaled(found.observation, ranges))
    assert found.observation.joined.low == (1, 2, *[-1] * 75)
    assert Spaces.from_json(found.to_json()) == found


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"actions": Flags(3)}, "actions must be a whole number"),
        ({"actions": {"a": {"b": 2}}}, r"actions\['a'\] must be"),
        ({"actions": Categories([1, 1])}, "only one action"),
        ({"legal": lambda self, action: True}, r"needs legal\(self, name, choice, option\)"),
        ({"actions": Values(1)}, "no choice to rule on"),
        ({"observation": {"a": 3}}, r"observation\['a'\] must be"),
        ({"observation": {"a": Flags(9, axes=(5, 5))}}, "axes"),
    ],
)
def test_a_wrong_declaration_is_named(members, message):
    with pytest.raises(RaydqnError, match=message):
        spaces_of(type("Wrong", (Shop,), members)())
