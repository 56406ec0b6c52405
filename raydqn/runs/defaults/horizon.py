"""How far learning looks ahead, and what it makes of the time limit.

A policy is scored by the plain sum of an episode's rewards. A discount makes learning easier, but
it is a price on time, which changes the best policy wherever waiting or investing pays.
"""

import logging

import numpy as np

from raydqn.base.devices import device_type
from raydqn.config.presets import read_preset
from raydqn.config.schema import Config
from raydqn.config.settings import Settings
from raydqn.envs.random_play import RandomPlay
from raydqn.runs.defaults.runaway import drifts

_CUT_SHARE = 0.75  # of all steps, that lie in episodes which the time limit ends
_SHORTEST_HORIZON = 20  # steps
_PATIENT, _PATIENT_IF_LONG = 0.9999, 0.999
_LONG = 512  # steps; without a discount, the values of longer games are too large to learn
_LEAST_TRIES = 16  # of an action or a step, before it is known to end the game
_WINDOW = 128  # steps
_UNCANCELLED = 0.7  # the most of their rewards' variance that sums over a window may keep
_LEAST_SHARE = 0.05  # of the steps that pay, and of those that earn
_FEWEST_PAYOFFS = 4  # distinct ones; three may be a win, a draw and a loss
# The least spread of a payoff, over that of one step's reward, and of all the earlier ones' sum.
_PAYOFF_TO_STEP, _PAYOFF_TO_EARLIER = 4.0, 0.5
_log = logging.getLogger("raydqn")


def highest_gamma(sample: RandomPlay) -> float:
    """Where most episodes run into the time limit, learning looks twice that far at most.

    Values would rest on those of states that are never played, and so could grow without bound.
    """
    lengths = sample.ages[sample.truncated] + 1
    if lengths.sum() < _CUT_SHARE * sample.ended.size:
        return 1.0
    return round(1 - 1 / max(2 * int(lengths.max()), _SHORTEST_HORIZON), 4)


def settings_for_horizon(
    config: Config, sample: RandomPlay, given: Settings, is_alone: bool
) -> Settings:
    """For a game of one side, of one agent if `is_alone`. `config` has the usual discount."""
    found: Settings = {}
    is_declined = "rollout.finite_horizon" in given and not config.rollout.finite_horizon
    is_finite = _has_finite_horizon(sample) and not is_declined
    if is_finite:
        found |= {"rollout.finite_horizon": True, "rollout.stagger": int(sample.ages.max()) + 1}
    if is_finite or _pays_first(sample):
        found |= read_preset(config.algo, "delayed", device_type(config.device))
    if is_alone and (length := _steps_to_payoff(sample)) and not drifts(sample):
        found |= _for_late_payoff(config, length, given)
    algorithm, gamma = config.algorithm_class, _patient_gamma(sample, is_finite)
    key, usual = f"{algorithm.sections[0]}.gamma", algorithm.learning(config).gamma
    if gamma is not None and gamma > usual and key not in given:
        found[key] = gamma
        if not config.init:
            found["rollout.first_gamma"] = usual
    return found


def _for_late_payoff(config: Config, length: float, given: Settings) -> Settings:
    is_free = not (config.network.memory or given.keys() & {"rollout.steps", "rollout.envs"})
    if not (found := config.algorithm_class.for_late_payoff(config, length, is_free)):
        _log.warning(
            "most of the reward comes at a game's last step; if it depends on a tally that the "
            "observation does not show, %s cannot learn it, so use --algo ppo",
            config.algo,
        )
    return found


def _patient_gamma(sample: RandomPlay, is_finite: bool) -> float | None:
    """A discount that would leave the best policy as it is, unless the usual one would."""
    if _is_stopping_problem(sample, is_finite):
        return _PATIENT
    if _is_like_a_maze(sample):
        return None
    if is_finite:
        return _PATIENT if _is_surely_short(sample) else _PATIENT_IF_LONG
    return min(_PATIENT_IF_LONG, highest_gamma(sample)) if _pays_first(sample) else None


def _has_finite_horizon(sample: RandomPlay) -> bool:
    """A policy that sees the time run out never plays the states beyond it (Pardo et al. 2018).

    Gymnasium's environments may also truncate for other reasons, and then at any step.
    """
    return sample.shows_clock and len(np.unique(sample.ages[sample.truncated])) <= 1


def _is_surely_short(sample: RandomPlay) -> bool:
    """Whether many games reach some early step, and none gets past it. Good play may do so."""
    ages = sample.ages
    is_oldest = ages == ages.max()
    return ages.max() < _LONG and is_oldest.sum() >= _LEAST_TRIES and sample.ended[is_oldest].all()


def _is_stopping_problem(sample: RandomPlay, is_finite: bool) -> bool:
    """Whether one action waits, which earns nothing by itself, and the others end the game.

    With no discount, a greedy policy might wait for ever, unless a cost or a deadline presses it.
    """
    actions, terminated = sample.actions.ravel(), (sample.ended & ~sample.truncated).ravel()
    tries, endings = np.bincount(actions), np.bincount(actions, terminated)
    waits = sample.rewards[~sample.ended]
    has_stop = ((endings == tries) & (tries >= _LEAST_TRIES)).any()
    if not (has_stop and waits.size and (endings < tries).sum() == 1):
        return False
    return bool(waits.max() <= 0 if is_finite else waits.max() < 0)


def _is_like_a_maze(sample: RandomPlay) -> bool:
    """Whether there is only winning, losing and going on. A discount then favours the short way."""
    kinds, while_going_on = (
        len(np.unique(r)) for r in (sample.rewards, sample.rewards[~sample.ended])
    )
    return kinds <= 2 or (kinds == 3 and while_going_on == 1)


def _pays_first(sample: RandomPlay) -> bool:
    """Whether costs and earnings cancel over time, as where what is bought is sold later."""
    count = len(sample.rewards) // _WINDOW
    if count < 2 or min(np.mean(sample.rewards < 0), np.mean(sample.rewards > 0)) < _LEAST_SHARE:
        return False
    windows = sample.rewards[: count * _WINDOW].reshape(count, _WINDOW, -1)
    of_sums, of_steps = windows.sum(1).var(0, ddof=1).mean(), windows.var((0, 1)).mean()
    return bool(of_sums < _UNCANCELLED * _WINDOW * of_steps)


def _steps_to_payoff(sample: RandomPlay) -> float | None:
    """The mean length of the games, if they are long and their last reward tells much of them."""
    lengths, last = sample.ages[sample.ended] + 1, sample.rewards[sample.ended]
    if len(np.unique(last)) < _FEWEST_PAYOFFS or np.median(lengths) < _SHORTEST_HORIZON:
        return None
    so_far, earlier = np.zeros(sample.rewards.shape[1]), []
    for rewards, ended in zip(sample.rewards, sample.ended, strict=True):
        earlier += so_far[ended].tolist()
        so_far = (so_far + rewards) * ~ended
    is_large = last.std() > _PAYOFF_TO_STEP * sample.rewards[~sample.ended].std()
    is_telling = last.std() > _PAYOFF_TO_EARLIER * np.std(earlier)
    return float(lengths.mean()) if is_large and is_telling else None
