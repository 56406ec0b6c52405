"""The wide benchmark."""

from raydqn.bench.cases import measured


def test_each_row_has_its_own_peak_memory():
    large, small = (
        [peak for _, figure, peak in measured("cpu", 0.01, only) if figure > 0]
        for only in ("VectorEnv", "gymnasium Env")
    )
    assert len(large) == 2
    # 300,000 games hold over 30 MB, which the later row must not be charged for.
    assert 0 < small[0] < large[1] - 30e6
