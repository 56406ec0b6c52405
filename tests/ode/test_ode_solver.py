"""LearnedRK45 inside solve_ivp."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import RK45, solve_ivp

import raydqn
from raydqn.bench.ode_problems import HELD_OUT, VALIDATION
from raydqn.checkpoints import POLICY_PREFIX, Checkpoint, find_policy
from raydqn.ode import LearnedRK45, Rule
from raydqn.ode.network import chooser

TIGHT = {"rtol": 1e-8, "atol": 1e-10}


def spring(t, y):
    return np.array([y[1], -y[0]])


def learned(fun, span, y0, **options):
    return solve_ivp(fun, span, y0, method=LearnedRK45, **options)


def stubborn_policy(folder, action):
    stored = Checkpoint.read(find_policy("builtin:ode"))
    tensors = {name: np.zeros_like(tensor) for name, tensor in stored.tensors.items()}
    tensors[f"{POLICY_PREFIX}layers.2.bias"][action] = 1
    replace(stored, tensors=tensors).save(folder / "stubborn.safetensors")
    return folder / "stubborn.safetensors"


@pytest.mark.parametrize("problem", HELD_OUT[:4], ids=lambda problem: problem.name)
def test_under_its_own_rule_it_takes_the_steps_of_rk45(problem):
    given = (problem.fun, (0, problem.end), problem.y0)
    theirs, ours = solve_ivp(*given, rtol=1e-5), learned(*given, rtol=1e-5, controller=Rule())
    assert ours.nfev == theirs.nfev > 2 + 6 * (len(theirs.t) - 1)  # some steps were rejected
    np.testing.assert_allclose(ours.t, theirs.t, rtol=1e-7)
    np.testing.assert_allclose(ours.y, theirs.y, atol=1e-5)


@pytest.mark.parametrize("end", [20, -20])
def test_t_eval_dense_output_and_events_in_both_directions(end):
    times = np.linspace(0, end, 41)
    result = learned(
        spring, (0, end), [0, 1], t_eval=times, dense_output=True, events=lambda t, y: y[1], **TIGHT
    )
    np.testing.assert_allclose(result.y[0], np.sin(times), atol=1e-7)
    np.testing.assert_allclose(result.sol(times / 3)[1], np.cos(times / 3), atol=1e-7)
    np.testing.assert_allclose(abs(result.t_events[0]), np.pi * (np.arange(6) + 0.5), atol=1e-7)


def test_a_terminal_event_ends_an_endless_interval():
    def ground(t, y, gravity):
        return y[0]

    ground.terminal = True
    fall = learned(lambda t, y, g: [y[1], -g], (0, np.inf), [5, 0], events=ground, args=(10,))
    assert fall.status == 1
    assert fall.t[-1] == pytest.approx(1)


def test_max_step_first_step_vector_atol_and_vectorized():
    result = learned(
        spring, (0, 3), [0, 1], max_step=0.05, first_step=0.01, atol=[1e-6, 1e-9], vectorized=True
    )
    assert result.t[1] == 0.01
    assert np.diff(result.t).max() <= 0.05 + 1e-15
    assert len(result.t) <= 64
    assert result.y[0, -1] == pytest.approx(np.sin(3), abs=1e-8)


def test_complex_empty_constant_and_instant_problems():
    turned = learned(lambda t, y: 1j * y, (0, 10), [1 + 0j], **TIGHT)
    assert turned.y[0, -1] == pytest.approx(np.exp(10j), abs=1e-7)
    assert learned(lambda t, y: y, (0, 1), []).success
    assert learned(spring, (2, 2), [0, 1]).y[:, -1].tolist() == [0, 1]
    still = (lambda t, y: 0 * y, (0, 1e6), [0.0])
    assert learned(*still).nfev == solve_ivp(*still).nfev


def test_the_steps_do_not_depend_on_units():
    problem, seconds, units = VALIDATION[1], 2.0**20, np.array([2.0**-30, 1, 2.0**12])
    plain = learned(problem.fun, (0, 8), problem.y0, first_step=0.01, rtol=1e-6, atol=1e-8)
    scaled = learned(
        lambda t, y: problem.fun(t, y / units) * units / seconds,
        (0, 8 * seconds),
        problem.y0 * units,
        first_step=0.01 * seconds,
        rtol=1e-6,
        atol=1e-8 * units,
    )
    np.testing.assert_allclose(scaled.t / seconds, plain.t, rtol=1e-12)


@pytest.mark.parametrize(
    ("fun", "message"),
    [
        (lambda t, y: y**2, "step size is less than"),
        (lambda t, y: -y if t < 1 else y * np.nan, "not finite"),
        (lambda t, y: -y if t < 1 else y * np.inf, "not finite"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_blow_up_or_a_nan_fails_with_a_message(fun, message):
    result = learned(fun, (0, 2), [1.0])
    assert (result.success, result.status) == (False, -1)
    assert message in result.message
    assert result.t[-1] == pytest.approx(1, abs=1e-3)
    assert np.isfinite(result.y).all()


def test_a_nan_at_the_start_fails_too():
    assert "not finite" in learned(lambda t, y: y * np.nan, (0, 1), [1.0]).message


@pytest.mark.parametrize("action", [0, 9, 31])
def test_even_the_worst_policy_finishes_within_the_tolerance(tmp_path, action):
    policy = stubborn_policy(tmp_path, action)
    result = learned(spring, (0, 10), [0, 1], rtol=1e-6, controller=policy)
    assert result.y[0, -1] == pytest.approx(np.sin(10), abs=2e-5)
    assert result.nfev < 7 * solve_ivp(spring, (0, 10), [0, 1], rtol=1e-6).nfev


@pytest.mark.parametrize("stiffness", [100, 3000])
def test_a_stiff_problem_costs_about_what_it_costs_rk45(stiffness):
    given = (lambda t, y: -stiffness * (y - np.cos(t)) - np.sin(t), (0, 2), [1.0])
    result = learned(*given)
    np.testing.assert_allclose(result.y[0], np.cos(result.t), atol=2e-3)
    assert result.nfev < 1.15 * solve_ivp(*given).nfev


def test_bad_arguments_are_refused_as_by_rk45():
    for method in (RK45, LearnedRK45):
        with pytest.raises(ValueError, match="max_step"):
            solve_ivp(spring, (0, 1), [0, 1], method=method, max_step=0)
        with pytest.warns(UserWarning, match="jac"):
            solve_ivp(spring, (0, 1), [0, 1], method=method, jac=None)


def test_another_environments_policy_is_refused(tmp_path):
    stored = Checkpoint.read(find_policy("builtin:ode"))
    replace(stored, spaces={**stored.spaces, "actions": 3}).save(tmp_path / "other.safetensors")
    with pytest.raises(raydqn.RaydqnError, match="not a policy for the ode environment"):
        learned(spring, (0, 1), [0, 1], controller=tmp_path / "other.safetensors")
    with pytest.raises(raydqn.RaydqnError, match="there is no checkpoint"):
        learned(spring, (0, 1), [0, 1], controller=tmp_path / "missing")


def test_the_numpy_network_acts_as_the_torch_one():
    features = np.random.default_rng(0).normal(0, 0.5, (200, 64)).astype("f4")
    actions = raydqn.load("builtin:ode").act(features)
    assert [chooser("builtin:ode")(row.tolist()) for row in features] == actions.tolist()
    assert len(set(actions)) > 3


def test_solving_imports_neither_torch_nor_llvm():
    script = (
        "import sys, raydqn, scipy.integrate as s;"
        "assert s.solve_ivp(lambda t, y: -y, (0, 1), [1], method=raydqn.ode.LearnedRK45).success;"
        "assert not {'torch', 'llvmlite', 'ray'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
