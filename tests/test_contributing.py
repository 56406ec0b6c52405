"""The contributors' guide adds an algorithm as one folder and one line. This follows it."""

import re
import shutil
import subprocess
import sys
from dataclasses import make_dataclass, replace

import pytest
from helpers import CHECKOUT

from raydqn.config.schema import Config
from raydqn.envs.lookup import checked_spaces

USE = """
import raydqn
small = {"layout": "inline", "device": "cpu", "threads": 1, "quiet": True}
own = {"temperature": 0.5, "gamma": 0.9, "target_tau": 0.2, "learning_rate": 0.01}
run = raydqn.train(
    "helpers:Chain", algo="boltzmann", boltzmann=own, network={"hidden": [16]}, steps=3e4, **small
)
raydqn.resume(run.path, steps=100, quiet=True)
assert raydqn.evaluate(run.path, episodes=4, device="cpu")["return_mean"] == 4
"""


def test_the_guide_s_algorithm_trains_resumes_and_is_scored(tmp_path):
    shutil.copytree(CHECKOUT / "raydqn", tmp_path / "raydqn")
    shutil.copy(CHECKOUT / "tests" / "helpers.py", tmp_path)
    guide = (CHECKOUT / "CONTRIBUTING.md").read_text(encoding="utf-8")
    *files, registration = re.findall(r"```python\n(.*?)```", guide, re.S)
    for text in files:
        path = tmp_path / text.split()[1]
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    schema = tmp_path / "raydqn" / "config" / "schema.py"
    text = schema.read_text().replace("    dqn: DQN", f"    {registration}    dqn: DQN")
    schema.write_text(f"from raydqn.algorithms.boltzmann.config import BoltzmannConfig\n{text}")
    subprocess.run([sys.executable, "-c", USE], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("algo", "env"),
    [("dqn", "cartpole"), ("ppo", "cartpole"), ("sac", "examples/pendulum.py:Pendulum")],
)
def test_a_variant_of_an_algorithm_learns_with_its_own_section(algo, env):
    usual = Config(algo=algo)
    own = replace(getattr(usual, algo), gamma=0.5)
    wider = make_dataclass("Wider", [("own", type(own), own)], bases=(Config,), frozen=True)
    variant = type("Variant", (usual.algorithm_class,), {"sections": ("own",)})
    spaces = checked_spaces(env.replace("examples", str(CHECKOUT / "examples")), {})
    assert variant(wider(algo=algo, device="cpu"), spaces).learner().config is own
