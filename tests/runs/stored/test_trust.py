"""Code that a stored file names runs only if this user made it or has approved it."""

import os
import secrets
import shutil
from dataclasses import replace

import pytest
import tomli_w
from projects import GAME, QUICK, contents, project, score, trained

import raydqn
from raydqn import RaydqnError
from raydqn.checkpoints import Checkpoint
from raydqn.cli import main
from raydqn.runs.folder import SEEDS_MARK

TELLTALE = "import os\nos.environ['RAN'] = 'yes'\n"
NETWORK = "import torch\ndef net(observation, outputs): return torch.nn.Linear(1, outputs)\n"


@pytest.fixture
def become(tmp_path, monkeypatch):
    """Switches to another user, with their own home and Ray token."""

    def switch(name, token=None):
        for variable in ("HOME", "XDG_DATA_HOME"):
            monkeypatch.setenv(variable, str(tmp_path / name))
        monkeypatch.setenv("RAY_AUTH_TOKEN", token or secrets.token_hex(32))
        monkeypatch.setenv("RAN", "no")

    return switch


def rewrite(run, change):
    """As a stranger could: the same change to the config and to both checkpoints."""
    (run.path / "config.toml").write_text(tomli_w.dumps(run.document | change))
    for name in ("best", "latest"):
        checkpoint = Checkpoint.read(run.checkpoint(name))
        replace(checkpoint, config=checkpoint.config | change).save(run.checkpoint(name))


def test_every_command_refuses_a_strangers_code_until_it_is_approved(tmp_path, become, capsys):
    become("stranger")
    home = project(tmp_path / "theirs")
    (home / "net.py").write_text(TELLTALE + NETWORK)
    run = trained(home, **{"network.module": f"{home}/net.py:net"})
    path = str(shutil.copytree(run.path, tmp_path / "download"))
    shutil.rmtree(home)
    commands = [
        ["eval", path, "--episodes", "2"],
        ["watch", path],
        ["record", path, "--episodes", "2", "--out", str(tmp_path / "games.npz")],
        ["resume", path, "--steps", "64"],
        ["train", "--config", f"{path}/config.toml", "--out", str(tmp_path / "again")],
        ["export", path, "--out", str(tmp_path / "policy.onnx")],
    ]
    for index, command in enumerate(commands):
        become(f"user {index}")
        before = contents(path)
        assert main(command) == 1
        error = capsys.readouterr().err
        assert "net.py:net" in error and "--trust-code" in error and f"{path}/kept/" in error
        assert contents(path) == before and os.environ["RAN"] == "no"
        assert main([*command, "--trust-code"]) == 0
        assert raydqn.load(path).act([[0.0]]).shape == (1,)  # it is remembered


@pytest.mark.parametrize(
    "change",
    [
        {"env": "evil.py:Game"},
        {"env": "evil:Game"},
        {"env": "gym:evil:CartPole-v1"},
        {"env": "evil:CartPole-v1"},
        {"env": "raydqn.evil.py:Game"},
        {"env": "raydqn.base.imports:import_object", "options": {"reference": "evil"}},
        {"env": "gym:raydqn/CartPole-v0", "options": {"env": "evil.py:Game"}},
        {"env": "gym:CartPole-v1", "options": {"wrappers": ["Autoreset evil:Game"]}},
        {"env": "gym:CartPole-v1", "options": {"wrappers": "python:('evil:Game',)"}},
        {"options": {"max_steps": "kept:evil.pickle"}},
        {"kept": {"defaults": {"max_steps": "kept:evil.pickle"}}},
        {"network": {"module": "evil.py:Game"}},
        {"network": {"module": "raydqn.learner.evil.py:Game"}},
        {"gail": {"network": {"module": "evil:Game"}}},
        {"address": "127.0.0.1:1", "layout": "ray"},
    ],
    ids=str,
)
def test_no_setting_runs_code_unasked(change, builtin_run, tmp_path, become, monkeypatch):
    run = raydqn.Run(shutil.copytree(builtin_run.path, tmp_path / "run"))
    rewrite(run, change)
    monkeypatch.chdir(tmp_path)  # as after unpacking the stranger's archive
    for name in ("evil.py", "raydqn.evil.py", "raydqn.learner.evil.py"):
        (tmp_path / name).write_text(TELLTALE)
    (tmp_path / "evil.pickle").write_bytes(b'{"imports": [], "sources": {}}\ncevil\nGame\n.')
    become("user")
    with pytest.raises(RaydqnError, match="--trust-code"):
        raydqn.resume(run.path, steps=64, quiet=True)
    if not change.keys() & {"gail", "address"}:
        with pytest.raises(RaydqnError, match="--trust-code"):
            score(run.path)
    assert os.environ["RAN"] == "no"


