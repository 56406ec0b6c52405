"""Time to Gymnasium's threshold on LunarLander, for raydqn and for Stable-Baselines3.

python benchmarks/lunar_lander.py {raydqn,sb3} [--algo ppo] [--seeds N] [--seconds S]

It needs `pip install box2d`. raydqn has its defaults. Stable-Baselines3 has the settings that its
RL Baselines3 Zoo gives for this environment. Each stops at its first greedy evaluation of 32
episodes that averages 200. Times are from the call to the stop, with start-up and evaluations, and
the policy is then scored on 100 other episodes.
"""

import argparse
import tempfile
import time
from pathlib import Path

import raydqn

ID, THRESHOLD, EPISODES, FINAL_EPISODES = "LunarLander-v3", 200, 32, 100
ZOO = {
    "ppo": {
        **{"n_steps": 1024, "batch_size": 64, "n_epochs": 4},
        **{"gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01},
    },
    "dqn": {
        **{"learning_rate": 6.3e-4, "batch_size": 128, "buffer_size": 50_000, "learning_starts": 0},
        **{"gamma": 0.99, "target_update_interval": 250, "train_freq": 4, "gradient_steps": -1},
        **{"exploration_fraction": 0.12, "exploration_final_eps": 0.1},
        "policy_kwargs": {"net_arch": [256, 256]},
    },
}
ZOO_ENVS, ZOO_STEPS = {"ppo": 16, "dqn": 1}, {"ppo": 1_000_000, "dqn": 100_000}
EVALUATIONS = 20  # over those steps


def with_raydqn(algo, seed, seconds):
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        settings = {"algo": algo, "seed": seed, "seconds": seconds, "eval.target_return": THRESHOLD}
        run = raydqn.train(ID, out=Path(folder, "run"), quiet=True, **settings)
        spent, score = time.perf_counter() - began, raydqn.evaluate(run.path, FINAL_EPISODES)
        reached = run.summary["best"]["return_mean"] >= THRESHOLD
        return reached, spent, run.summary["env_steps"], score["return_mean"]


def with_sb3(algo, seed, seconds):
    import stable_baselines3
    from stable_baselines3.common.callbacks import (
        ConvertCallback,
        EvalCallback,
        StopTrainingOnRewardThreshold,
    )
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    began, judged = time.perf_counter(), make_vec_env(ID, 16, seed=10**6)
    envs = make_vec_env(ID, ZOO_ENVS[algo], seed=100 * seed)
    model = getattr(stable_baselines3, algo.upper())("MlpPolicy", envs, seed=seed, **ZOO[algo])
    every = ZOO_STEPS[algo] // EVALUATIONS // ZOO_ENVS[algo]
    stop = StopTrainingOnRewardThreshold(THRESHOLD)
    judge = EvalCallback(judged, stop, n_eval_episodes=EPISODES, eval_freq=every, verbose=0)
    clock = ConvertCallback(lambda *_: not seconds or time.perf_counter() - began < seconds)
    model.learn(ZOO_STEPS[algo], [judge, clock])
    spent, score = time.perf_counter() - began, evaluate_policy(model, judged, FINAL_EPISODES)[0]
    return judge.best_mean_reward >= THRESHOLD, spent, model.num_timesteps, score


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=("raydqn", "sb3"))
    parser.add_argument("--algo", choices=tuple(ZOO), default="dqn")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--seconds", type=float, help="a budget; by default, each library's own")
    args = parser.parse_args()
    print("seed  reached  seconds    steps  final return")
    for seed in range(args.seeds):
        train = with_raydqn if args.library == "raydqn" else with_sb3
        reached, seconds, steps, score = train(args.algo, seed, args.seconds)
        print(f"{seed:4}  {reached!s:7} {seconds:8.1f} {steps:8.0f} {score:13.1f}", flush=True)


if __name__ == "__main__":
    main()
