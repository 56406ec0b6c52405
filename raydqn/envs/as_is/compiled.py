"""From the name of a Gymnasium environment to its compiled form."""

import gc
import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from raydqn.base.errors import CompileError, KernelFault, RaydqnError, describe
from raydqn.envs.as_is import side_by_side
from raydqn.envs.as_is.adapter import Adapter, MaskedAdapter, seen_through
from raydqn.envs.as_is.discovery import learn_state
from raydqn.envs.as_is.guest import Guest
from raydqn.envs.gym_batch import played_spaces
from raydqn.envs.gym_make import Env, label, make_envs
from raydqn.envs.gym_options import GymOptions
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.compiler.lowering.entry import TooLarge
from raydqn.kernels.spaces import Spaces, Values, rescaled

_log = logging.getLogger("raydqn")
_SHORT_LISTS = (64, 16)
# What a refusal advises is meant for a raydqn.Environment.
_ADVICE = re.compile(r"; (write it with|declare|--options.compile|remove it)[^\[]*?(?= \[| \(in|$)")
_last: dict[str, "CompiledGym"] = {}  # a run makes several batches of one environment


@dataclass(frozen=True)
class CompiledGym:
    guest: Guest
    spaces: Spaces
    limit: int

    @staticmethod
    def of(name: Any, options: GymOptions, spaces: Spaces) -> "CompiledGym":
        env, limit = seen_through(make_envs(name, options)[0])
        guest = Guest(env, options.longest_list)
        learn_state(guest, spaces)
        return CompiledGym(guest, spaces, limit)

    @staticmethod
    def checked(name: Any, options: GymOptions, spaces: Spaces) -> "CompiledGym":
        """It raises a `CompileError` of one line, unless the two forms play the same games."""
        try:
            made = _fitted(name, options, spaces)
            originals = make_envs(name, options, side_by_side.GAMES)
            try:
                games, room = side_by_side.play_originals(
                    originals, made.guest, spaces, options.leave_out
                )
            finally:
                for env in originals:
                    env.close()
            _make_room(made, room)
            side_by_side.compare(made.adapter(), games)
        except (CompileError, KernelFault) as error:
            raise CompileError(_ADVICE.sub("", str(error).splitlines()[0])) from error
        except RaydqnError:
            raise  # the environment is at fault, and would be in Python too
        except Exception as error:
            # Code of any kind has run, in surroundings that it did not expect.
            raise CompileError(describe(error)) from error
        return made

    def adapter(self, obeys_masks: bool = False) -> Adapter:
        kind = MaskedAdapter if obeys_masks and self.spaces.masked else Adapter
        return kind(self.guest, self.spaces, self.limit)


def _fitted(name: Any, options: GymOptions, spaces: Spaces) -> CompiledGym:
    """Lists within lists multiply their room, so they may get less than is usual."""
    for room in (options.longest_list, *(n for n in _SHORT_LISTS if n < options.longest_list)):
        try:
            return CompiledGym.of(name, replace(options, longest_list=room), spaces)
        except TooLarge as error:
            refusal = error
    raise refusal


def _make_room(made: CompiledGym, room: int) -> None:
    if room <= made.guest.pool.capacity:
        return
    made.guest.pool.capacity = room
    try:
        learn_state(made.guest, made.spaces)
    except TooLarge as error:
        raise CompileError(
            f"{error}, since a list may grow to {room:,} items; a lower "
            "--options.max-episode-steps may bound it"
        ) from error


def tried(name: Any, options: GymOptions, spaces_of: Callable[[Env], Spaces]) -> CompiledGym | None:
    """The compiled form, if the options allow it and it is right. Else one line says why not."""
    if options.compile is False:
        return None
    try:
        with make_envs(name, options)[0] as env:
            spaces = spaces_of(env)
        return CompiledGym.checked(name, options, spaces)
    except CompileError as error:
        if options.compile:
            raise CompileError(f"{label(name)} does not compile: {error}") from error
        _log.warning("%s runs in Python, since it does not compile: %s", label(name), error)
    gc.collect()  # the failed attempt holds instances, and whatever simulators they opened
    return None


def settled_options(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that tell every process of a run whether the environment is compiled, and how."""
    own = GymOptions.of(options)
    _last.clear()
    if not (made := tried(name, own, partial(played_spaces, options=options))):
        return {"compile": False}
    settled: dict[str, Any] = {"compile": True}
    if made.guest.pool.capacity != own.longest_list:
        settled["longest_list"] = made.guest.pool.capacity
    _last[_key(name, {**options, **settled})] = made
    return settled


def compiled_batch(
    name: str, options: Mapping[str, Any], lanes: int, device: torch.device | str
) -> CompiledBatch:
    if (key := _key(name, options)) not in _last:
        _last.clear()
        with make_envs(name, own := GymOptions.of(options))[0] as env:
            _last[key] = CompiledGym.of(name, own, played_spaces(env, options))
    made = _last[key]
    spaces = made.spaces.showing(rescaled(made.spaces.observation, options))
    batch = CompiledBatch(replace(made, spaces=spaces).adapter(obeys_masks=True), lanes, device)
    batch.spaces = spaces  # with the parts and the actions in the environment's own terms
    return batch


def _key(name: str, options: Mapping[str, Any]) -> str:
    return repr((name, sorted((k, v) for k, v in options.items() if k not in Values.OPTIONS)))
