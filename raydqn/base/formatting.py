"""Numbers, as people read them."""

import math


def amount(number: float) -> str:
    for size, suffix in ((1e9, " G"), (1e6, " M"), (1e3, " k")):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"


def with_interval(mean: float, reach: float, sign: str = "") -> str:
    """With as many decimals as two digits of the interval need."""
    if reach <= 1e-7 * abs(mean):  # rounding alone leaves so much where all games are alike
        return f"{mean:{sign}.6g} ± 0"
    decimals = min(max(1 - math.floor(math.log10(reach)), 0), 12)
    return f"{mean:{sign},.{decimals}f} ± {reach:,.{decimals}f}"
