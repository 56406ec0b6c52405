"""What goes wrong only on a GPU, as far as it can be seen without one."""

import struct
import threading
from types import SimpleNamespace

import fuzzer
import numpy as np
import pytest
import torch
from snippets import differences, read

from raydqn.base.errors import CompileError, KernelFault
from raydqn.kernels.compiler import cuda, kernel, launch


def test_a_store_through_a_pointer_to_state_or_to_a_local_array_is_kept(tmp_path):
    name = "state that is rebound to itself"  # it stores 9.0 through such a pointer
    with launch.recorded_cuda_sources() as sources:
        assert differences(tmp_path, {name: read("numpy")[name]}, "cpu") == {}
    ptx = cuda.compile_for("compute_90", max(sources, key=len)).decode()
    [bits] = struct.unpack("q", struct.pack("d", 9.0))
    assert str(bits) in ptx or f"0d{bits:016X}" in ptx


def test_the_faults_of_several_kernels_are_raised_once_and_not_in_a_later_run(monkeypatch):
    def launcher(*messages):
        waiting = list(messages)

        def check():
            if waiting:
                raise KernelFault(waiting.pop())

        return SimpleNamespace(check=check)

    monkeypatch.setattr(launch, "_on_gpu", [launcher(), launcher("loss"), launcher("optimizer")])
    with pytest.raises(KernelFault, match="loss"):
        launch.check_faults()
    launch.check_faults()


def test_a_build_that_never_ends_is_tried_with_less_optimization_and_then_refused(
    monkeypatch, caplog
):
    monkeypatch.setattr(cuda, "PATIENCE_SECONDS", 0.2)
    over = threading.Event()
    try:
        assert cuda.in_time(lambda given: "--ptxas-options=-O1" in given or over.wait()) is True
        assert "built again with less optimization" in caplog.text
        with pytest.raises(CompileError, match="use --device cpu"):
            cuda.in_time(lambda _: over.wait())
    finally:
        over.set()


def _sum_of_many(row, out):
    counts = np.zeros(20_000)
    counts[row % 7 :: 3] = row
    out[row] = counts[row % 7 :].sum()


def test_large_local_arrays_take_memory_only_for_the_threads_of_a_launch(device):
    count = 8000 if device.type == "cuda" else 9  # more than a GPU's buffer serves at once
    out, rows = torch.zeros(count, dtype=torch.float64, device=device), np.arange(count)
    with launch.recorded_cuda_sources() as sources:
        kernel(_sum_of_many)(count, out)
    assert out.tolist() == (rows * ((20_002 - rows % 7) // 3)).tolist()
    assert "_words[20000]" not in sources.pop()


def test_a_pointer_to_a_constant_is_kept_where_paths_meet(tmp_path, device):
    assert fuzzer.fuzz(tmp_path, [60004], device) == {}
