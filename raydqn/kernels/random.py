"""Counter-based random numbers: a draw depends only on its key and its counter.

Both devices, and any split of a batch, therefore see the same numbers.
"""

import math

from raydqn.kernels.intrinsics import float32, wrapping_mul

# SplitMix64's constants, as signed integers.
_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_FIRST = 0xBF58476D1CE4E5B9 - 2**64
_SECOND = 0x94D049BB133111EB - 2**64


def mix(x: int) -> int:
    """Scramble 64 bits. The masks turn Python's signed shifts into logical ones."""
    x = wrapping_mul(x ^ ((x >> 30) & (2**34 - 1)), _FIRST)
    x = wrapping_mul(x ^ ((x >> 27) & (2**37 - 1)), _SECOND)
    return x ^ ((x >> 31) & (2**33 - 1))


def derive(key: int, counter: int) -> int:
    """53 random bits, which also serve as the key of another stream."""
    return (mix(mix(key) ^ wrapping_mul(counter + 1, _GOLDEN)) >> 11) & (2**53 - 1)


def uniform(key: int, counter: int) -> float:
    """A float in [0, 1)."""
    return derive(key, counter) * 2.0**-53


@float32
def uniform32(key: int, counter: int) -> float:
    """The same to 24 bits, with none of the doubles that consumer cards are slow at."""
    return (derive(key, counter) >> 29) * 2.0**-24


@float32
def normal32(key: int, counter: int) -> float:
    """A standard normal draw, which uses up two counters."""
    radius = math.sqrt(-2 * math.log(1 - uniform32(key, counter)))
    return radius * math.cos(math.tau * uniform32(key, counter + 1))


def shuffled(key: int, place: int, count: int) -> int:
    """Element `place` of a random permutation of `range(count)`, with no table and no sort."""
    bits = (count - 1).bit_length()
    low, half = (1 << bits) - 1, (bits + 1) // 2
    while True:  # each stage permutes a power of two; walk on until back in range
        for stage in range(3):
            place = wrapping_mul(place + (key >> (11 * stage)), _GOLDEN) & low
            place ^= place >> half
        if place < count:
            return place
