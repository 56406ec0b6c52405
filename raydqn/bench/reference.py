"""The workloads on which peers are timed. benchmarks/peers/jax_shapes.py defines them."""

import argparse
import json
import statistics
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raydqn.base.coercion import coerce
from raydqn.cli.flags import add_config_flags, parse
from raydqn.config.settings import Settings, layer

if TYPE_CHECKING:
    from raydqn.learner.policy import Policy
    from raydqn.runs.folder import Run

__all__ = ["add_arguments", "parse", "run"]

SOLVED = 475
SLOTS_FOR_A_SEED = 2**16  # in the replay of each of many seeds
_UNTIL_SOLVED = {"eval.target_return": SOLVED, "eval.every_seconds": 0.02, "eval.max_share": 0.5}
# A CPU makes a sixtieth of the updates, too few for values to spread at a GPU's rate.
TARGET_TAU = {"cpu": 0.3, "cuda": 0.05}
_ENVS = {"cpu": 1024, "cuda": 16384}
_REPORTED = ("steps_per_s", "replay_ratio", "policy_lag", "stale_priority_share", "train_seconds")


def dqn_burst(envs: int, device: str) -> int:
    """Long bursts are faster, until policy lag or the replay's turnover sets a limit."""
    return min(max(2**20 // envs, 1), 64) if device == "cuda" else 8


def _replaying(algo: str, envs: int, device: str) -> Settings:
    """One batch of `envs` samples for each step of all environments."""
    burst = dqn_burst(envs, device)
    return {
        "network.hidden": (256, 256),
        "network.activation": ("relu",),
        "network.normalization": "none",
        "rollout.envs": envs,
        "rollout.steps": burst,
        "replay.capacity": 2**22,
        "replay.ratio": 1.0,
        "replay.warmup": 0,
        "replay.alpha": 0.6,
        f"{algo}.batch_size": envs,
        f"{algo}.burst": burst,
        f"{algo}.n_step": 1,
        f"{algo}.gamma": 0.99,
        f"{algo}.learning_rate": 1e-3,
        f"{algo}.target_tau": TARGET_TAU[device],
        f"{algo}.beta": 0.4,
        f"{algo}.final_beta": 0.4,
    }


def dqn_workload(envs: int, device: str) -> Settings:
    return _replaying("dqn", envs, device) | {
        "network.dueling": True,
        "dqn.first_priority": "top",
        "dqn.huber_delta": 1.0,
        "dqn.greedy_returns": False,
        "dqn.action_gap": 0.0,
        "dqn.ladder_alpha": 7.0,
        "dqn.ladder_opening": 0.0,
    }


def sac_workload(envs: int, device: str) -> Settings:
    return _replaying("sac", envs, device)


def ppo_workload(envs: int, device: str) -> Settings:
    """32 steps for each rollout, then 4 epochs of 4 shuffled minibatches."""
    # A small batch is learned in less time than its messages take, so several must be under way.
    ahead = min(max(2**16 // envs, 1), 3) if device == "cuda" else 1
    return {
        "network.hidden": (64, 64),
        "network.activation": ("tanh",),
        "rollout.envs": envs,
        "rollout.steps": 32,
        "rollout.in_flight": ahead,
        "replay.prefetch": max(ahead, 2),
        "ppo.epochs": 4,
        "ppo.minibatches": 4,
        "ppo.gamma": 0.99,
        "ppo.gae_lambda": 0.95,
        "ppo.entropy": 0.01,
        "ppo.final_entropy": 1.0,
        "ppo.learning_rate": 3e-3,
    }


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--envs", metavar="N", help="16384 on a GPU and 1024 on a CPU by default")
    parser.add_argument("--seeds", metavar="N", help="train N runs, each with so many --envs")
    parser.add_argument("--out", metavar="RUN", help="keep the run in this new folder")
    parser.add_argument("--until-solved", action="store_true", help=f"stop at {SOLVED}")
    parser.add_argument(
        "--take-turns", action="store_true", help="wait for a line before and after the timed part"
    )
    add_config_flags(parser, shown=False)
    parser.epilog = "Any flag of raydqn train is taken too, such as --layout, --seconds and --env."


def run(args: argparse.Namespace) -> None:
    envs = coerce("--envs", args.envs, int | None)
    given = layer(_UNTIL_SOLVED if args.until_solved else {}, args.settings)
    if args.seeds:
        given["seeds"] = coerce("--seeds", args.seeds, int)
    print(json.dumps(measure(args.benchmark, envs, given, args.out, args.take_turns)))


def _pause(word: str) -> None:
    print(word, flush=True)
    sys.stdin.readline()


def measure(
    algo: str,
    envs: int | None,
    given: Settings,
    out: str | None = None,
    take_turns: bool = False,
) -> dict[str, Any]:
    """Train, and report the speed beside each figure that could hide a shortcut."""
    from raydqn.kernels.availability import choose_device
    from raydqn.runs.scoring.evaluation import load
    from raydqn.runs.training import train

    device = choose_device(given.get("device", "auto"))
    envs = _ENVS[device] if envs is None else envs
    workloads = {"dqn": dqn_workload, "ppo": ppo_workload, "sac": sac_workload}
    workload = workloads[algo](max(envs, 1), device)
    common = {
        "algo": algo,
        "rollout.envs": envs,
        "seconds": 5 if device == "cuda" else {"dqn": 45, "ppo": 20, "sac": 45}[algo],
        "network.follow_observations": False,  # the peers do without
        "network.follow_rewards": False,
        "eval.episodes": 256,
        "eval.every_seconds": 1 if device == "cuda" else 2,
        "replay.save_limit_mb": 0,
    }
    if algo != "ppo":  # a frame ahead hides Ray's messages; `inline` keeps the peer's lag
        ahead = device == "cuda" and given.get("layout") != "inline"
        common["rollout.in_flight"] = 2 if ahead else 1
    given = dict(given)
    if seeds := int(given.pop("seeds", 0)):
        common |= {"layout": "inline", "eval.every_seconds": 3600}  # at the end, as the peer does
        common |= {} if algo == "ppo" else {"replay.capacity": SLOTS_FOR_A_SEED}
    env = given.pop("env", "gym:Pendulum-v1" if algo == "sac" else "cartpole")
    if env == "cartpole":  # fixed scales, as the peers have, so nothing is measured
        common |= {f"{algo}.reward_scale": 0.05, f"{algo}.final_rate": 0.02}
        common |= {"options.observation_low": -1.0, "options.observation_high": 1.0}
    settings = layer(workload | common, given)
    if take_turns:
        settings["on_ready"] = lambda: _pause("ready")
        done = cache(lambda: _pause("done"))  # once, though each of several seeds has its record
        settings["callbacks"] = [lambda record: done() if record["progress"] >= 1 else None]
    with tempfile.TemporaryDirectory() as scratch:
        if seeds:
            runs = train(env, seeds=seeds, out=out or Path(scratch), quiet=True, **settings)
            return {"algorithm": algo, "device": device, "envs": envs, **_of_seeds(runs)}
        finished = train(env, out=out or Path(scratch), quiet=True, **settings)
        summary, config = finished.summary, finished.config
        solved = (r for r in finished.metrics if r.get("eval_return_mean", 0) >= SOLVED)
        result = {
            **{"algorithm": algo, "device": device, "layout": config.layout, "envs": envs},
            **{name: round(summary[name], 3) for name in _REPORTED},
            "runner": summary["runner"],
            "solved_s": next((round(record["train_seconds"], 2) for record in solved), None),
            "final_return": finished.metrics[-1].get("eval_return_mean"),
        }
        if env == "cartpole" and config.eval.target_return is None:  # a race ends at its target
            result["gymnasium_return"] = gymnasium_return(load(finished.path))
        return result


def _of_seeds(runs: "list[Run]") -> dict[str, Any]:
    """The rate is that of all runs together."""
    summaries, returns = (
        [r.summary for r in runs],
        [r.metrics[-1]["eval_return_mean"] for r in runs],
    )
    seconds = sum({summary["train_seconds"] for summary in summaries})  # a pack has one clock
    return {
        "seeds": len(runs),
        "steps_per_s": round(sum(summary["env_steps"] for summary in summaries) / seconds),
        "runner": summaries[0]["runner"],
        "final_return": statistics.fmean(returns),
        "solved_share": statistics.fmean(score >= SOLVED for score in returns),
    }


def gymnasium_return(policy: "Policy", episodes: int = 100) -> float:
    """The mean return in Gymnasium's own CartPole-v1."""
    import gymnasium
    import numpy as np

    envs = gymnasium.make_vec("CartPole-v1", episodes)
    observations, _ = envs.reset(seed=0)
    playing, total = np.ones(episodes, bool), 0.0
    state = policy.initial_state(episodes)
    while playing.any():
        actions, state = policy.step(observations, state)
        observations, rewards, terminated, truncated, _ = envs.step(actions)
        total += float(np.sum(rewards * playing))
        playing &= ~(terminated | truncated)
    return total / episodes
