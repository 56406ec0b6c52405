"""Machines unlike this one: other cards and drivers, containers, read-only homes and Windows."""

import os
import sys
from types import SimpleNamespace

import pytest
import torch
from helpers import TINY

import raydqn
from raydqn import RaydqnError, Values
from raydqn.base import caches, cards, limits
from raydqn.cli import main
from raydqn.config.schema import Config
from raydqn.kernels.availability import checked_device, choose_device
from raydqn.kernels.spaces import Spaces
from raydqn.layouts.ray import start
from raydqn.layouts.seats import Seat, config_for
from raydqn.runs import surroundings
from raydqn.runs.defaults import sizing
from raydqn.runs.training import resolve
from raydqn.tools import doctor

GIB = 2**30
CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CUDA_12 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Pretends to be a machine with that driver, cards and torch."""

    def become(driver, capability, built_for, gib=24, count=1, mode="Default"):
        listed = f"A GPU, {capability[0]}.{capability[1]}, {mode}"
        script = f'#!/bin/sh\n[ $# = 0 ] && echo "| CUDA Version: {driver} |" || echo "{listed}"\n'
        (tmp_path / "nvidia-smi").write_text(script)
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", built_for)
        opens = bool(built_for) and int(float(built_for)) <= int(driver)
        answers = {
            "is_available": opens,
            "device_count": count,
            "get_arch_list": CUDA_13 if built_for == "13.0" else CUDA_12,
            "get_device_capability": capability,
            "get_device_name": "A GPU",
            "get_device_properties": SimpleNamespace(name="A GPU", total_memory=gib * GIB),
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)

    yield become
    monkeypatch.undo()


@pytest.mark.parametrize(
    ("driver", "capability", "built_for", "remedy"),
    [
        (12.4, (8, 9), "13.0", "whl/cu126"),
        (13.0, (7, 0), "13.0", "whl/cu126"),  # a V100, which CUDA 13 has dropped
        (13.0, (8, 6), None, "whl/cu130"),
        (13.1, (12, 0), "12.6", "whl/cu130"),
        (
            12.8,
            (12, 0),
            "13.0",
            "'torch==2.11.*' --index-url https://download.pytorch.org/whl/cu128",
        ),
        (11.8, (8, 0), "13.0", "update the NVIDIA driver"),
        (12.2, (3, 7), "12.6", "too old"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_refused_with_the_remedy_for_that_card_and_driver(
    machine, driver, capability, built_for, remedy, capsys
):
    machine(driver, capability, built_for)
    assert main(["train", "arcade"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert remedy in line and line.endswith("or pass --device cpu")
    [found] = doctor._gpu()
    assert found.status == "broken" and remedy in found.remedy
    assert checked_device("cpu") == "cpu"


def test_a_gpu_that_is_hidden_on_purpose_is_no_error(machine, monkeypatch):
    machine(13.0, (9, 0), None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert checked_device("auto") == "cpu"


def test_a_gpu_without_cupy_is_refused_and_doctor_sees_exclusive_mode(machine, monkeypatch):
    machine(13.0, (8, 9), "13.0", mode="Exclusive_Process")
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RaydqnError, match=r"a GPU but no CuPy; run: .*'cupy-cuda13x>=14,<15'"):
        checked_device("auto")
    remedies = {found.subject: found.remedy for found in doctor._gpu()}
    assert "cupy-cuda13x" in remedies["CuPy"] and "--layout inline" in remedies["GPU sharing"]
    assert cards.build_for_this_machine().cuda == (13, 0)


@pytest.mark.parametrize(
    ("raised", "told"),
    [
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", "--layout inline.*MPS"),
        ("CUDA out of memory. Tried to allocate 2.00 GiB", "lower rollout.envs"),
    ],
)
def test_a_gpus_refusal_names_the_way_out(raised, told, tmp_path, monkeypatch):
    def refuse(*_):
        raise RuntimeError(raised)

    monkeypatch.setattr("raydqn.layouts.inline.Trainer", refuse)
    with pytest.raises(RaydqnError, match=told):
        raydqn.train("cartpole", out=tmp_path / "run", **TINY)
    with pytest.raises(RaydqnError, match=told):
        raydqn.resume(tmp_path / "run", quiet=True)


def test_the_second_card_is_used_when_it_is_named(machine, monkeypatch):
    machine(13.0, (9, 0), "13.0", count=2)
    current, started = [], []
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    monkeypatch.setattr("raydqn.kernels.availability.cupy_obstacle", lambda: None)
    config = resolve({"env": "cartpole", "device": "cuda:1"})
    assert config.rollout.envs == resolve({"env": "cartpole", "device": "cuda"}).rollout.envs
    algorithm = config.algorithm_class(config, Spaces(Values(4), 2))
    assert {str(algorithm.device(role)) for role in ("learner", "replay", "rollout")} == {"cuda:1"}
    assert (choose_device(torch.device("cuda:1")), current) == ("cuda:1", [1])
    with pytest.raises(RaydqnError, match="the last GPU here is cuda:1"):
        checked_device("cuda:2")

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.setattr(start.subprocess, "Popen", lambda *_, env, **__: started.append(env))
    start._PrivateRay(3, card=1)
    assert started[0]["CUDA_VISIBLE_DEVICES"] == "6"
    assert config_for(Seat("learner", 0, "cuda"), config).device == "cuda"


def test_presets_shrink_to_a_small_card_and_stay_as_they_are_on_a_large_one(machine, monkeypatch):
    monkeypatch.setattr("raydqn.kernels.availability.cupy_obstacle", lambda: None)
    machine(13.0, (9, 0), "13.0", gib=80)
    large = resolve({"env": "drop7"})
    assert (large.frame_count, large.replay.capacity, large.dqn.burst) == (2**17, 2**21, 16)
    machine(13.0, (8, 6), "13.0", gib=6)
    small, transition_bytes = resolve({"env": "drop7"}), 2064
    stored_bytes = 1.5 * GIB / small.replay.capacity  # a segment holds each observation once
    assert transition_bytes / 2 < stored_bytes < transition_bytes * 0.7
    assert small.frame_count * transition_bytes <= 6 * GIB / 64
    assert resolve({"env": "drop7", "replay.capacity": 2**21}).replay.capacity == 2**21


def test_a_huge_observation_gets_small_batches_or_is_refused_at_once():
    config, memory = Config(device="cpu"), {"cpu": 16 * GIB}
    sizes = sizing.sizes_for_memory(config, Spaces(Values(100_000), 2), memory, tuned=False)
    names = ("rollout.envs", "replay.capacity", "replay.warmup", "dqn.burst", "dqn.batch_size")
    assert [sizes[name] for name in names] == [10, 1342, 167, 1, 128]
    sizing.check_first_layer(config, Spaces(Values(100_000), 2), memory)
    with pytest.raises(RaydqnError, match="256 on 4,000,000 inputs needs about 61 GiB"):
        sizing.check_first_layer(config, Spaces(Values(4_000_000), 2), memory)


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        (
            "0::/job/step",
            {
                "job/cpu.max": "50000 100000",
                "job/memory.max": str(GIB),
                "job/memory.stat": f"anon {GIB // 4}\nfile {GIB // 2}\nshmem 0",
                "job/step/cpu.max": "max 100000",
                "job/step/memory.max": "max",
            },
        ),
        (
            "4:memory:/docker/unseen\n2:cpu,cpuacct:/docker/unseen",
            {
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": str(GIB),
                "memory/memory.stat": f"total_rss {GIB // 4}\ntotal_cache {GIB // 2}",
            },
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_a_containers_limits_are_kept(tmp_path, monkeypatch, memberships, files):
    for name, text in {**files, "memberships": memberships}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIPS", tmp_path / "memberships")
    assert (limits.usable_cores(), limits.total_memory()) == (1, GIB)
    assert limits.available_memory() == 0.75 * GIB
    with pytest.raises(RaydqnError, match=r"container allows 1\.0; .* --layout inline"):
        raydqn.train("cartpole", device="cpu", out=tmp_path / "run", quiet=True)


def test_a_cache_that_cannot_be_written_is_replaced_by_a_temporary_one(
    tmp_path, monkeypatch, caplog
):
    (tmp_path / "home").touch()  # nothing can be made below a file, even by root
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_CACHE_HOME", "RAYDQN_CACHE_DIR", "CUPY_CACHE_DIR", "TRITON_CACHE_DIR"):
        monkeypatch.setenv(name, "")
    caches.move_unwritable_gpu_caches()
    stand_in = caches.cache_folder()
    assert stand_in.is_dir() and os.environ["TRITON_CACHE_DIR"] == str(stand_in / "triton")
    assert caplog.text.count("set RAYDQN_CACHE_DIR") == 1


def test_windows_is_sent_to_wsl(monkeypatch, capsys):
    monkeypatch.setattr(sys, "platform", "win32")
    assert main(["train", "arcade"]) == 1 and "WSL2" in capsys.readouterr().err
    with pytest.raises(RaydqnError, match="WSL2"):
        raydqn.train("arcade", **TINY)


@pytest.mark.parametrize(
    ("running", "possible", "device"),
    [({}, {"CPU": 8, "GPU": 4}, "cuda"), ({}, {"CPU": 8}, "cpu"), ({"CPU": 2}, {}, "cpu")],
)
def test_a_cluster_scaled_to_zero_is_judged_by_what_it_may_start(
    monkeypatch, running, possible, device
):
    monkeypatch.setattr("ray.is_initialized", lambda: True)
    monkeypatch.setattr("ray.cluster_resources", lambda: running)
    monkeypatch.setattr(surroundings, "most_resources", lambda: possible)
    assert surroundings.device_for(Config()) == device
    running, possible = {}, {}
    with pytest.raises(RaydqnError, match=r"no workers yet.*--device cuda"):
        surroundings.device_for(Config())
