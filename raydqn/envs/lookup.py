"""From an environment's name to a batch of it."""

import inspect
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from raydqn.base.errors import CompileError, RaydqnError
from raydqn.envs.gym_batch import GymBatch
from raydqn.envs.gym_make import is_gym
from raydqn.envs.plain_batch import PlainAgentBatch, PlainBatch
from raydqn.envs.plain_play import advance, check_observe
from raydqn.kernels import envs
from raydqn.kernels.agents import batch_of
from raydqn.kernels.batch import Batch, CompiledBatch
from raydqn.kernels.environment import play
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.parties import has_agents
from raydqn.kernels.spaces import Spaces


def stays_in_python(name: str, options: Mapping[str, Any]) -> bool:
    """A Gymnasium environment does, until `gym_choices` has found that it compiles."""
    return not envs.is_compiled({"compile": not is_gym(name), **options})


def gym_choices(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that have a Gymnasium environment compiled, if it can be and that is allowed."""
    from raydqn.envs.as_is.compiled import settled_options

    return settled_options(name, options)


def make_batch(
    name: str, options: Mapping[str, Any], games: int, device: torch.device | str
) -> Batch:
    """An environment in Python stays on the CPU, so callers follow the batch's own `device`."""
    if is_gym(name) and not stays_in_python(name, options):
        from raydqn.envs.as_is.compiled import compiled_batch  # it loads all of the compiler

        return compiled_batch(name, options, games, device)
    if is_gym(name):
        return GymBatch(name, options, games)
    env = envs.create(name, options)
    if stays_in_python(name, options):
        return PlainAgentBatch(env, games) if has_agents(env) else PlainBatch(env, games)
    return batch_of(env, games, device)


def checked_spaces(name: str, options: Mapping[str, Any]) -> Spaces:
    """The environment's spaces, after a dry run that finds whatever would not compile."""
    batch = make_batch(name, options, 1, "meta")
    if isinstance(batch, CompiledBatch | PlainBatch):
        check_observe(batch.env)
    if not isinstance(batch, CompiledBatch):
        return batch.spaces
    refusals: list[str] = []
    actions = batch.new_actions()
    for launch in (partial(batch.step, actions), partial(batch.reset, Seeds())):
        try:
            launch()
        except CompileError as error:
            refusals += str(error).splitlines()
    if refusals := _in_users_terms(refusals, batch):
        way_out = "or train it as plain Python, slowly, with --options.compile false"
        if len(refusals) == 1:
            raise CompileError(f"{refusals[0]}; mend this, {way_out}")
        heading = f"{len(refusals)} lines do not compile; mend them, {way_out}"
        raise CompileError("\n  ".join([heading, *refusals]))
    return batch.spaces


def _in_users_terms(refusals: list[str], batch: CompiledBatch) -> list[str]:
    """A line of the batch's own means nothing to the user, and mostly follows from another."""
    ours = str(Path(inspect.getfile(CompiledBatch)).parent)
    theirs = [line for line in dict.fromkeys(refusals) if not line.startswith(ours)]
    if refusals and not theirs and not has_agents(batch.env):
        _step_in_python(batch)
    return theirs or [_broken_contract(line, batch.env) for line in refusals[:1]]


def _step_in_python(batch: CompiledBatch) -> None:
    """That knows what `step` returned, and so can say what is wrong with it."""
    space = batch.spaces.action
    try:
        advance(play(batch.env), space.given(np.zeros(space.shape, space.dtype).tolist()))
    except RaydqnError:
        raise
    except Exception:  # the action may not be legal
        return


def _broken_contract(refusal: str, env: Any) -> str:
    file, agent = inspect.getsourcefile(type(env).step) or "", "agent, " * has_agents(env)
    step = "action) that returns (reward, ended)"
    if agent:
        step = "actions) that returns (rewards, ended), each one number or a flat array of them"
    return (
        f"{file}: {type(env).__name__} needs step(self, {step}, "
        f"observe(self, {agent}out), legal(self, {agent}action) that returns a bool, and numbers "
        f"in `tracked`, but: {refusal.partition(': ')[2].rpartition(' [')[0]}"
    )
