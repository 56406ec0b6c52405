"""The batched solver, and the benchmark's arithmetic. Two components throughout compile once."""

import json

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

from raydqn import RaydqnError
from raydqn.bench import ode_measure, ode_problems
from raydqn.bench.ode import table
from raydqn.cli import main
from raydqn.ode import LearnedRK45, Rule, solve_batch

MU = [0.3, 1.0, 4.0, 12.0]


def van_der_pol(t, y, mu):
    return torch.stack([y[:, 1], mu * (1 - y[:, 0] ** 2) * y[:, 1] - y[:, 0]], 1)


def spring(t, y):
    return torch.stack([y[:, 1], -y[:, 0]], 1)


@pytest.mark.parametrize(
    ("controller", "method"), [(Rule(), "RK45"), ("builtin:ode", LearnedRK45)], ids=str
)
def test_each_system_is_solved_as_solve_ivp_solves_it(device, controller, method):
    options = {"t_eval": np.linspace(0, 8, 17), "rtol": 1e-5, "atol": [1e-7, 1e-6]}
    y0 = torch.tensor([[2.0, 0.5]] * len(MU), device=device)
    rows = []

    def counted(t, y, mu):
        rows.append(len(y))
        return van_der_pol(t, y, mu)

    batch = solve_batch(counted, (0, 8), y0, args=[MU], controller=controller, **options)
    assert batch.success.all()
    assert batch.nfev.sum() == sum(rows)  # a system that has finished costs nothing more
    for system, mu in enumerate(MU):
        fun = lambda t, y, mu=mu: ode_problems.van_der_pol(mu, t, y)  # noqa: E731
        alone = solve_ivp(fun, (0, 8), [2, 0.5], method=method, **options)
        assert batch.nfev[system] == alone.nfev
        np.testing.assert_allclose(batch.y_eval[system].cpu(), alone.y, atol=1e-9)


def test_each_system_has_its_own_interval_direction_and_limit(device):
    ends = torch.tensor([5.0, -7.0, 0.0, 5.0], dtype=torch.float64)
    batch = solve_batch(
        spring,
        (0, ends),
        [[0, 1]] * 4,
        rtol=1e-8,
        atol=1e-10,
        max_step=[np.inf, np.inf, 1, 0.01],
        device=device.type,
    )
    assert batch.t.tolist() == ends.tolist()
    np.testing.assert_allclose(batch.y[:, 0].cpu(), ends.sin(), atol=1e-7)
    assert batch.nfev[2] == 0
    assert batch.nfev[0] < 3000 <= batch.nfev[3]


def test_a_system_that_fails_says_why_and_spoils_no_other(device):
    def fun(t, y, kind):
        slope = torch.where(kind[:, None] == 1, y**2, -y)
        slope = torch.where((kind == 2)[:, None] & (t > 1)[:, None], torch.nan, slope)
        return torch.where(kind[:, None] == 3, 1e6 * slope, slope)

    y0 = torch.ones((4, 2), device=device)
    batch = solve_batch(fun, (0, 2), y0, args=[range(4)], t_eval=[0.5, 2], max_attempts=500)
    assert batch.success.tolist() == [True, False, False, False]
    for system, words in enumerate(["reached the end", "less than", "not finite", "max_attempts"]):
        assert words in batch.message(system)
    expected = [[np.exp(-0.5), np.exp(-2)], [2, np.nan], [np.exp(-0.5), np.nan], [np.nan] * 2]
    np.testing.assert_allclose(batch.y_eval[:, 0].cpu(), expected, rtol=2e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y0": [0, 1]}, "y0 must have shape"),
        ({"y0": [[0, np.nan]]}, "NaN"),
        ({"y0": [[0, 1j]]}, "real numbers"),
        ({"t_span": (0, np.inf)}, "t_span must be finite"),
        ({"rtol": 0}, "rtol must be"),
        ({"atol": [1, 2, 3]}, "does not broadcast"),
        ({"max_step": -1}, "max_step must be"),
        ({"t_eval": [0.5, 2]}, "within t_span"),
        ({"t_eval": [0.5, 0.2]}, "ordered"),
        ({"args": [[1, 2]]}, "a row for each"),
        ({"fun": lambda t, y: y[:, 0]}, "fun returned shape"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(RaydqnError, match=message):
        solve_batch(**{"fun": spring, "t_span": (0, 1), "y0": [[0, 1]], **change})


def test_equal_error_gives_no_credit_for_a_looser_tolerance():
    errors = 10 * ode_measure.RTOLS
    base = ode_measure.Tradeoff(errors, errors**-0.2)
    looser = ode_measure.Tradeoff(4 * errors, (4 * errors) ** -0.2)
    np.testing.assert_allclose(looser.against(base), 1)
    np.testing.assert_allclose(ode_measure.Tradeoff(errors / 32, errors**-0.2).against(base), 0.5)


def test_the_batch_benchmark_counts_what_rk45_counts(capsys):
    assert main(["bench", "ode", "--batch", "1", "--device", "cpu"]) == 0
    fun = lambda t, y: ode_problems.van_der_pol(0.5, t, y)  # noqa: E731
    alone = solve_ivp(fun, (0, 20), [2, 0], rtol=1e-6, atol=1e-9)
    assert json.loads(capsys.readouterr().out)["classical"]["evaluations"] == alone.nfev


def test_the_benchmark_prints_a_table_and_plots(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(ode_problems, "HELD_OUT", ode_problems.VALIDATION[8:9])
    monkeypatch.chdir(tmp_path)
    assert main(["bench", "ode", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert max(result["problems"]["Lengyel-Epstein"]["learned"]) < 0.95
    assert (tmp_path / result["plot"]).read_bytes().startswith(b"\x89PNG")
    assert f"{result['geometric_mean']['learned'][0]:.2f}" in table(result)
    assert main(["bench", "ode", "--plot", result["plot"]]) == 1
    assert "exists" in capsys.readouterr().err
