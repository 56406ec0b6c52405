import inspect
from pathlib import Path

import numpy as np
import pytest

from raydqn import RaydqnError
from raydqn.kernels.option_types import as_wanted

NONE = inspect.Parameter.empty


def option(annotation, default, value):
    kind = inspect.Parameter.KEYWORD_ONLY
    return as_wanted(inspect.Parameter("x", kind, default=default, annotation=annotation), value)


@pytest.mark.parametrize(
    ("annotation", "default", "typed", "wanted"),
    [
        (NONE, Path("a.csv"), "b.csv", Path("b.csv")),
        (Path | None, None, "b.csv", Path("b.csv")),
        (np.ndarray | None, None, [1, 2], np.array([1, 2])),
        (float | np.ndarray, 1.0, [1, 2], np.array([1, 2])),
        (float | np.ndarray, 1.0, "2", 2.0),
        (list[int], NONE, "3", [3]),
        (tuple[int, float], (1, 0.5), "2,0.25", (2, 0.25)),
        (NONE, (1, 0.5), "2,0.25", (2, 0.25)),
        (NONE, (0.5, 0.5), [2, 3, 4], (2.0, 3.0, 4.0)),
        (NONE, ((0, 1), (1, 0)), "[[1, 2], [3, 4]]", ([1, 2], [3, 4])),
        (NONE, {"a": 1}, '{"a": 2}', {"a": 2}),
        (NONE, "a", "007", "007"),
        (NONE, None, "7", 7),
    ],
)
def test_an_option_gets_the_type_that_is_asked_for(annotation, default, typed, wanted):
    assert repr(option(annotation, default, typed)) == repr(wanted)


@pytest.mark.parametrize(
    ("annotation", "typed"), [(np.ndarray, [[1], [2, 3]]), (tuple[int, int], "1"), (int, "0.5")]
)
def test_one_that_cannot_is_refused_by_name(annotation, typed):
    with pytest.raises(RaydqnError, match=r"options\.x must"):
        option(annotation, NONE, typed)
