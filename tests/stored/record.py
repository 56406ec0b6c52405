"""Records a release's runs for test_stored.py. With that release installed, run it from tests/:

    python stored/record.py stored/VERSION

It trains one small run for each algorithm and for each network that a config can name, and keeps
them in runs.zip, with what the release itself scored for each in scores.json.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import raydqn
from raydqn.demonstrations import record

SMALL = {
    "layout": "inline",
    "device": "cpu",
    "threads": 1,
    "steps": 256,
    "network.hidden": [4],
    "rollout": {"envs": 8, "steps": 8},
    "replay": {"capacity": 64, "warmup": 64, "ratio": 1},
    "dqn": {"batch_size": 16, "burst": 4},
    "afterstate": {"batch_size": 16, "burst": 4, "samples": 2, "play_samples": 3},
    "gail": {"batch_size": 8, "updates": 2, "network": {"hidden": [2]}},
    "eval.episodes": 4,
}
RUNS = {
    "dqn": {"env": "cartpole"},
    "ppo": {"env": "arcade", "algo": "ppo"},
    "tabular": {"env": "minefield", "algo": "tabular", "steps": 4096},
    "gail-drop7": {"env": "drop7", "algo": "gail", "demos": "drop7.npz"},
    "afterstate-lines": {"env": "drop7", "algo": "afterstate", "network.hidden": [2, 4, 4]},
    "dqn-mastermind": {"env": "mastermind", "options": {"pegs": 3, "colours": 3}},
    "dqn-convolution": {"env": "gym:gym_toys:Spot-v0"},
}

if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    sys.path.append(str(Path.cwd()))
    os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"] = '"working_dir"'  # so that paths stay relative
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        record("builtin:drop7-candidate", "drop7.npz", options={"max_steps": 8}, episodes=2)
        scores = {}
        for name, settings in RUNS.items():
            raydqn.train(out=name, quiet=True, **{**SMALL, **settings})
            scores[name] = raydqn.evaluate(name, episodes=16, device="cpu")
        shutil.make_archive(str(out / "runs"), "zip")
    (out / "scores.json").write_text(json.dumps(scores, indent=2) + "\n")
