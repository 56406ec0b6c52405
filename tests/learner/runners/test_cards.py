"""What would run on cards other than an H100. Nothing here needs a GPU."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from raydqn.algorithms.dqn.config import DQNConfig
from raydqn.algorithms.dqn.learner import DQN
from raydqn.algorithms.ppo.config import PPOConfig
from raydqn.algorithms.ppo.learner import PPO
from raydqn.kernels.compiler import cuda, launch
from raydqn.kernels.spaces import Spaces, Values
from raydqn.learner.config import NetworkConfig

triton = pytest.importorskip("triton")
CAPABILITIES = (80, 86, 89, 90, 100, 120)  # sm_75 has no bf16, so it gets library products
UNLIKE = (80, 86, 90, 100, 120)  # sm_89 has the shared memory and the products of sm_86


def test_the_default_network_fits_every_card_and_uses_its_tensor_cores():
    environment = {name: text for name, text in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).with_name("pretend_card.py"), *map(str, UNLIKE)]
    kernels = list(map(json.loads, subprocess.check_output(command, env=environment).splitlines()))
    assert len(kernels) >= 4 * len(UNLIKE)
    for kernel in kernels:
        assert kernel["on_tensor_cores"] and kernel["spills"] <= 64, kernel


@pytest.fixture(scope="module")
def learning_kernels():
    spaces, network, cpu = (
        Spaces(Values(4), 3, masked=True),
        NetworkConfig((8,)),
        torch.device("cpu"),
    )
    learners = (
        DQN(DQNConfig(batch_size=8, burst=1), network, spaces, cpu),
        PPO(PPOConfig(epochs=1, minibatches=1), network, spaces, cpu, (1, 2, 4)),
    )
    with launch.recorded_cuda_sources() as sources:
        for learner in learners:
            learner.burst()
    return sorted(sources)


def test_losses_and_the_optimizer_do_no_arithmetic_in_doubles(learning_kernels, tmp_path):
    assert len(learning_kernels) >= 7
    for source in learning_kernels:
        (tmp_path / "cubin").write_bytes(cuda.compile_for("sm_75", source) + b"\0")  # CuPy drops it
        command = [triton.knobs.nvidia.nvdisasm.path, tmp_path / "cubin"]
        assert not re.findall(
            r"\bD(?:ADD|MUL|FMA|SETP)\b", subprocess.check_output(command, text=True)
        )


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_a_learners_kernel_compiles_for_every_card(learning_kernels, capability):
    assert cuda.compile_for(f"sm_{capability}", max(learning_kernels, key=len))
