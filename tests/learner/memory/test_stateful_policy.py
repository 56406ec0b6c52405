"""A policy must see in use what its network saw in training."""

import numpy as np
import pytest
import torch
from compound_games import Fetch
from memory_games import (
    Numbered,
    NumberedCodes,
    NumberedFlags,
    NumberedImage,
    Steered,
    algorithm_of,
)

from raydqn import RaydqnError
from raydqn.envs.parts import action_rows
from raydqn.envs.shown import as_users_see
from raydqn.kernels.episodes import Seeds
from raydqn.learner.memory.history import recorded_histories
from raydqn.learner.play import Greedy

CONVOLUTIONS = "raydqn.learner.networks.parts:PartsNet"


@pytest.mark.parametrize(
    ("env", "history", "memory"),
    [
        (Numbered, 3, False),
        (NumberedCodes, 1, True),
        (NumberedFlags, 4, True),
        (NumberedImage, 2, False),
        (Steered, 2, True),
        (Fetch, 3, True),
    ],
)
def test_actors_evaluation_and_users_agree(device, env, history, memory):
    network = {"network.history": history, "network.memory": memory, "network.memory_size": 64}
    network["network.module"] = CONVOLUTIONS if env in (NumberedImage, Fetch) else ""
    algorithm = algorithm_of(env, device, algo="ppo", **network)
    envs, policy = algorithm.envs(), algorithm.policy().to(device)
    games, greedy, seen = envs.inner, Greedy(envs.inner, policy), []
    policy.encoder.raw = lambda rows, *more, raw=policy.encoder.raw: (
        seen.append(raw(rows, *more)) or seen[-1]
    )
    for _ in range(2):  # the second time, a reset has cut the episodes short
        envs.reset(Seeds())
        state, played = policy.initial_state(3), []
        for _ in range(13):
            shown = as_users_see(games.obs.cpu().numpy(), games.spaces.observation)
            mask = games.legal_actions() if games.spaces.masked else None
            own, state = policy.step(shown, state, mask)
            actions = greedy()
            by_user, in_evaluation = seen[-2:]
            torch.testing.assert_close(by_user, policy.encoder(envs.obs), rtol=0, atol=1e-5)
            torch.testing.assert_close(in_evaluation, by_user, rtol=0, atol=1e-5)
            rows = action_rows(games.spaces.action, own, 3, device)
            torch.testing.assert_close(rows, actions, rtol=0, atol=1e-4)

            step = [x[0].cpu().clone() for x in (games.obs, actions, envs.obs)]
            envs.step(actions)
            ended = (envs.terminated | envs.truncated).cpu().numpy()
            state[ended] = 0
            played.append((*step, torch.tensor(ended[0])))
    stored, actions, windows, ends = map(torch.stack, zip(*played, strict=True))
    lengths = np.diff([0, *(ends[:-1].nonzero()[:, 0] + 1).tolist(), 13])
    recorded = recorded_histories(games.spaces, history, stored, actions, torch.tensor(lengths))
    torch.testing.assert_close(recorded, windows)


def test_calls_that_would_forget_are_refused():
    algorithm = algorithm_of(Numbered, torch.device("cpu"), **{"network.history": 2})
    policy, shown, mask = algorithm.policy(), torch.zeros(2, 3), torch.ones(2, 3, dtype=torch.bool)
    for call in (policy, policy.act, policy.scores, policy.legal_scores):
        with pytest.raises(RaydqnError, match=r"policy\.step\(observations, state\)"):
            call(shown, mask)
    good = policy.initial_state(2)
    for state in (None, good[:1], good[:, 1:], good + np.nan):
        with pytest.raises(RaydqnError, match="state"):
            policy.step(shown, state, mask)
    with pytest.raises(RaydqnError, match="trained with a mask"):
        policy.step(shown, good)
    actions, state = policy.step(shown, good, mask)
    assert isinstance(actions, torch.Tensor) and state.any() and not good.any()
