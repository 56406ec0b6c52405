"""Compiled code must mean what Python means, and what cannot compile must say where and why."""

import inspect
import math
import multiprocessing
import random

import numpy as np
import pytest
import torch

from raydqn.base.errors import CompileError, KernelFault
from raydqn.kernels.compiler import cores, cpu, kernel
from raydqn.kernels.device import finish
from raydqn.kernels.intrinsics import atomic_add
from raydqn.kernels.random import derive, shuffled, uniform

MOVES = ((1, 0), (0, 1), (-1, 0), (0, -1))
PRICES = np.array([1.5, 2.5, 4.0])


def integers(a, b):
    quotient, rest = divmod(a, b)
    bits = (a & b) + (a | b) - (a ^ ~b) + (a << 3) + (a >> 2) + abs(a).bit_count() + b.bit_length()
    return quotient + 7 * rest + bits + a**2 + 2 ** (b % 5) + min(a, b, 3) + (a > b) - (not a)


def floats(a, b):
    x = a / b
    rounded = round(x) + math.floor(x) + math.ceil(x) + int(x) + round(a + 0.5)
    curves = math.exp(-abs(x)) + math.atan2(a, b) + np.sqrt(x * x) + np.clip(x, -1, 2) ** 3
    return rounded + curves + x % 1.5 + x // 0.75 + max(x, 1) + math.isinf(math.inf * b)


def control(a, b):
    total = 0
    for dx, dy in MOVES:
        if -5 < a + dx <= b + dy or a in (1, 2, 3):
            continue
        total += 0.25
    for index in range(6, a % 4, -2):
        total += PRICES[index % 3] + PRICES[-1] + MOVES[b % 4 - 4][1]
    while True:
        a, b = b // 2, a
        if abs(a) + abs(b) < 5:
            break
    for place, value in enumerate((a, b, 2.5)):
        total += place * value
    return total + (a or b) + (a and 4) + sum(PRICES) + max((a, b)) + scaled(a, by=b) + scaled(b)


def scaled(value, by=3):
    if value > 0:
        return value * by
    return 0.5


def draws(a, b):
    return uniform(derive(a, b), 3) + shuffled(a, abs(b), 77)


@kernel
def all_four(row, pairs, out):
    a, b = pairs[row].tolist()
    out[row][:] = integers(a, b), floats(a, b), control(a, b), draws(a, b)


def test_compiled_code_means_what_python_means(device):
    pairs = [(a, b) for a in range(-21, 22) for b in range(-21, 22, 2)]
    out = torch.zeros((len(pairs), 4), dtype=torch.float64, device=device)
    all_four(len(pairs), torch.tensor(pairs, dtype=torch.int8, device=device), out)
    wanted = [[f(a, b) for f in (integers, floats, control, draws)] for a, b in pairs]
    np.testing.assert_allclose(out.cpu(), wanted, rtol=1e-12, atol=1e-12)


@kernel
def at_the_edges(row, pairs, out):
    a, b = pairs[row]
    out[row][:] = a // b, a % b, a >> abs(b), a << abs(b), 3 ** abs(b)


def test_no_operand_stops_the_processor_or_gives_an_arbitrary_result(device):
    pairs = np.array([[7, 0], [-(2**63), -1], [-7, 64], [7, -70], [-7, 5]])
    out = torch.zeros((len(pairs), 5), dtype=torch.int64, device=device)
    at_the_edges(len(pairs), torch.tensor(pairs, device=device), out)
    wanted = np.zeros(out.shape, int)
    with np.errstate(all="ignore"):
        for row in range(len(pairs)):
            at_the_edges.function(row, pairs, wanted)
    assert out.tolist() == wanted.tolist()


@kernel
def doubled(row, given, out):
    out[row] = given[row] * 2


