"""Arrays of single characters, such as a map on which "A" marks the agent."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from raydqn.kernels.compiler.library.primitives import need

ALPHABET = tuple(np.array(["", *map(chr, range(1, 128))]))


class Letters:
    def __init__(self, codes: Any) -> None:
        self.codes = codes

    @property
    def shape(self) -> Any:
        return self.codes.shape

    def __len__(self) -> int:
        return len(self.codes)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        found = self.codes[index]
        return Letters(found) if isinstance(found, np.ndarray) else ALPHABET[found]

    def __setitem__(self, index: Any, letter: Any) -> None:
        self.codes[index] = _code(letter)

    def __eq__(self, letter: Any) -> Any:
        return self.codes == _code(letter)

    def __ne__(self, letter: Any) -> Any:
        return self.codes != _code(letter)

    def __contains__(self, letter: Any) -> bool:
        return bool(np.any(self == letter))

    def __bool__(self) -> bool:
        need(False, "ValueError: an array has no truth value")
        return False

    def copy(self) -> Any:
        return Letters(self.codes.copy())

    def fill(self, letter: Any) -> None:
        self[...] = letter


def _code(letter: Any) -> Any:
    if isinstance(letter, Letters):
        return letter.codes
    need(letter in ALPHABET, "an array of letters takes only single ASCII characters")
    return ALPHABET.index(letter)


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    need(dtype is None or np.dtype(dtype).kind in "UO", "an array of letters needs the dtype str")
    return Letters(np.full(shape, _code(fill_value), np.uint8))
