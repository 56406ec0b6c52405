"""What goes wrong only on a GPU, as far as it can be seen without one."""

import struct
import threading
from types import SimpleNamespace

import pytest
from snippets import differences, read

from raydqn.base.errors import CompileError, KernelFault
from raydqn.kernels.compiler import cuda, launch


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
