from raydqn.base.formatting import with_interval


def test_an_interval_has_two_digits_unless_it_is_only_rounding():
    assert with_interval(4.99024, 0.00961) == "4.9902 ± 0.0096"
    assert with_interval(-3.2, 4.1e-9) == "-3.2 ± 0"
    assert with_interval(0.0, 0.0) == "0 ± 0"
