"""Greedy play on a fixed set of seeds."""

import torch

from raydqn.kernels.batch import Batch, Seeds, summarize
from raydqn.kernels.device import captured, finish
from raydqn.learner.policy import Policy

_STEPS_BETWEEN_LOOKS = {"cpu": 4, "cuda": 32}
_MOST_LANES = {"cpu": 1024, "cuda": 2**17}


def evaluation_lanes(episodes: int, device: torch.device) -> int:
    return min(episodes, _MOST_LANES[device.type])


class Evaluator:
    """Plays exactly the episodes asked for, each to its end, so short ones are not favoured."""

    def __init__(self, envs: Batch, policy: Policy) -> None:
        self.envs = envs
        self.policy = policy.to(envs.device)
        self._actions = torch.zeros(envs.lanes, dtype=torch.int64, device=envs.device)
        policy.claim(envs)
        envs.reset(Seeds(), 1 if policy.searches else None)  # one game compiles a search
        self._play = captured(self._steps, envs.device, not policy.searches)

    def __call__(self, seeds: Seeds, episodes: int) -> dict[str, float]:
        self.envs.reset(seeds, episodes)
        while self.envs.totals[:, 0].sum() < episodes:
            self._play()
            finish(self.envs.device)
        return summarize(self.envs.take_totals())

    def _steps(self) -> None:
        envs, policy = self.envs, self.policy
        for _ in range(_STEPS_BETWEEN_LOOKS[envs.device.type]):
            policy.choose(envs, self._actions)
            envs.step(self._actions)
