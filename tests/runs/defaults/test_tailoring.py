"""What calibration makes of a user's environment, and what short games do for one that drifts."""

import runpy

import pytest
from helpers import CHECKOUT, TINY

import raydqn
from raydqn import Environment, Values
from raydqn.actors.rollout import Identity
from raydqn.config.schema import Config
from raydqn.config.settings import build
from raydqn.kernels.spaces import Spaces
from raydqn.runs.defaults.calibration import calibrated
from raydqn.runs.defaults.tailoring import described, kinds_of
from raydqn.runs.training import checked_algorithm, resolve

LOST_SALES = f"{CHECKOUT}/examples/lost_sales.py:LostSales"
ROUTING = f"{CHECKOUT}/benchmarks/routing.py:Routing"
SCHEDULING = f"{CHECKOUT}/examples/scheduling.py:Scheduling"
COSTS = runpy.run_path(str(CHECKOUT / "benchmarks" / "lost_sales_costs.py"))


class Picture(Environment):
    actions, max_steps = 2, 10

    def __init__(self, side=8):
        self.observation = Values((side, side, 3), 0, 1, "uint8")

    def step(self, action):
        return float(action), False

    def observe(self, out):
        out[self.steps] = 1


def resolved(env, **given):
    return resolve({"env": env, "device": "cpu", **given})


def test_a_board_gets_plain_layers_and_a_large_image_convolutions():
    board, image = (resolved(f"{__file__}:Picture", **{"options.side": n}) for n in (8, 32))
    assert (board.network.module, board.network.follow_observations) == ("", True)
    assert image.network.module.endswith("ConvNet") and not image.network.follow_observations


def test_only_cheap_steps_get_the_preset_for_boards():
    spaces = Spaces(Values(100), 3)
    assert kinds_of(spaces, thrifty=False) == ("wide", "board")
    assert kinds_of(spaces, thrifty=True) == ("wide",)
    assert kinds_of(Spaces(Values(4), 3), thrifty=False) == ()


def test_a_run_says_in_one_line_what_it_chose():
    assert described(resolved(LOST_SALES)) == (
        "network 64 x 64 relu, observation scales follow the policy, "
        "reward scales follow the policy, discount 0.999, games start short"
    )
    assert described(resolved("cartpole")) == (
        "network 64 x 64 relu with layer norm, observation scales follow the policy, "
        "reward scales follow the policy, discount 0.99"
    )
    assert described(resolved("minefield", algo="tabular")) == (
        "network QTable, observation scales are fixed, rewards x 1, discount 0.9"
    )


def test_scales_that_the_user_states_stay_as_they_are():
    stated = {"options.observation_low": 0, "options.observation_high": 9, "dqn.reward_scale": 2}
    network = resolved(SCHEDULING, **stated).network
    assert not (network.follow_observations or network.follow_rewards)


def test_a_small_budget_of_steps_is_learned_from_more_often():
    epochs = [resolved(SCHEDULING, algo="ppo", steps=steps).ppo.epochs for steps in (1e4, 1e8)]
    assert epochs == [4, 1]


def test_games_start_short_only_where_costs_build_up():
    assert resolved(SCHEDULING).rollout.short_games == 0
    config = resolved(LOST_SALES, algo="ppo")
    assert max(config.options["observation_high"]) < 300  # random play piles up thousands

    rollout = checked_algorithm(config).rollout(Identity())
    rollout.prepare()

    def most_stock(progress):
        rollout.receive(rollout.weights.values.clone(), 0, progress)
        for _ in range(8):
            rollout.collect()
        return rollout.envs.obs[:, 0].mean().item() / 5  # which random orders add in a step

    assert most_stock(0.0) == pytest.approx(config.rollout.steps, rel=0.2)
    assert most_stock(0.5) == pytest.approx(9 * config.rollout.steps, rel=0.2)


@pytest.mark.parametrize(
    ("env", "options", "norm"),
    [(ROUTING, {}, "none"), (LOST_SALES, {"options.penalty": 39, "options.lead": 4}, "layer")],
)
def test_dqn_on_a_gpu_has_no_norm_where_no_fixed_action_stops_a_build_up(env, options, norm):
    given = {"env": env, "device": "cuda", **options}
    config = build(Config, calibrated(given, "cuda", local=False))
    assert config.rollout.short_games > 0
    assert (config.network.normalization, config.dqn.value_ceiling) == (norm, norm == "none")


def test_init_brings_the_network_that_its_weights_need(tmp_path):
    network = {"hidden": [24], "activation": ["tanh"], "normalization": "rms"}
    run = raydqn.train(ROUTING, out=tmp_path, steps=1, network=network, **TINY)
    assert resolved(ROUTING, init=str(run.path)).network == run.config.network


def test_the_exact_cost_of_a_base_stock_policy_is_the_published_one():
    def up_to_16(seen):
        return (16 - seen.sum(1)).clip(0, 20).astype(int)

    assert COSTS["long_run_cost"](up_to_16, 4, 2) == pytest.approx(4.64, abs=0.005)


def test_default_ppo_comes_near_the_least_cost_of_lost_sales(tmp_path, device):
    given = {**TINY, "device": device.type, "steps": 1e6 if device.type == "cpu" else 5e7}
    run = raydqn.train(LOST_SALES, algo="ppo", out=tmp_path, ppo={"epochs": 1}, **given)
    cost = COSTS["long_run_cost"](raydqn.load(run.checkpoint("latest")).act, 4, 2)
    assert 0.9995 < cost / COSTS["LEAST"][4, 2] < 1.02


@pytest.mark.parametrize(
    ("steps", "capacity"), [(10**5, 2**17), (3 * 10**6, 500_000), (10**8, 2**20)]
)
def test_a_long_replay_for_a_stock_follows_the_budget(steps, capacity):
    given = {"env": LOST_SALES, "device": "cpu", "steps": steps}
    config = resolve(given)
    assert (config.replay.capacity, config.network.normalization) == (capacity, "none")
