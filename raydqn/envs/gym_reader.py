"""Takes what a Gymnasium environment gives, and refuses what its spaces do not allow."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import torch

from raydqn.base.errors import RaydqnError
from raydqn.envs.gym_spaces import dotted, is_text, leaves
from raydqn.envs.parts import MASK_KEY, flat_mask, join
from raydqn.kernels.nests import Path
from raydqn.kernels.spaces import Part, Spaces


def started(result: Any) -> tuple[Any, Mapping[str, Any]]:
    """The observation and the info of a reset."""
    if not (isinstance(result, tuple | list) and len(result) == 2 and _is_info(result[1])):
        raise RaydqnError(f"reset must return (observation, info), but it gave {_shown(result)}")
    return result[0], result[1] or {}


def stepped(result: Any) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
    if not (isinstance(result, tuple | list) and len(result) == 5 and _is_info(result[4])):
        raise RaydqnError(
            "step must return (observation, reward, terminated, truncated, info), "
            f"but it gave {_shown(result)}"
        )
    observation, reward, terminated, truncated, info = result
    try:
        reward = float(reward.item() if isinstance(reward, np.ndarray) else reward)
        return observation, reward, bool(terminated), bool(truncated), info or {}
    except (TypeError, ValueError) as error:
        raise RaydqnError(
            "step must give one number as its reward and two bools, but it gave "
            f"{_shown(reward)}, {_shown(terminated)} and {_shown(truncated)}"
        ) from error


def given_mask(observation: Any, info: Mapping[str, Any]) -> Any:
    """The mask in `info`, or else in a Dict observation, or None."""
    return info.get(MASK_KEY, observation.get(MASK_KEY) if isinstance(observation, dict) else None)


def mask_method(env: gymnasium.Env[Any, Any]) -> Any:
    """`action_masks`, by sb3-contrib's convention, or None."""
    return env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None


class Reader:
    """Copies each observation as it arrives, since a game may write the next one over it."""

    def __init__(
        self, spaces: Spaces, lanes: int, env: gymnasium.Env[Any, Any], leave_out: Sequence[str]
    ) -> None:
        self._spaces = spaces
        dtypes = ["int64" if part.counts else spaces.observation.dtype for part in spaces.parts]
        self._rows = {
            part: np.zeros((lanes, *part.shape), dtype)
            for part, dtype in zip(spaces.parts, dtypes, strict=True)
        }
        self.flags = np.ones((lanes, spaces.actions), bool)
        # A policy cannot read text. While it never changes, nothing is lost by that.
        self._texts: dict[Path, str | None] = {
            path: None for path, space in leaves(env, leave_out).items() if is_text(space)
        }

    def take(self, lane: int, observation: Any, is_last: bool = False) -> None:
        """Nothing is learned from what follows an ending, so its codes may be any."""
        for part, rows in self._rows.items():
            given = _item(observation, part.path)
            try:
                array = np.asarray(given)
                if array.shape != part.shape:
                    array = _reshaped(part, array)
                if array.dtype == rows.dtype or rows.dtype.kind == "f":
                    rows[lane] = array
                else:
                    rows[lane] = _as_integers(part, array, rows.dtype)
            except (TypeError, ValueError) as error:
                raise RaydqnError(f"{part.name} must be numbers, not {_shown(given)}") from error
            if is_last and part.counts:
                codes = np.clip(rows[lane].ravel() - part.starts, 0, np.array(part.counts) - 1)
                rows[lane] = (codes + part.starts).reshape(part.shape)
        for path, first in self._texts.items():
            self._texts[path] = text = _item(observation, path)
            if first not in (None, text):
                raise RaydqnError(
                    f"{Part(path, ()).name} is text that changes, from {first!r} to {text!r}, and "
                    "a policy reads only numbers; encode it in a wrapper, or train without it by "
                    f"--options.leave-out {dotted(path)}"
                )

    def take_mask(self, lane: int, mask: Any) -> None:
        """None allows every action. Several choices may have an array each."""
        if mask is None:
            self.flags[lane] = True
            return
        flags = np.ravel(flat_mask(self._spaces.action, mask))
        if len(flags) != self._spaces.actions:
            raise RaydqnError(
                f"{MASK_KEY} must have shape ({self._spaces.actions},), not {flags.shape}"
            )
        self.flags[lane] = flags

    def observations(self, lanes: list[int]) -> np.ndarray:
        """Those lanes' observations, as a batch stores them."""
        arrays = [rows[lanes].reshape(len(lanes), -1) for rows in self._rows.values()]
        for part, array in zip(self._rows, arrays, strict=True):
            _check_values(part, array)
        if len(arrays) == 1:
            return arrays[0] - (self._spaces.parts[0].starts or arrays[0].dtype.type(0))
        return join(self._spaces, [torch.from_numpy(array) for array in arrays]).numpy()

    def masks(self, lanes: list[int]) -> np.ndarray:
        return np.packbits(self.flags[lanes], 1, bitorder="little")


def _is_info(info: Any) -> bool:
    return info is None or isinstance(info, Mapping)


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    return f"{len(value)} values" if isinstance(value, tuple) else f"{value!r:.60}"


def _item(observation: Any, path: Path) -> Any:
    try:
        for key in path:
            observation = observation[key]
    except (LookupError, TypeError) as error:
        raise RaydqnError(f"an observation has no {Part(path, ()).name}") from error
    return observation


def _reshaped(part: Part, array: np.ndarray) -> np.ndarray:
    """Axes of length one, and a flat form, leave the order of the elements as it was."""
    given, wanted = ([n for n in shape if n != 1] for shape in (array.shape, part.shape))
    if array.size != part.size or (given != wanted and min(len(given), len(wanted)) > 1):
        raise RaydqnError(f"{part.name} has shape {array.shape}, but its space has {part.shape}")
    return array.reshape(part.shape)


def _as_integers(part: Part, array: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        stored = array.astype(dtype)
    if (lost := stored != array).any():
        wanted = "whole numbers" if part.counts else f"{dtype}, which cannot hold that"
        raise RaydqnError(f"{part.name} holds {array[lost][0]:.6g}, but its space is of {wanted}")
    return stored


def _check_values(part: Part, rows: np.ndarray) -> None:
    if part.counts:
        wrong = (rows < part.starts) | (rows - part.starts >= part.counts)
    elif rows.dtype.kind == "f":
        wrong = ~np.isfinite(rows)
    else:
        return
    if wrong.any():
        lane, index = np.argwhere(wrong)[0]
        name, allowed = f"{part.name}[{index}]" if part.shape else part.name, "finite numbers"
        if part.counts:
            first = part.starts[index]
            allowed = f"the codes of its space, {first} to {first + part.counts[index] - 1}"
        raise RaydqnError(f"{name} is {rows[lane, index]}, which is outside {allowed}")
