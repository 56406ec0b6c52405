"""Games whose observations say exactly where they come from, and the roles that play them."""

import inspect

from raydqn import Categories, Environment, Flags, Values, set_flag
from raydqn.actors.rollout import Identity
from raydqn.config.schema import Config, algorithm_for
from raydqn.config.settings import build
from raydqn.envs.lookup import checked_spaces


class Numbered(Environment):
    """Shows its seed and step, and pays that step. A third of the games end, the others are cut."""

    observation = Values(3, low=0, high=1000)
    actions = 3
    max_steps = 5

    def step(self, action):
        return self.steps + 1, self.seed % 3 == 0 and self.steps == self.seed % 4

    def observe(self, out):
        out[:] = self.seed, self.steps, 7

    def legal(self, action):
        return action != self.steps % 3


class NumberedCodes(Numbered):
    observation = Categories([1000, 6])

    def observe(self, out):
        out[:] = self.seed, self.steps


class NumberedFlags(Numbered):
    observation = Flags(13)

    def observe(self, out):
        for bit in range(13):
            set_flag(out, bit, (self.seed * 8 + self.steps) >> bit & 1)


class NumberedImage(Numbered):
    observation = Values((6, 5, 2), low=0, high=255, dtype="uint8")

    def observe(self, out):
        out[self.steps], out[30 + self.seed % 30] = 255, 100


class Steered(Environment):
    """It takes a compound action."""

    observation = Categories([6, 4])
    actions = {"speed": Values(2, low=0, high=10), "gear": Categories([2, 3])}
    max_steps = 5

    def step(self, action):
        return action["speed"][0], self.seed % 3 == 0 and self.steps == 2

    def observe(self, out):
        out[:] = self.steps, self.seed % 4


def algorithm_of(env, device, **changes):
    settings = {
        "env": f"{inspect.getfile(env)}:{env.__name__}",
        "device": device.type,
        "network.hidden": (8,),
        "network.precision": "float32",
        "rollout.envs": 3,
        "rollout.steps": 8,
        "rollout.first_seed": 0,
        "rollout.seed_count": 1000,
        "rollout.segments": True,
        "rollout.time_limit": 5,
        "replay.capacity": 60,
        "replay.warmup": 0,
        "replay.alpha": 0.0,
        "dqn.batch_size": 128,
        "dqn.burst": 2,
        "dqn.first_priority": "top",
    }
    config = build(Config, settings | changes)
    return algorithm_for(config, checked_spaces(config.env, {}))


def rollouts_of(algorithm, count):
    rollouts = [algorithm.rollout(Identity(index, count)) for index in range(count)]
    for rollout in rollouts:
        rollout.prepare()
    return rollouts