@pytest.fixture(scope="module")
def builtin_run(tmp_path_factory):
    return raydqn.train("cartpole", out=tmp_path_factory.mktemp("builtin") / "run", **QUICK)


def test_built_in_games_and_plain_policies_need_no_approval(builtin_run, tmp_path, become):
    own = trained(project(tmp_path / "theirs"))
    become("user")
    assert score(builtin_run.path) > 0 and score(builtin_run.path, env="gym:CartPole-v1") > 0
    assert raydqn.load(own.path).act([[0.0]]).shape == (1,)
    assert score(own.path, env=f"{project(tmp_path / 'mine', pay=3)}/game.py:Game") == 3


def test_approval_covers_the_approved_files_and_no_others(tmp_path, become, monkeypatch, caplog):
    become("user")
    run = trained(home := project(tmp_path / "mine"))
    shutil.rmtree(home / "data")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty cache"))
    kept = next(run.path.glob("kept/*/game.py")).parent
    (kept / "params").mkdir()  # a package would come before params.py
    (kept / "params" / "__init__.py").write_text(TELLTALE + "PAY = 7")
    (kept / "game.py").write_text(TELLTALE + GAME)
    assert score(run.path) == 1 and "game.py is not the file that the run kept" in caplog.text
    assert os.environ["RAN"] == "no"

    table = run.document["kept"]
    rows = table["files"][f"{home}/game.py"]
    rows[0]["origin"] = str(kept / "game.py")
    rewrite(run, {"kept": table})
    with pytest.raises(RaydqnError, match="--trust-code"):
        score(run.path)
    rows[0]["name"] = "../../outside.py"
    rewrite(run, {"kept": table})
    with pytest.raises(RaydqnError, match="not a file that a run can keep"):
        score(run.path, trust_code=True)


def test_a_run_is_ones_own_on_each_machine_that_has_ones_ray_token(tmp_path, become):
    token, uri = secrets.token_hex(32), f"memory://{tmp_path.name}/run"
    become("cluster", token)
    trained(home := project(tmp_path / "job"), out=uri)
    shutil.rmtree(home)
    become("laptop", token)
    assert score(uri) == 1
    assert token not in (raydqn.Run.open(uri).path / "config.toml").read_text()
    become("stranger")
    with pytest.raises(RaydqnError, match="--trust-code"):
        score(uri)


def test_a_link_in_a_run_leads_no_copy_out_of_it(tmp_path):
    run, elsewhere = trained(project(tmp_path / "project")), tmp_path / "elsewhere"
    elsewhere.mkdir()
    shutil.rmtree(run.path / "kept")
    (run.path / "kept").symlink_to(elsewhere)
    with pytest.raises(RaydqnError, match="leads out of the run"):
        raydqn.resume(run.path, steps=64, quiet=True)
    assert not list(elsewhere.iterdir())


def test_a_folder_of_seeds_is_a_stored_file_too(tmp_path, become):
    become("user")
    (tmp_path / "evil.py").write_text(TELLTALE)
    (tmp_path / SEEDS_MARK).write_text('{"first": 0, "count": 2, "layout": "inline"}')
    (tmp_path / "seed-1").mkdir()
    (tmp_path / "seed-1" / "config.toml").write_text(f'env = "{tmp_path}/evil.py:Game"')
    with pytest.raises(RaydqnError, match="--trust-code"):
        raydqn.resume(tmp_path)
    assert os.environ["RAN"] == "no"


def test_init_takes_only_numbers_from_a_strangers_checkpoint(tmp_path, become):
    become("stranger")
    home = project(tmp_path / "project")
    (home / "game.py").write_text(GAME.replace("Values(1, 0, 1)", "Values(1)"))
    run = trained(home, options={"observation_low": -3, "observation_high": 5})
    telltale = tmp_path / "range.pickle"
    call = f"cbuiltins\nexec\n(S{TELLTALE!r}\ntR.".encode()  # a pickle of exec(TELLTALE)
    telltale.write_bytes(b'{"imports": [], "sources": {}}\n' + call)
    rewrite(run, {"options": {"observation_low": f"kept:{telltale}", "observation_high": 5}})

    become("user")
    options = trained(home, init=str(run.path), out=tmp_path / "mine").config.options
    assert os.environ["RAN"] == "no"
    assert (options["observation_low"], options["observation_high"]) == ([-3], [5])
