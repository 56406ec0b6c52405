"""The game's own random numbers, which a 32-bit seed fixes. They match those of drop7-bench."""

from raydqn.kernels.intrinsics import wrapping_mul

WORD = 2**32 - 1
GOLDEN = 0x9E3779B9
MURMUR = 0x85EBCA6B
REVEALS = 0x5245564C
_DISCS = 0x4E455854


def times(a: int, b: int) -> int:
    return wrapping_mul(a, b) & WORD


def mix(word: int) -> int:
    word = times(word ^ word >> 16, 0x7FEB352D)
    word = times(word ^ word >> 15, 0x846CA68B)
    return word ^ word >> 16


def dealt_disc(seed: int, moves: int) -> int:
    """The disc that follows `moves` moves."""
    return _face(mix((seed & WORD) ^ times(moves + 1, GOLDEN) ^ _DISCS))


def reveal_key(seed: int, moves: int) -> int:
    """The key of the numbers that covers show in the move that follows `moves` moves."""
    return mix((seed & WORD) ^ times(moves + 1, MURMUR) ^ REVEALS)


def revealed_disc(key: int, opened: int) -> int:
    """The number under a cover, after `opened` others in this move. It is Mulberry32."""
    word = (key + (opened + 1) * 0x6D2B79F5) & WORD
    word = times(word ^ word >> 15, word | 1)
    word ^= (word + times(word ^ word >> 7, word | 61)) & WORD
    return _face(word ^ word >> 14)


def _face(word: int) -> int:
    return 1 + (7 * word >> 32)
