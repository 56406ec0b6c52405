"""Finds an environment's mistakes before training does, on a machine with or without a GPU."""

import importlib.util
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np

from raydqn.algorithms.afterstate.audit import audit_searchable, search_once
from raydqn.base.errors import RaydqnError, describe
from raydqn.envs.audit import audit_of, request_for_bound
from raydqn.envs.gym_make import is_gym
from raydqn.envs.lookup import checked_spaces, gym_choices, make_batch, stays_in_python
from raydqn.envs.random_play import play_randomly
from raydqn.envs.repeatability import compared_elsewhere
from raydqn.kernels import envs
from raydqn.kernels.batch import Batch
from raydqn.kernels.compiler import cuda
from raydqn.kernels.compiler.launch import recorded_cuda_sources, recorded_unbounded_lines
from raydqn.kernels.episodes import summarize
from raydqn.kernels.searchable import Searchable
from raydqn.kernels.spaces import Spaces, Values, described

Finding = tuple[Literal["ok", "warning"], str]
_LANES, _GYM_LANES = 128, 2
_MOST_SHOWN = 8
_FAR = 20  # an input of this size, after scaling, is hard on a network


def check(name: str, options: Mapping[str, Any], steps: int = 2000) -> Iterator[Finding]:
    """What each test finds. The first mistake is raised as a `RaydqnError`."""
    with recorded_cuda_sources() as sources, recorded_unbounded_lines() as unbounded:
        spaces = checked_spaces(name, options)
    yield "ok", _summary(spaces)
    if is_gym(name) or stays_in_python(name, options):
        yield from _check_in_python(name, {**options, "compile": False})
        if is_gym(name) and gym_choices(name, options)["compile"]:  # else a line has said why not
            yield "ok", "compiles, and then plays the same games as the original"
        return
    yield _compile_for_gpu(sources)

    env = envs.create(name, options)
    if request := request_for_bound(env, unbounded):
        yield "warning", request
    with compared_elsewhere(name, options):
        audit = audit_of(env, _LANES)
        for _ in range(steps):
            audit.step()
    yield "ok", f"{steps * _LANES:,} random steps: no fault, NaN, overflow or empty mask"
    yield "ok", f"plain Python gives the same on the {steps:,} steps that it replayed"
    yield "ok", "another process builds the same environment"
    if isinstance(env, Searchable):
        doubt = audit_searchable(env)
        search_once(env)
        yield (
            ("warning", doubt)
            if doubt
            else ("ok", "a search compiles, recalls each position, and simulates what step does")
        )

    game = audit.game(0)
    try:
        text, info = game.render(), game.info()
    except Exception as error:
        raise RaydqnError(describe(error)) from error
    if not (isinstance(text, str) and isinstance(info, dict)):
        raise RaydqnError("render must return a string, and info a dictionary")
    yield _episodes(audit.batch)
    if not audit.rewarded:
        yield "warning", "random play never met a reward, so learning may find nothing to follow"
    if spaces.action.is_single and len(never := np.flatnonzero(~audit.was_legal)):
        shown = ", ".join(map(str, never[:_MOST_SHOWN])) + ", ..." * (len(never) > _MOST_SHOWN)
        yield "warning", f"legal never allowed these actions in random play: {shown}"
    yield from (("warning", doubt) for doubt in audit.doubts())
    yield from _check_range(spaces, audit.low, audit.high)


def _summary(spaces: Spaces) -> str:
    observation, masked = spaces.observation, ", masked" if spaces.masked else ""
    parties = f"{spaces.agents} agents, each with " if spaces.agents > 1 else ""
    parties = "2 players in turns, each with " if spaces.players == 2 else parties
    return f"{parties}{described(observation)}, {spaces.action.describe()}{masked}"


def _compile_for_gpu(sources: set[str]) -> Finding:
    if importlib.util.find_spec("cupy") is None:
        return "ok", "compiles: the code is within the subset that both CPU and GPU take"
    try:
        for source in sources:
            cuda.compile_for("sm_90", source)
    except (RuntimeError, ImportError) as error:
        return "warning", f"NVRTC did not build it; see raydqn doctor: {str(error)[:300]}"
    return "ok", "compiles for the CPU, and with NVRTC for a GPU (sm_90)"


def _check_in_python(name: str, options: Mapping[str, Any]) -> Iterator[Finding]:
    batches = [make_batch(name, options, _GYM_LANES, "cpu") for _ in range(2)]
    first, second = (play_randomly(batch) for batch in batches)
    yield "ok", f"{first.rewards.size:,} random steps: no NaN or empty mask"
    sums = [(play.rewards.tobytes(), play.mean.tobytes()) for play in (first, second)]
    problem = "the same seeds and actions play other games"
    if sums[0] == sums[1]:
        yield "ok", "the same seeds play the same games"
    elif is_gym(name):  # it trains all the same
        yield "warning", f"{problem}, so scores do not repeat; draw from self.np_random"
    else:
        raise RaydqnError(f"{problem}; draw from self.random() and its kin")
    yield _episodes(batches[0])
    yield from _check_range(batches[0].spaces, first.low.min(0), first.high.max(0))


def _episodes(batch: Batch) -> Finding:
    if not (figures := summarize(batch.take_totals())):
        return "warning", "no episode ended in that time, so their later steps are untested"
    return "ok", (
        f"random play returns {figures['return_mean']:.4g} ± {figures['return_ci95']:.2g} "
        f"in {figures['length_mean']:.4g} steps"
    )


def _check_range(spaces: Spaces, low: np.ndarray, high: np.ndarray) -> Iterator[Finding]:
    if not (isinstance(space := spaces.observation, Values) and space.has_range):
        return
    bottom, top = np.array(space.low), np.array(space.high)
    reach = np.abs((2 * np.array([low, high], float) - bottom - top) / (top - bottom)).max(0)
    if reach[index := reach.argmax()] > _FAR:
        yield (
            "warning",
            (
                f"observation[{index}] went from {low[index]:.4g} to {high[index]:.4g}, far "
                "outside its range; widen the range, or leave it out to have it measured"
            ),
        )