@pytest.mark.parametrize("name", ["int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_narrow_integers_load_with_their_sign_and_must_fit_when_stored(device, name):
    given = torch.from_numpy(np.array([np.iinfo(name).min, np.iinfo(name).max, 3], name)).to(device)
    out = torch.zeros(3, dtype=torch.float64, device=device)
    doubled(3, given, out)
    assert out.tolist() == [2 * np.iinfo(name).min, 2 * np.iinfo(name).max, 6]
    with pytest.raises(KernelFault, match=f"does not fit {name}"):
        doubled(3, given, given)
        finish(device)


@pytest.mark.parametrize("count", [1, 2, 13, 100_003])
def test_threads_that_share_a_launch_run_each_index_once(monkeypatch, count):
    monkeypatch.setattr(cores, "_LEAST_SECONDS", 1e-15)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    out, tally = torch.ones(count + 1), Tally("cpu")
    for _ in range(5):
        doubled(count, out, out)
        tally.crowd(count)
    assert out.tolist() == [32] * count + [1]
    assert tally.counts[2] == 5 * count


def test_a_forked_child_does_not_wait_for_its_parents_threads(monkeypatch):
    monkeypatch.setattr(cores, "_LEAST_SECONDS", 1e-15)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    out = torch.ones(100).share_memory_()
    for _ in range(2):
        doubled(100, out, out)
    child = multiprocessing.get_context("fork").Process(target=doubled, args=(100, out, out))
    child.start()
    child.join(60)
    child.kill()
    assert out.tolist() == [8] * 100


def test_machine_code_is_read_from_disk_unless_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(cpu, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(cpu, "_linked", cpu._linked.__wrapped__)
    out = torch.ones(1)
    kernel(doubled.function)(1, out, out)
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:100])
    kernel(doubled.function)(1, out, out)
    monkeypatch.setattr(cpu, "_machine_code", None)
    kernel(doubled.function)(1, out, out)
    assert out == 8


class Tally:
    def __init__(self, device):
        self.counts = torch.zeros(3, dtype=torch.int64, device=device)
        self.step = 1.0

    def bump(self):
        self.counts[0] += int(self.step)
        return self.counts[0]

    @kernel
    def ordered(self, _):
        self.counts[1] = self.counts[0] + 10 * self.bump() + 100 * self.bump()

    @kernel
    def crowd(self, _):
        atomic_add(self.counts, 2, 1)


def test_calls_run_left_to_right_and_floats_are_read_at_each_launch(device):
    tally = Tally(device)
    tally.ordered(1)
    assert tally.counts[1] == 0 + 10 + 200
    tally.step = 2.0
    tally.ordered(1)
    assert tally.counts[1] == 2 + 40 + 600


def test_atomic_add_loses_nothing(device):
    tally = Tally(device)
    tally.crowd(100_000)
    assert tally.counts[2] == 100_000


@kernel
def faulty(row, table, index):
    if index == 100:
        raise ValueError("a hundred")
    table[row, index] = 1


@pytest.mark.parametrize(("index", "text"), [(3, "out of bounds"), (100, "ValueError: a hundred")])
def test_a_fault_names_its_line_and_spares_other_rows(device, index, text):
    table = torch.zeros((2, 3), device=device)
    with pytest.raises(KernelFault, match=rf"test_compiler.py:\d+: .*{text}"):
        faulty(1, table, index)
        finish(device)
    assert not table[1].any()


def draws_from_python(row, out):
    out[row] = random.randint(0, row)


def loses_a_fraction(row, out):
    out[row] = row / 2


def recurses(row, out):
    recurses(row, out)


def changes_a_constant(row, out):
    PRICES[row] = 1


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (draws_from_python, r"use self.random\(\)"),
        (loses_a_fraction, r"convert it with int\(\)"),
        (recurses, "recursion"),
        (changes_a_constant, "cannot change"),
    ],
)
def test_unsupported_python_is_refused_with_its_line_and_advice(function, advice):
    line = inspect.getsourcelines(function)[1] + 1
    with pytest.raises(CompileError, match=rf"test_compiler.py:{line}: .*{advice}"):
        kernel(function)(1, torch.zeros(1, dtype=torch.int64))


@pytest.mark.parametrize("count", [1, 2, 7, 64, 1000])
def test_shuffled_is_a_permutation(count):
    assert sorted(shuffled(5, place, count) for place in range(count)) == list(range(count))


def test_uniform_fills_its_range_evenly_along_keys_and_counters():
    for values in ([uniform(k, 0) for k in range(20_000)], [uniform(0, k) for k in range(20_000)]):
        counts = np.histogram(values, bins=20, range=(0, 1))[0]
        assert ((counts - 1000) ** 2 / 1000).sum() < 44  # chi-square at 0.999
