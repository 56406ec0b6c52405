"""Writes a policy as one ONNX file, with the scaling of its observations and its mask inside."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from raydqn.base.errors import RaydqnError
from raydqn.base.extras import require
from raydqn.base.files import atomic
from raydqn.envs.parts import join, own_parts
from raydqn.kernels.spaces import Categories, Flags, Observation, Part, Spaces, Values, flat
from raydqn.learner.memory.policy import StatefulPolicy
from raydqn.learner.networks.encoder import origin_of
from raydqn.learner.policy import Policy
from raydqn.runs.stored.policies import open_policy

OPSET = 18
_TRACED_ROWS, _TESTED_ROWS = 3, 64


class _Graph(nn.Module):
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy
        self.results = ["scores", "next_state"] if policy.state_size else ["scores"]

    def examples(self, rows: int) -> dict[str, np.ndarray]:
        inputs = example_inputs(self.policy.spaces, rows)
        if self.policy.state_size:  # every other game is a step old
            inputs["state"] = self.policy.initial_state(rows)
            inputs["state"][::2] = self(list(map(torch.from_numpy, inputs.values())))[-1][::2]
        return inputs

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        policy, spaces = self.policy, self.policy.spaces
        mask = inputs[max(len(spaces.parts), 1)] if spaces.mask_bytes else None
        observations = join(spaces, inputs[: len(spaces.parts)]) if spaces.parts else inputs[0]
        results: tuple[Tensor, ...]
        if isinstance(policy, StatefulPolicy):
            results = policy.advance(observations, inputs[-1], mask)
        else:
            results = (policy.legal_scores(observations, mask),)
        actions = own_parts(spaces.action, policy.head.modes(results[0])).values()
        return *actions, policy.reported(results[0]), *results[1:]


def export(
    policy: str | Path, path: Path, trust_code: bool = False
) -> tuple[dict[str, str], list[str]]:
    """Write the file, once onnxruntime has agreed with the policy.

    It returns each input's type, and the names of the outputs.
    """
    require("onnx", "raydqn export")
    loaded, config = open_policy(policy, trust_code)
    if loaded.searches:
        raise RaydqnError(f"{policy} simulates moves to choose one, which ONNX cannot express")
    graph = _Graph(loaded).eval()
    inputs = graph.examples(_TRACED_ROWS)
    outputs = [*(part.name for part in loaded.spaces.action.parts), *graph.results]
    rows = {0: torch.export.Dim("batch")}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it reports what torchvision lacks
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                graph,
                (list(map(torch.from_numpy, inputs.values())),),
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=([rows] * len(inputs),),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        name = config.network.module or "the network"
        raise RaydqnError(f"{name} cannot be expressed in ONNX: {cause}") from error
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths in them
    serialized = model.SerializeToString()
    _verify(serialized, graph)
    with atomic(path) as draft:
        draft.write_bytes(serialized)
    forms = {
        name: f"{a.dtype}{['batch', *a.shape[1:]]}".replace("'", "") for name, a in inputs.items()
    }
    return forms, outputs


def example_inputs(spaces: Spaces, rows: int) -> dict[str, np.ndarray]:
    """Random but valid inputs, by name: float32 numbers and flags, int64 codes and a bool mask."""
    generator, observation = np.random.default_rng(0), flat(spaces.observation)
    counts = observation.counts if isinstance(observation, Categories) else ()
    inputs: dict[str, Any] = {}
    for part in spaces.parts or [Part((), observation.shape, (0,) * len(counts), counts)]:
        size = (rows, part.size)
        if part.counts:
            array = generator.integers(part.counts, size=size) + part.starts
        elif isinstance(observation, Flags):
            array = generator.integers(2, size=size).astype(np.float32)
        else:
            whole = part.size == observation.size and not isinstance(observation, Categories)
            low, high = (observation.low, observation.high) if whole else (0, 1)  # type: ignore[union-attr]
            array = generator.uniform(low, high, size).astype(_float_type(observation))
        inputs[part.name] = array.reshape(rows, *part.shape)
    if spaces.mask_bytes:
        inputs["mask"] = mask = generator.random((rows, spaces.actions)) < 0.8
        for span in spaces.action.spans:  # each choice needs a legal option
            mask[:, span.start] |= ~mask[:, span].any(1)
    return inputs


def _float_type(observation: Observation) -> type:
    is_far = isinstance(observation, Values) and origin_of(observation) is not None
    return np.float64 if is_far else np.float32


def _verify(serialized: bytes, graph: _Graph) -> None:
    import onnxruntime

    inputs = graph.examples(_TESTED_ROWS)
    session = onnxruntime.InferenceSession(serialized, providers=["CPUExecutionProvider"])
    scores = session.run(["scores"], inputs)[0]
    wanted = graph(list(map(torch.from_numpy, inputs.values())))[-len(graph.results)].numpy()
    size = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    if not np.allclose(scores, wanted, rtol=1e-3, atol=1e-4 * size):
        raise RaydqnError(
            "the ONNX graph scores differently from the policy; the network probably does "
            "some of its work outside torch"
        )
