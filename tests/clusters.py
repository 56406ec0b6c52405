"""Real Ray nodes on this machine. They listen on loopback, need a token, and contact nothing."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest import mock

import platformdirs
import psutil
import ray

RAY = [sys.executable, "-m", "ray.scripts.scripts"]
ENVS = Path(__file__).with_name("cluster_envs.py")
LIGHT = {
    "threads": 1,
    "network.hidden": 32,
    "rollout.envs": 512,  # makes frames too large to travel inside a call, so the store is used
    "rollout.steps": 16,
    "replay.capacity": 2**16,
    "replay.warmup": 2**13,
    "replay.ratio": 0.25,
    "dqn.batch_size": 256,
    "dqn.burst": 8,
    "dqn.learning_rate": 0.01,
    "dqn.gamma": 0,
    "dqn.epsilon": 1,
    "dqn.reward_scale": 1,
    "eval.episodes": 64,
    "eval.every_seconds": 0.2,
}
# `ray start` has no worker nodes in loopback mode, so they start as in `ray.cluster_utils`.
WORKER = """
import json, signal, sys
from ray._private import node, parameter
settings = parameter.RayParams(gcs_address=sys.argv[1], **json.loads(sys.argv[2]))
worker = node.Node(settings, head=False)
print("Ray runtime started")
signal.pause()
"""


def until(condition, seconds=180):
    """The first true value of `condition`. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


def running(processes):
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def flags(settings):
    return [f"--{key}={value}" for key, value in settings.items()]


def whereabouts(process):
    """The operating system's process and the node of a role, once Ray has started it."""
    from ray._private import state

    record = state.actors(process.actor._actor_id.hex())
    return psutil.Process(record["Pid"]), record["Address"]["NodeID"]


def train_until(layout, condition):
    """The totals that first meet `condition`."""
    return until(lambda: condition(totals := layout.train(0, 0.2).totals) and totals)


def trains_on(layout):
    """Far more steps are learned from than were on their way, so every role works."""
    until(lambda: layout.train(0, 0.1) and layout.supervisor.ready)
    before = layout.train(0, 0.1).totals.get("env_steps", 0)
    return train_until(layout, lambda totals: totals.get("env_steps", 0) > before + 100_000)


def ask(process, question):
    return ray.get(process.actor.__ray_call__.remote(question))


def roles(layout):
    return [*layout.learners, *layout.supervisor.replays, *layout.supervisor.rollouts]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.address = f"127.0.0.1:{free_port()}"
        self.jobs_port = free_port()
        self.nodes = []
        # With this file in its home, the head does not ask cloud metadata services who it is.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.environment = {
            "HOME": str(folder),
            "XDG_CACHE_HOME": str(platformdirs.user_cache_path()),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_TMPDIR": str(folder),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_enable_metrics_collection": "0",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
        }

    def add_node(self, cpus, gpus=0, jobs=False):
        """The first is the head. Each is a process group of its own."""
        sizes = {"num_cpus": cpus, "num_gpus": gpus, "object_store_memory": 2**28}
        settings = {**sizes, "min_worker_port": 0, "max_worker_port": 0}
        settings["dashboard_agent_listen_port"] = free_port()
        if self.nodes:
            command = [sys.executable, "-c", WORKER, self.address, json.dumps(settings)]
        else:
            settings |= {"port": self.address.rpartition(":")[2], "dashboard_port": self.jobs_port}
            settings["ray_client_server_port"] = free_port()
            command = [*RAY, "start", "--head", "--block", "--no-monitor"]
            command += flags({key.replace("_", "-"): value for key, value in settings.items()})
            command += [f"--include-dashboard={jobs}"]
        log = self.folder / f"node-{len(self.nodes)}.log"
        with log.open("w") as output:
            node = subprocess.Popen(
                command,
                env=os.environ | self.environment | {"PYTHONUNBUFFERED": "1"},
                cwd=self.folder,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.nodes.append(node)
        until(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        return node

    def processes(self, node):
        return psutil.Process(node.pid).children(recursive=True) if node.poll() is None else []

    def kill(self, node):
        """As a power cut would."""
        for process in self.processes(node):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        with suppress(ProcessLookupError):
            os.killpg(node.pid, signal.SIGKILL)
        node.wait()

    def job(self, verb, *words, cwd=None, **environment):
        """The real `ray job` command."""
        command = [*RAY, "job", verb, f"--address=http://127.0.0.1:{self.jobs_port}"]
        return subprocess.run(
            [*command, *map(str, words)],
            env=os.environ | self.environment | environment,
            cwd=cwd,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=600,
        )

    @contextmanager
    def credentials(self):
        """Lets this process join. Ray reads these settings only once."""
        from ray._private import ray_constants
        from ray._raylet import AuthenticationTokenLoader

        forget_token = AuthenticationTokenLoader.instance().reset_cache
        with ExitStack() as stack:
            stack.callback(forget_token)
            stack.enter_context(mock.patch.dict(os.environ, self.environment))
            stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
            forget_token()
            yield


@contextmanager
def empty_cluster():
    folder = Path(tempfile.mkdtemp(prefix="ray"))  # a socket's path must be short
    cluster = Cluster(folder)
    try:
        yield cluster
    finally:
        for node in reversed(cluster.nodes):
            cluster.kill(node)
        shutil.rmtree(folder, ignore_errors=True)
