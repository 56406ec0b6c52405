import pytest
from helpers import TINY

import raydqn
from raydqn.runs.stored.reopening import read_config

BOTH = "[dqn]\ngamma = 0.5\n[ppo]\ngamma = 0.6\n"


@pytest.mark.parametrize(
    ("file", "given", "algo", "warning"),
    [
        ("", {"sac.gamma": 0.5, "ppo.gamma": None}, "sac", ""),
        ("[ppo]\ngamma = 0.5", {}, "ppo", ""),
        (BOTH, {}, None, ""),
        (BOTH, {"algo": "ppo"}, "ppo", ""),
        (BOTH, {"sac.gamma": 0.5}, "sac", ""),
        ("", {"algo": "gail", "ppo.gamma": 0.5}, "gail", ""),
        ('algo = "ppo"', {"dqn.gamma": 0.5, "ppo.epochs": 1}, "ppo", "does not use dqn.gamma"),
        ("", {"dqn.gamma": 0.5, "sac.gamma": 0.5}, None, "dqn and sac, so name one with --algo"),
    ],
)
def test_an_algorithm_s_settings_choose_it_or_are_reported(
    tmp_path, caplog, file, given, algo, warning
):
    (path := tmp_path / "settings.toml").write_text(file)
    assert read_config(path, given).settings.get("algo") == algo
    assert [line.endswith(warning) for line in caplog.messages] == [True] * bool(warning)


def test_a_run_takes_the_implied_algorithm_and_a_resume_keeps_it(tmp_path, caplog):
    run = raydqn.train("cartpole", steps=20_000, ppo={"epochs": 1}, out=tmp_path / "run", **TINY)
    assert (run.config.algo, run.config.ppo.epochs) == ("ppo", 1)
    raydqn.resume(run.path, steps=20_000, dqn={"gamma": 0.5}, quiet=True)
    assert "this run trains with ppo, which does not use dqn.gamma" in caplog.messages
