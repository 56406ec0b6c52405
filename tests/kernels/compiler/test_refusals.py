"""What cannot compile is refused with its line, and what goes wrong later is a fault with one."""

import importlib.util
import linecache
import re

import pytest
import torch
from snippets import Compiled, load

from raydqn.base.errors import CompileError, KernelFault
from raydqn.kernels.compiler import kernel
from raydqn.kernels.compiler.launch import recorded_cuda_sources
from raydqn.kernels.compiler.lowering import flow

REFUSED = {
    "x = np.random.rand()": r"use self\.random\(\)",
    "print(k)": r"debug with raydqn\.play",
    "logging.info(k)": r"info\(\) does not compile; remove it",
    "self.a = x = a + 1; x[0] = 5": "state took a copy of this",
    "x = [k, 1]; self.stack = x; self.shuffle(x)": "state took a copy of this",
    "x = self.normal(0, 1, size=3)": "gives one draw",
    "x = self.poisson(a)": "expected a number, not an array",
    "x = self.zipf(2)": r"no attribute 'zipf'; for chance, use self\.random",
    "PRICES['tea'] = k": "as an array or a dataclass",
    "x = np.fft.fft(a)": r"fft\(\) of numpy.fft does not compile",
    "x = np.sum(a, where=f)": r"sum\(\) does not take where=",
    "x = len(str(a[0]))": "text cannot be built",
    "self.fresh = 1": r"no attribute 'fresh'; declare it with state\(\)",
    "self.rate += 1": "rate cannot change",
    "M[k] = 0": "cannot change",
    "NEXT[k].append(1)": "cannot change",
    "self.total = k / 2": r"convert it with int\(\)",
    "n += 0.5": "cannot put a float into an array of int64",
    "x = a + n": r"shape \(5,\) does not broadcast",
    "self.a = np.zeros(3)": r"declared with shape \(4,\)",
    "x = n[k / 2]": "must be an integer",
    "x = a[k > 1]": "takes a bool as a mask",
    "x = 1 if a else 0": r"use \.any\(\) or \.all\(\)",
    "x = range(k) == range(2)": "cannot be compared",
    "x = list({k, 5})": r"order of a set .* sorted\(\)",
    "x = k & 0xFFFFFFFFFFFFFFFF": "does not fit a signed 64-bit",
    "Item(k).density = 1": "has no setter",
    "self.jobs[0].cell = 0.5": "declared as a tuple of 2, and cannot hold a float",
    "Job(k).note = 1": "state keeps the fields of a Job, so note cannot change",
    "self.jobs.append(Item(k))": "declared as a Job, and cannot hold an Item",
    "x = any(Endless())": "write `__iter__` with `yield`",
    "x = self.normal(a, 0.1)": "expected a number, not an array",
    "x = self.uniform(0, a)": "expected a number, not an array",
    "x = np.zeros((1000, 1000))": r"keep large arrays in state\(\)",
    "x = sum(y := (v for v in a)) + sum(y)": "used only once",
    "x = (k > 1 or f[0]) is True": "use ==",
    "self.queue.append((0.5, 1))": "declared as an integer",
    "x = list(zip(filter(None, a), filter(None, n)))": "make a list of a later one",
    "np.full(2, '.')[k] = 'ab'": "only single ASCII characters",
    "x = 1j * a[0]": "complex numbers do not compile",
    "x = next([k, 1])": r"needs iter\(\)",
    "cached_pair(k).append(1)": "cached function share what it gives",
    "x = copy.deepcopy((NEXT[0], NEXT[0]))": "meets one part twice",
    "def again(m): return m and again(m - 1)\nagain(k)": "recursion",
}


