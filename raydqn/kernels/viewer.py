"""Turns a compiled game's state back into a plain Python object."""

from typing import Any

import numpy as np

from raydqn.kernels.batch import Games
from raydqn.kernels.environment import Environment, declared_state


class Viewer:
    """Called with one row of the games' words, it gives a game like one from `raydqn.play`."""

    def __init__(self, games: Games) -> None:
        env = games._prototype
        assert isinstance(env, Environment)
        self._kind = type(env)
        self.has_info = type(env).info is not Environment.info
        fields = declared_state(env)
        self._constants = {**vars(env), "_declared": fields}
        self._arrays = [(name, field) for name, field in fields.items() if field.shape]
        start = games._words.data_ptr()
        layout: Any = {
            "names": list(fields),
            "formats": [np.dtype((field.dtype, field.shape)) for field in fields.values()],
            "offsets": [getattr(games, name).data_ptr() - start for name in fields],
            "itemsize": games._words[0].nbytes,
        }
        self._record, self._names = np.dtype(layout), tuple(fields)

    def __call__(self, words: np.ndarray) -> Any:
        game = object.__new__(self._kind)
        attributes = vars(game)
        attributes.update(self._constants)
        attributes.update(zip(self._names, words.view(self._record).item(), strict=True))
        for name, field in self._arrays:
            attributes[name] = field.widened(attributes[name])
        return game
