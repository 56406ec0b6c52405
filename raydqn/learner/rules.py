"""Players that are not networks: a user's function, and random moves. Both play on the CPU."""

from functools import partial

import numpy as np
import torch

from raydqn.base.errors import RaydqnError, describe
from raydqn.envs.parts import action_rows, are_playable, own_observations, shown_action
from raydqn.envs.random_play import random_actions
from raydqn.envs.shown import select
from raydqn.kernels.batch import Batch
from raydqn.kernels.environment import Act
from raydqn.learner.play import Player


def random_player(envs: Batch) -> Player:
    return partial(random_actions, envs, np.random.default_rng(0))


class RulePlayer:
    """`rule(observations, mask)` gets a row for every lane, and gives an action for each."""

    def __init__(self, envs: Batch, rule: Act) -> None:
        self.envs = envs
        self.rule = rule
        self.name = getattr(rule, "__name__", "the function")

    def __call__(self) -> torch.Tensor:
        envs, spaces = self.envs, self.envs.spaces
        playing, legal = envs.playing().numpy(), envs.legal_actions()
        legal[~spaces.action.can_move(legal)] = True  # as a lane that has finished may not
        shown = own_observations(spaces, envs.obs.numpy())
        try:
            actions = self.rule(shown, legal.copy())
        except Exception as error:
            raise RaydqnError(
                f"{self.name}(observations, mask) failed: {describe(error)}"
            ) from error
        try:
            rows = action_rows(spaces.action, actions, envs.lanes)
        except RaydqnError as error:
            raise RaydqnError(
                f"{self.name} must give one action for each observation: {error}"
            ) from error
        wrong = playing[~are_playable(spaces.action, rows.numpy(), legal)[playing]]
        if wrong.size:
            chosen = shown_action(spaces.action, rows[wrong[0]])
            with np.printoptions(threshold=16):
                seen = str(select(shown, wrong[0]))
            raise RaydqnError(f"{self.name} chose {chosen}, which is not legal for {seen}")
        return rows