def test_one_run_reports_each_refusal_with_its_line_and_advice(tmp_path):
    cases = REFUSED
    follows = (
        "x = np.random.normal()\nif x > 0:\n    show(x + 1)\n    print(x.real, k)\n    print(1)"
    )
    with pytest.raises(CompileError) as caught:
        Compiled(load(tmp_path, [*cases, follows]), "meta")(0, 0)
    *lines, cause, independent = str(caught.value).splitlines()
    for line, (body, advice) in zip(lines, cases.items(), strict=True):
        file, number, text, shown = re.fullmatch(r"(.*?):(\d+): (.*?) \[(.*)\]", line).groups()
        assert linecache.getline(file, int(number)).strip() == shown == body.splitlines()[0]
        assert re.search(advice, text), line
    assert cause.endswith("[x = np.random.normal()]")
    assert independent.endswith("[print(1)]")


def test_print_gets_its_advice_after_a_library_has_wrapped_it(tmp_path, monkeypatch):
    original = print
    monkeypatch.setattr("builtins.print", lambda *items, **named: original(*items, **named))
    with pytest.raises(CompileError, match=r"debug with raydqn\.play\(env\) \[print\(k\)\]"):
        Compiled(load(tmp_path, ["print(k)"]), "meta")(0, 0)


def test_a_loop_that_never_ends_and_a_list_beyond_its_bound_are_faults(
    tmp_path, device, monkeypatch
):
    monkeypatch.setattr(flow, "PATIENCE_SECONDS", 0.05)
    cases = {
        "while k:\n    self.random()": r"has not ended after 0.05 s.*seed 3",
        "v = []\nwhile len(v) < 100 * k:\n    v.append(k)": "more than 256 items; set `max_items`",
        "self.stack.extend(range(2 * k))": r"more than the 4 items that state\(\) gave",
        "self.jobs += [Job(1.0)] * (2 * k)": r"jobs has more than the 4 items that state\(\) gave",
        "self.tanks[1].valves[:] = n[:2] * 20 * k": "does not fit int8",
        "copy.deepcopy([[k]] * k)": "meets one part twice",
    }
    env = load(tmp_path, list(cases))
    run = Compiled(env, device)
    for which, message in enumerate(cases.values()):
        assert not isinstance(run(which, 0), KernelFault)
        assert re.search(message, str(run(which, 3)))
    env.max_items = 300
    assert not isinstance(Compiled(env, device)(1, 3), KernelFault)


def imported(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_a_file_that_was_edited_after_its_import_does_not_compile_as_another_function(tmp_path):
    path, out = tmp_path / "edited.py", torch.zeros(1)
    path.write_text("def put(row, out):\n    out[row] = 1\n")
    first = imported(path)
    path.write_text("def put(row, out):\n    out[row] = 22\n")
    with pytest.raises(CompileError, match=r"edited after put\(\) was imported"):
        kernel(first.put)(1, out)
    second = imported(path)
    path.write_text("\n\ndef put(row, out):\n    out[row] = 333\n")
    kernel(second.put)(1, out)  # from the text that was read before
    assert out == 22


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig"])
def test_a_source_file_may_have_any_encoding_that_python_takes(tmp_path, encoding):
    path, out = tmp_path / "priced.py", torch.zeros(1)
    path.write_bytes("def put(row, out):  # in €\r\n\tout[row] = 7\r\n".encode(encoding))
    kernel(imported(path).put)(1, out)
    assert out == 7


@pytest.mark.parametrize(
    "body",
    [
        lambda n: "self.shown[:{}] = {}".format(n, ", ".join(f"k * {i}.5" for i in range(n))),
        lambda n: (
            "\n".join(f"{'el' * bool(i)}if n[0] == {i}:\n    x = {i}" for i in range(n))
            + "\nshow(x)"
        ),
    ],
)
def test_code_grows_in_proportion_to_its_source(tmp_path, body):
    sizes = []
    for count in (100, 200, 400):
        with recorded_cuda_sources() as sources:
            Compiled(load(tmp_path, [body(count)]), "meta")._run(0, 0, 0)
        sizes.append(sources.pop().count("\n"))
    assert sizes[2] - sizes[1] == 2 * (sizes[1] - sizes[0])
