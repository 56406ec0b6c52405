"""Builds the generated kernels for a card that is not there, and prints how each would run.

    python pretend_card.py CAPABILITY...

It needs a process of its own, since the other tests have Triton interpret.
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from raydqn.kernels.spaces import Values
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks.mlp import MLP
from raydqn.learner.runners.base import Job
from raydqn.learner.runners.generated.launch import Card
from raydqn.learner.runners.generated.runner import Generated
from raydqn.learner.weights import Weights

CARDS = {
    80: Card(108, 166912, 8),  # A100
    86: Card(82, 101376, 8),  # RTX 3090
    89: Card(128, 101376, 8),  # RTX 4090
    90: Card(132, 232448, 9),  # H100
    100: Card(148, 232448, 10),  # B200
    120: Card(170, 101376, 12),  # RTX 5090
}


def load_binary(_name, cubin, _shared, _device):
    """What the CUDA driver would say: two handles, registers, spills and the most threads."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        )
    registers, stack = map(int, re.search(rb"REG:(\d+) STACK:(\d+)", usage).groups())
    return object(), object(), registers, stack // 4, 1024


def pretend(capability):
    """Triton then checks each kernel against the card's limits, and launches do nothing."""
    limits = {"max_shared_mem": CARDS[capability].shared_bytes}
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        get_current_device=lambda: capability,
        get_current_stream=lambda _: 0,
        launcher_cls=lambda *_: lambda *_: None,
        utils=SimpleNamespace(load_binary=load_binary, get_device_properties=lambda _: limits),
    )
    triton.runtime.driver.set_active(driver)


def launches(capability, network, space, rows):
    pretend(capability)
    weights = Weights({"net": network}, NetworkConfig(), torch.device("cpu"))
    job = Job(network, space, weights.values[0], weights.gradient, weights.learning, torch.bfloat16)
    runner = Generated(job, CARDS[capability])
    stored = torch.empty((rows, space.size), dtype=getattr(torch, space.dtype))
    plan, memory = runner.plan(stored, "weights"), runner.memory(stored, 0)
    for launch in (*runner.plan(stored, "outputs").forward, *plan.forward, *plan.backward):
        yield launch, launch._run(memory, warmup=True)


if __name__ == "__main__":
    for capability in map(int, sys.argv[1:]):
        default = MLP(NetworkConfig(dueling=True), 4, 2)
        for _, binary in launches(capability, default, Values(4), 16384):
            on_tensor_cores = bool(re.search(r"mma\.(sync|mma_async|cta_group)", binary.asm["ptx"]))
            print(json.dumps({"spills": binary.n_spills, "on_tensor_cores": on_tensor_cores}))
