"""What can be checked of deploy/ without a cloud: schemas, safe settings and entry commands."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import ray
import yaml
from helpers import CHECKOUT
from ray.runtime_env import RuntimeEnv
from ray.scripts import scripts

from raydqn.cli import main
from raydqn.config.presets import with_presets
from raydqn.config.schema import Config
from raydqn.config.settings import build
from raydqn.layouts.seats import check_seats
from raydqn.tools.scale.grid import ScalingExperiment

DEPLOY = CHECKOUT / "deploy"
SMALL = "--device cpu --layout inline --threads 1 --actors 1 --steps 1 --eval.episodes 1"


def read(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def ray_start_options(words):
    return scripts.start.make_context("start", words[words.index("start") + 1 :]).params


def entry_command(name):
    text = (DEPLOY / name).read_text()
    if name == "rayjob.yaml":
        text = read(name)["spec"]["entrypoint"]
    elif name == "Dockerfile":
        text = shlex.join(json.loads(text.rpartition("CMD")[2]))
    return shlex.split(re.search(r"(?:-m raydqn|slurm\.sh) (train .*)", text)[1])


@pytest.mark.parametrize(
    "name", ["runtime-env.yaml", "rayjob.yaml", "cluster.yaml", "Dockerfile", "slurm.sh"]
)
def test_the_entry_command_runs(name, tmp_path):
    """On the smallest environment: the others have tests of their own."""
    verb, env, *words = entry_command(name)
    assert (CHECKOUT / "raydqn" / "algorithms" / "dqn" / "presets" / f"{env}.toml").exists()
    assert main([verb, "arcade", *words, *SMALL.split(), "--out", str(tmp_path / "run")]) == 0


def test_ray_accepts_the_runtime_environment():
    environment = RuntimeEnv(**read("runtime-env.yaml"))
    assert int(environment.env_vars()["RAY_JOB_STOP_WAIT_TIME_S"]) >= 60


def test_the_launcher_file_meets_rays_schema_and_opens_no_dashboard():
    launcher = read("cluster.yaml")
    schema = Path(ray.__file__).parent / "autoscaler" / "ray-schema.json"
    jsonschema.validate(launcher, json.loads(schema.read_text()))
    assert launcher["auth_mode"] == "token"
    head, worker = (
        ray_start_options(shlex.split(launcher[f"{kind}_start_ray_commands"][-1]))
        for kind in ("head", "worker")
    )
    assert head["dashboard_host"] == "127.0.0.1"
    assert worker["address"].endswith(f":{head['port']}")


def test_the_ray_job_is_locked_down_and_has_the_gpus_that_it_asks_for():
    cluster = read("rayjob.yaml")["spec"]["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
    gpus = 0
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        ray_start_options(["start", *(f"--{k}={v}" for k, v in group["rayStartParams"].items())])
        pod = group["template"]["spec"]
        (container,) = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert not container["securityContext"]["allowPrivilegeEscalation"]
        limits = container["resources"]["limits"]
        gpus += group.get("replicas", 1) * int(limits.get("nvidia.com/gpu", 0))
    words = entry_command("rayjob.yaml")
    assert gpus == int(words[words.index("--cluster.gpus") + 1])


def test_the_image_copies_files_that_exist_and_does_not_run_as_root():
    lines = [line.split() for line in (DEPLOY / "Dockerfile").read_text().splitlines() if line]
    sources = {source for words in lines if words[0] == "COPY" for source in words[1:-1]}
    assert {source for source in sources if (CHECKOUT / source).exists()} == sources
    let_in = re.findall(r"^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    assert set(let_in) == sources
    assert ["USER", "1000"] in lines
    assert any(
        line[1].startswith("LD_LIBRARY_PATH=/usr/local/nvidia/lib64")
        for line in lines
        if line[0] == "ENV"
    )


def test_the_slurm_script_starts_ray_on_each_node_and_then_the_driver(tmp_path):
    recorder = f'echo "$(basename "$0") $RAY_AUTH_TOKEN $*" >> {tmp_path}/calls'
    stand_ins = {"srun": recorder, "ray": "true"}
    stand_ins["python"] = f'[ "$1" = -c ] && exec {sys.executable} "$@"; {recorder}'
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURMD_NODENAME": "first", "SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "3"}
    environment = os.environ | slurm | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = ["bash", DEPLOY / "slurm.sh", "train", "arcade"]
    subprocess.run(command, env=environment, check=True, capture_output=True)

    calls = [line.split() for line in (tmp_path / "calls").read_text().splitlines()]
    counting, driver, head, workers = sorted(calls)
    assert counting[2:] == ["-", "first:20007", "3"] and calls.index(counting) < calls.index(driver)
    assert len(driver[1]) == 64 and driver[1] == head[1] == workers[1]
    assert ray_start_options(head)["port"] == 20007
    assert "--nodes=2" in workers and ray_start_options(workers)["address"] == "first:20007"
    assert " ".join(driver[2:]) == "-m raydqn train arcade --address first:20007"


@pytest.mark.parametrize("file", sorted(DEPLOY.glob("scaling/*.toml")), ids=lambda path: path.stem)
def test_every_point_of_an_experiment_is_a_valid_run(file):
    for point in ScalingExperiment.read(file).points():
        check_seats(build(Config, with_presets(point.settings, point.settings["device"])))
