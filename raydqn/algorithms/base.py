"""What general code knows of an algorithm: what it can do, and how to build each role."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from raydqn.actors.replay.base import Replay
from raydqn.actors.replay.prioritized import check_fits
from raydqn.actors.rollout import Identity, Rollout
from raydqn.actors.segments import Segments
from raydqn.base.devices import card_index, device_type
from raydqn.base.errors import RaydqnError
from raydqn.envs.lookup import make_batch
from raydqn.kernels.batch import Batch
from raydqn.kernels.spaces import Spaces
from raydqn.learner.base import Learner
from raydqn.learner.memory.history import HistoryBatch, with_history
from raydqn.learner.memory.policy import StatefulPolicy
from raydqn.learner.policy import Policy

if TYPE_CHECKING:  # the schema gathers every algorithm's settings, so it comes after them
    from raydqn.config.schema import Config


class Algorithm:
    # The sections of the config that it reads, and the folders whose presets it takes. The first
    # section has its discount and its reward scale.
    sections: tuple[str, ...]
    acting_settings: tuple[str, ...] = ()  # that a stored policy needs, beside `network`
    policy_simulates = False  # whether a stored policy needs the environment to choose
    has_actors = True  # without them, the learner plays alone and there is no replay
    has_self_play = False  # whether it learns with a negative discount where the turn passes
    takes_agents = False  # whether it passes over the records of agents that have left
    compares_passes = False  # whether its loss needs the network to answer alike twice
    samples_replay = False  # whether it draws bursts of `batch_size` samples at `replay.ratio`
    data_parallel = False  # whether several learners can average their gradients
    shardable = False  # whether several replays can each draw a part of every minibatch
    takes_choices = False  # whether an action may be several categorical choices
    takes_values = False  # whether it may have continuous values
    takes_history = True  # whether it can learn from several steps as one observation
    takes_horizons = True  # whether its rollout heeds `finite_horizon` and `first_gamma`
    takes_memory = False  # whether it can train a recurrent network
    return_size: float | None = None  # calibration scales large returns to this, if it is given

    def __init__(self, config: "Config", spaces: Spaces) -> None:
        self.config = config
        self.env_spaces = spaces = spaces.with_action_scale(config.network.action_scale)
        self.spaces = with_history(spaces, config.network.history)  # as the roles see them
        self.segments = Segments.of(config.rollout, self.spaces)

    @classmethod
    def suits(cls, spaces: Spaces) -> bool:
        """Whether it can learn this kind of action."""
        space = spaces.action
        has_choices = space.choices and not space.is_single
        return (cls.takes_choices or not has_choices) and (cls.takes_values or not space.values)

    def check(self, local: bool) -> None:
        """Refuse settings that cannot work. `local`: every role will run on this machine."""

    def check_ring(self, transition: np.dtype[Any], local: bool) -> None:
        """The part of `check` for a replay that keeps `replay.capacity` transitions."""
        replay = self.config.replay
        if replay.capacity < max(replay.warmup, self.config.frame_count):
            raise RaydqnError(
                f"replay.capacity ({replay.capacity}) must hold replay.warmup ({replay.warmup}) "
                f"and one frame of rollout.envs x rollout.steps ({self.config.frame_count})"
            )
        if local:
            stored = self.segments.packed(transition) if self.segments else transition
            check_fits(replay, stored, self.device("replay"))

    @classmethod
    def learning(cls, config: "Config") -> Any:
        """The first of its sections."""
        return getattr(config, cls.sections[0])

    @classmethod
    def uses_rewards(cls, config: "Config") -> bool:
        """Whether it learns from the environment's rewards, whose size then sets its scale."""
        return True

    @classmethod
    def for_few_games(cls) -> dict[str, Any]:
        """The settings to change when a slow environment leaves only a few games at a time."""
        return {}

    @classmethod
    def for_reuse(cls, config: "Config", times: int) -> dict[str, Any]:
        """The settings to change so as to learn from each step so many times as often."""
        return {}

    @classmethod
    def for_smaller_frames(cls, config: "Config", transitions: int) -> dict[str, Any]:
        """The settings to change when a frame has to shrink to so many transitions."""
        return {}

    @classmethod
    def for_late_payoff(cls, config: "Config", length: float, is_free: bool) -> dict[str, Any]:
        """The settings to change so that a game's last reward reaches back over `length` steps.

        `is_free`: whether a frame may take another shape.
        """
        return {}

    @classmethod
    def new_policy(cls, config: "Config", spaces: Spaces) -> Policy:
        """One with fresh weights, of the kind that the learner trains."""
        network = config.network
        spaces = spaces.with_action_scale(network.action_scale)
        with torch.random.fork_rng(devices=[]):  # building a network draws its first weights
            policy = cls._build_policy(config, with_history(spaces, network.history))
        has_state = network.history or network.memory
        return StatefulPolicy(policy, spaces, network) if has_state else policy

    @classmethod
    def _build_policy(cls, config: "Config", spaces: Spaces) -> Policy:
        return Policy(spaces, config.network)

    def policy(self) -> Policy:
        return self.new_policy(self.config, self.env_spaces)

    def learner(self) -> Learner:
        raise NotImplementedError

    def replay(self, key: int) -> Replay:
        raise NotImplementedError

    def rollout(self, identity: Identity) -> Rollout:
        raise NotImplementedError

    def device(self, role: str = "learner") -> torch.device:
        name = "auto" if role == "learner" else getattr(self.config, role).device
        name = self.config.device if name == "auto" else name
        card = card_index(self.config.device) or 0
        return torch.device("cuda", card) if device_type(name) == "cuda" else torch.device("cpu")

    def envs(self, role: str = "rollout") -> Batch:
        config = self.config
        games = config.rollout.envs // self.spaces.agents
        envs = make_batch(config.env, config.options, games, self.device(role))
        envs.spaces = envs.spaces.with_action_scale(config.network.action_scale)
        return HistoryBatch(envs, config.network.history) if config.network.history else envs
