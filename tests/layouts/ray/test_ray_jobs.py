"""The real `ray job` command, against a real head node that needs a token."""

import json
import shutil

import pytest
import ray
import yaml
from clusters import ENVS, LIGHT, empty_cluster, flags, free_port, until
from helpers import CHECKOUT

import raydqn
from raydqn.checkpoints import Checkpoint
from raydqn.cli import main

RAYDQN = ["--", "python", "-m", "raydqn"]
SESSION = "ray/session_[0-9]*"  # not session_latest: each starting driver replaces that link


@pytest.fixture(scope="module")
def cluster():
    with empty_cluster() as cluster:
        cluster.add_node(cpus=1, jobs=True)
        yield cluster


def test_a_job_from_a_checkout_learns(cluster, tmp_path):
    run = raydqn.Run(tmp_path / "run")
    settings = {"out": run.path, "threads": 1, "steps": 10**7, "actors": 2}
    settings |= {"eval.episodes": 512, "eval.every_seconds": 0.5, "eval.target_return": 0.8}
    environment = yaml.safe_load((CHECKOUT / "deploy" / "runtime-env.yaml").read_text())
    del environment["pip"]  # all is installed here
    folder = ["--working-dir=.", f"--runtime-env-json={json.dumps(environment)}"]
    job = cluster.job("submit", *folder, *RAYDQN, "train", "arcade", *flags(settings), cwd=CHECKOUT)
    assert job.returncode == 0, job.stdout
    assert raydqn.evaluate(run.path, 2000)["metrics"]["win_rate"] > 0.85
    (copy,) = cluster.folder.glob(f"{SESSION}/runtime_resources/working_dir_files/*/raydqn")
    assert (copy / "runs" / "training.py").exists() and not (copy.parent / ".gitignore").exists()
    progress = [line for line in job.stdout.splitlines() if "steps/s" in line]
    assert progress and all(line.isascii() and line.isprintable() for line in progress)


def test_a_users_job_saves_to_a_uri_when_it_is_stopped(cluster, tmp_path, monkeypatch):
    home, stored = tmp_path / "my work", raydqn.Run(tmp_path / "bucket" / "run")
    home.mkdir()
    shutil.copy(ENVS, home / "mine.py")
    uri = stored.path.as_uri()
    train = ["train", "mine.py:Echo", *flags({**LIGHT, "seconds": 1000, "out": uri})]
    patient = '--runtime-env-json={"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": "120"}}'
    submit = ["--working-dir=.", "--submission-id=mine", "--no-wait", patient, *RAYDQN, *train]
    assert cluster.job("submit", *submit, cwd=home).returncode == 0
    (log,) = until(lambda: list(cluster.folder.glob(f"{SESSION}/logs/job-driver-mine.log")))
    until(lambda: "greedy return 4" in log.read_text() or "rror" in log.read_text())
    assert cluster.job("stop", "mine").returncode == 0

    assert stored.summary["status"] == "interrupted", log.read_text()
    assert f"raydqn resume {uri}" in log.read_text()
    saved = Checkpoint.read(stored.checkpoint("latest")).counters["totals"]
    assert saved["env_steps"] == stored.metrics[-1]["env_steps"] > 0
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "laptop"))  # which has approved nothing
    assert stored.config.env == "mine.py:Echo"
    with pytest.raises(raydqn.RaydqnError, match="--trust-code"):
        raydqn.evaluate(uri, 100)
    with cluster.credentials():
        assert raydqn.evaluate(uri, 100)["return_mean"] == 4


def test_a_job_that_fails_says_why_and_exits_with_an_error(cluster):
    job = cluster.job("submit", *RAYDQN, "train", "arcade", "--device=cuda", "--out=memory://run")
    assert job.returncode == 1
    assert "raydqn: error: cannot place the run: it needs 1 GPU" in job.stdout


def test_an_address_needs_the_token_and_a_listener(cluster, capsys, monkeypatch):
    monkeypatch.setitem(cluster.environment, "RAY_AUTH_TOKEN", "0" * 64)
    causes = {cluster.address: "token", f"127.0.0.1:{free_port()}": "refused"}
    causes[f"http://127.0.0.1:{cluster.jobs_port}"] = "ray job submit"
    with cluster.credentials():
        for address, cause in causes.items():
            assert main(["train", "arcade", "--address", address]) == 1
            assert cause in capsys.readouterr().err.splitlines()[-1]


def test_a_cluster_with_another_ray_is_named_in_one_line(cluster, capsys, monkeypatch):
    theirs = ray.__version__
    monkeypatch.setattr(ray, "__version__", "2.99.0")
    with cluster.credentials():
        assert main(["train", "arcade", "--address", cluster.address]) == 1
    line = capsys.readouterr().err.splitlines()[-1]
    assert f"the cluster has Ray {theirs} on" in line and "process has Ray 2.99.0" in line
