"""The state of many games in one block of memory, and any one of them as a Python object."""

import math
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from raydqn.base.errors import RaydqnError
from raydqn.kernels.compiler import Table
from raydqn.kernels.device import free_memory
from raydqn.kernels.environment import Environment
from raydqn.kernels.fields import declared_state, helpers_of
from raydqn.kernels.plain import Mould
from raydqn.kernels.records import WORD, torch_dtype

_SURELY_FREE = 2**28  # bytes; asking a GPU takes time


class GameStates(Table):
    """A column for each attribute that the environment declares with `state`."""

    def __init__(self, env: Environment, lanes: int, device: torch.device | str) -> None:
        self._prototype = env
        self._fields = fields = declared_state(env)
        self._helpers = helpers_of(env)
        sizes = [
            -(-field.dtype.itemsize * math.prod(field.shape) // 8) for field in fields.values()
        ]
        _require_memory(type(env).__name__, lanes, WORD * sum(sizes), torch.device(device))
        # Each game's state is contiguous, so that it can be cleared, copied and stored whole.
        # Views of fewer than two rows would get other strides, which compiled code relies on.
        block = torch.zeros((max(lanes, 2), sum(sizes)), dtype=torch.int64, device=device)
        self._words = block[:lanes]
        self._first_words = tuple(
            (place, word)
            for field, start in zip(fields.values(), accumulate(sizes, initial=0), strict=False)
            for place, word in enumerate(field.first, start)
            if word
        )
        for place, word in self._first_words:  # a CUDA graph could not capture a copy from the host
            block[:, place].fill_(word)
        for (name, field), words in zip(fields.items(), block.split(sizes, 1), strict=True):
            flat = words.view(torch_dtype(field.dtype))[:, : math.prod(field.shape)]
            column = flat.unflatten(1, field.shape) if field.shape else flat[:, 0]
            setattr(self, name, column[:lanes])
        self._layout = (id(env), self._words.device)

    def __len__(self) -> int:
        return len(self._words)

    def _clear(self, lane: int) -> None:
        """In a kernel, makes one game's state as `reset` finds it."""
        words = self[lane]._words
        words[:] = 0
        for place, word in self._first_words:
            words[place] = word


def _require_memory(name: str, lanes: int, each: int, device: torch.device) -> None:
    needed = lanes * each
    if needed > _SURELY_FREE and device.type != "meta" and needed > (free := free_memory(device)):
        raise RaydqnError(
            f"{name} has {each:,} bytes of state, so {lanes:,} games need "
            f"{needed / 2**30:.1f} GiB, and the {device.type} has {free / 2**30:.1f} GiB free; "
            "declare less state, or lower rollout.envs"
        )


class Viewer:
    """Called with one row of the games' words, it gives a game like one from `raydqn.play`."""

    def __init__(self, games: GameStates) -> None:
        env = games._prototype
        assert isinstance(env, Environment)
        self.has_info = type(env).info is not Environment.info
        self._mould, fields = Mould(env), games._fields
        start = games._words.data_ptr()
        layout: Any = {
            "names": list(fields),
            "formats": [np.dtype((field.dtype, field.shape)) for field in fields.values()],
            "offsets": [getattr(games, name).data_ptr() - start for name in fields],
            "itemsize": games._words[0].nbytes,
        }
        self._record, self._names = np.dtype(layout), tuple(fields)

    def __call__(self, words: np.ndarray) -> Any:
        return self._mould(dict(zip(self._names, words.view(self._record).item(), strict=True)))
