"""What was trained is what actors play, what is stored, and what is loaded."""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import TINY

import raydqn
from raydqn.actors.rollout import Identity
from raydqn.checkpoints import Checkpoint
from raydqn.layouts.base import Start
from raydqn.layouts.inline import InlineLayout
from raydqn.learner.networks.encoder import example_features
from raydqn.runs.training import checked_algorithm, resolve
from raydqn.tools.export import export

SMALL = {
    "env": "cartpole",
    "layout": "inline",
    "eval.episodes": 4,
    "rollout.envs": 16,
    "rollout.steps": 8,
    "replay.warmup": 128,
    "replay.capacity": 512,
    "dqn.batch_size": 16,
    "dqn.burst": 2,
    "dqn.target_period": 2,
    "ppo.epochs": 1,
    "ppo.minibatches": 1,
}


def trained(device, **settings):
    algorithm = checked_algorithm(resolve({**SMALL, "device": device.type, **settings}))
    layout = InlineLayout(algorithm, Start(0))
    while layout.trainer.learner.updates < 4:
        layout._advance()
    return algorithm, layout.trainer.learner


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
@pytest.mark.parametrize("name", ["Tied", "Buffers", "Running", "lazy"])
def test_a_network_reaches_actors_checkpoints_and_init_whole(name, algo, device, tmp_path):
    algorithm, learner = trained(device, algo=algo, **{"network.module": f"odd_networks:{name}"})
    Checkpoint(learner.state()).save(tmp_path / "stored")
    stored = Checkpoint.read(tmp_path / "stored")
    torch.manual_seed(99)
    policy, rollout = algorithm.policy().to(device), algorithm.rollout(Identity())
    resumed, begun = algorithm.learner(), algorithm.learner()
    policy.take(stored.policy_weights())
    rollout.receive(learner.weights.values, 1, 0.0)
    resumed.load(stored.tensors)
    begun.load(stored.policy_only().tensors, weights_only=True)

    features = example_features(algorithm.spaces.observation, 8).to(device)
    copies = [rollout.weights.networks[0], resumed.weights.networks[0], *begun.weights.networks]
    with torch.no_grad():
        wanted = learner.weights.networks[0]["scores"](features)
        for network in (policy.network, *(copy["scores"] for copy in copies)):
            torch.testing.assert_close(network(features), wanted)
        assert learner.weights.networks[-1]["scores"](features).isfinite().all()
    if name == "Running":
        assert stored.tensors["online.scores.passes"] == 4


@pytest.mark.parametrize(
    "settings", [{"network.module": "odd_networks:Running"}, {"network.noisy": True}], ids=str
)
def test_ppos_ratio_is_one_until_the_weights_move(settings, device):
    _, learner = trained(device, algo="ppo", **{"network.precision": "float32"}, **settings)
    figures = learner.metrics()  # of a batch's only update
    assert figures["kl"] == pytest.approx(0, abs=1e-6) and figures["clip_fraction"] == 0


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Unlisted", "other outputs once it is stored.*ModuleList"),
        ("PythonRandom", "other outputs once it is stored"),
        ("RandomAtImport", "other outputs once it is stored"),
        ("never_shaped", "spare.weight is in a lazy layer that forward does not use"),
        ("Stale", "Stale.transposed is computed from parameters once"),
        ("AlwaysDrops", "corrupt ppo's ratio"),
        ("too_wide", r"shape \(3, 2\) for 3 observations, not \(3, 3\)"),
        ("too_narrow", r"fails on float32 inputs of shape \(batch, 4\)"),
    ],
)
def test_a_network_that_cannot_come_back_is_refused_at_the_start(name, cause, tmp_path):
    settings = {"network.module": f"odd_networks:{name}", "algo": "ppo", **TINY}
    with pytest.raises(raydqn.RaydqnError, match=cause):
        raydqn.train("cartpole", out=tmp_path / "run", steps=1, **settings)
    assert not (tmp_path / "run").exists()


def test_a_run_with_tied_layers_exports_and_its_files_follow_the_umask(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    before = os.umask(0o027)
    try:
        settings = {**SMALL, **TINY, "network.module": "odd_networks:Tied"}
        run = raydqn.train(out=tmp_path / "run", steps=256, **settings)
    finally:
        os.umask(before)
    assert run.checkpoint("best").stat().st_mode & 0o777 == 0o640
    export(run.path, tmp_path / "policy.onnx")
    rows = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    wanted = raydqn.load(run.path).scores(torch.from_numpy(rows))
    assert session.run(["scores"], {"observation": rows})[0] == pytest.approx(wanted, abs=1e-4)


def test_a_checkpoint_without_a_buffer_resumes_with_the_one_that_is_built(tmp_path):
    settings = {**SMALL, **TINY, "network.module": "odd_networks:lazy"}
    run = raydqn.train(out=tmp_path / "run", steps=256, **settings)
    whole = Checkpoint.read(run.checkpoint("latest"))
    kept = {name: t for name, t in whole.tensors.items() if "num_batches" not in name}
    assert len(kept) < len(whole.tensors)
    replace(whole, tensors=kept).save(run.checkpoint("latest"))
    assert raydqn.resume(run.path, steps=128, quiet=True).summary["env_steps"] >= 384
