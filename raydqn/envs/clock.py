"""Finds out whether an observation shows how far its episode has got."""

import numpy as np

_MOST_ELEMENTS = 4096  # of an observation; a larger one is an image
_LEAST_MOVE = 1e-3  # in the last quarter of the steps, as a share of the whole way


class ClockFinder:
    """A *clock* is an element that depends on the episode's steps alone, and never turns back.

    The hour of the day is none, since play can go on from it as from any other state.
    """

    def __init__(self, first: np.ndarray, steps: int) -> None:
        """`first` has the observation with which each lane starts."""
        self._columns = np.arange(first.shape[1] if first.shape[1] <= _MOST_ELEMENTS else 0)
        self._readings = np.zeros((steps + 1, len(self._columns)))  # by age
        self._visits = np.zeros(steps + 1, int)
        self.see(np.zeros(len(first), int), first)

    def see(self, ages: np.ndarray, observations: np.ndarray) -> None:
        """`ages` are the steps that have led to each, in its episode."""
        seen, is_new = observations[:, self._columns], self._visits[ages] == 0
        self._readings[ages[is_new]] = seen[is_new]
        np.add.at(self._visits, ages, 1)
        if not (agree := (self._readings[ages] == seen).all(0)).all():
            self._columns, self._readings = self._columns[agree], self._readings[:, agree]

    def has_found(self) -> bool:
        readings = self._readings[self._visits > 1]
        if len(readings) < 2:
            return False
        moves = np.diff(readings, axis=0)
        one_way = (moves >= 0).all(0) | (moves <= 0).all(0)
        late, whole = np.abs(moves[3 * len(moves) // 4 :].sum(0)), np.abs(moves.sum(0))
        return bool((one_way & (late > _LEAST_MOVE * whole)).any())
