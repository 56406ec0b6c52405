"""The built wheel works away from the checkout. It borrows the dependencies installed here."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
USE = """
import sys
import raydqn
from raydqn.cli import main
from importlib.metadata import entry_points

assert entry_points(group="console_scripts")["raydqn"].load() is main
small = "--steps 8192 --eval.episodes 16 --layout inline --device cpu --threads 1"
assert main(f"train arcade {small} --out run".split()) == 0
assert raydqn.Run.open("run").summary["env_steps"] >= 8192
for name in sys.argv[1:]:
    policy = raydqn.load(f"builtin:{name}")
    observations, info = raydqn.make(name.partition("-")[0], num_envs=2).reset(seed=0)
    assert policy.act(observations, info["action_mask"]).shape == (2,)
files = [module.__file__ for name, module in sys.modules.items() if name.startswith("raydqn")]
print(*files, sep="\\n", file=open("imported", "w"))
"""


def test_the_wheel_trains_and_loads_every_builtin_policy(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site é"
    shutil.copytree(
        ROOT / "raydqn", source / "raydqn", ignore=shutil.ignore_patterns("__pycache__")
    )
    for path in (ROOT / "pyproject.toml", ROOT / "README.md", *ROOT.glob("LICENSE*")):
        shutil.copy(path, source)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", *offline, "--wheel-dir", tmp_path, source], check=True)
    [wheel] = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", *offline, "--no-compile", "--target", site, wheel], check=True)

    files = (path for path in (source / "raydqn").rglob("*") if path.is_file())
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == {path.relative_to(source).as_posix() for path in files}
    names = [path.stem for path in (ROOT / "raydqn" / "weights").glob("*.safetensors")]
    assert names
    paths = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": paths}
    subprocess.run([sys.executable, "-c", USE, *names], cwd=tmp_path, env=environment, check=True)
    imported = (tmp_path / "imported").read_text().splitlines()
    assert imported and all(Path(file).is_relative_to(site) for file in imported)
