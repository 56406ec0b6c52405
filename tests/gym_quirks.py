"""One small Gymnasium game, bent in the ways that people's own environments are."""

import struct

import gymnasium
import numpy as np
from gymnasium import spaces


class Echo(gymnasium.Env):
    """A card from 0 to 2 is shown, and naming it earns 1. Four cards make an episode."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Box(0, 1, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turn, self.card = 0, int(self.np_random.integers(3))
        return self.look(), self.news()

    def step(self, action):
        reward = self.pay(action)
        self.turn, self.card = self.turn + 1, int(self.np_random.integers(3))
        return self.look(), reward, self.turn == 4, False, self.news()

    def look(self):
        return (np.arange(3) == self.card).astype(np.float32)

    def pay(self, action):
        return float(action == self.card)

    def news(self):
        return {}


def bent(name, **members):
    kind = globals()[name] = type(name, (Echo,), {"__module__": __name__, **members})
    gymnasium.register(f"{name}-v0", kind)


def _into_shared(self, shared=np.zeros(3, np.float32)):  # noqa: B008
    shared[:] = Echo.look(self)
    return shared


def _reset_with_c_int(self, *, seed=None, options=None):
    struct.pack("i", seed)
    return Echo.reset(self, seed=seed)


def _dim(self):
    return 1 + np.eye(6, dtype=np.uint8)[self.card] * np.ones((6, 1), np.uint8)


def _take_config(self, config):
    assert config.pop("view") == {"cell-size": 3}


def _card_only(self):
    return np.arange(3) == self.card


BYTES, CODE = spaces.Box(0, 255, (3,), np.uint8), spaces.Discrete(3)
WITH_TEXT = spaces.Dict(note=spaces.Text(4), x=Echo.observation_space)
bent("Plain")
bent("SharedBuffer", look=_into_shared)
bent("BoxedReward", pay=lambda self, action: np.array([Echo.pay(self, action)]))
bent("CInt", reset=_reset_with_c_int)
bent("Dim", observation_space=spaces.Box(0, 255, (6, 6), np.uint8), look=_dim)
bent("Nested", __init__=_take_config)
bent("MaskMethod", action_masks=_card_only)
bent("MaskLater", news=lambda self: {"action_mask": _card_only(self)} if self.turn else {})
bent("Motto", observation_space=WITH_TEXT, look=lambda self: {"note": "go", "x": Echo.look(self)})
bent(
    "Chatter",
    observation_space=WITH_TEXT,
    look=lambda self: {"note": str(self.turn), "x": Echo.look(self)},
)
bent(
    "Pair",  # the second choice must be 6, which the mask enforces, unless the card is 0
    action_space=spaces.MultiDiscrete([3, 2], start=[0, 5]),
    pay=lambda self, action: float(action[0] == self.card and action[1] == 6),
    news=lambda self: {"action_mask": (np.ones(3, bool), np.array([self.card == 0, True]))},
)
bent(
    "Switches",
    action_space=spaces.MultiBinary(3),
    pay=lambda self, action: float((action == Echo.look(self)).all()),
)
bent("Switchboard", action_space=spaces.MultiBinary(5000))
bent("Fractions", observation_space=BYTES, look=lambda self: Echo.look(self) * 0.75)
bent("Overflow", observation_space=BYTES, look=lambda self: np.array([0, 0, 300]))
bent("BigCode", observation_space=CODE, look=lambda self: 3)
bent(
    "BigCodeBeside",
    observation_space=spaces.Tuple([CODE, Echo.observation_space]),
    look=lambda self: (-1, Echo.look(self)),
)
bent("Short", look=lambda self: np.zeros(1))
bent("NotANumber", look=lambda self: np.array([0, np.nan, 0]))
bent("MissingKey", observation_space=spaces.Dict(x=CODE), look=lambda self: {"y": 0})
bent("OldReset", reset=lambda self, **given: Echo.reset(self, **given)[0])
bent("OldStep", step=lambda self, action: Echo.step(self, action)[:4])
bent("NoSeed", reset=lambda self: Echo.reset(self))
bent("TwoRewards", pay=lambda self, action: np.ones(2))
bent("Graphs", observation_space=spaces.Dict(x=CODE, links=spaces.Sequence(CODE)))


def make_echo():
    return Echo()


class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward
