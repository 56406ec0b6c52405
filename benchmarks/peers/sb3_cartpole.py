"""Stable-Baselines3 on the reference workloads.

Its DQN has no priorities, no double Q and no dueling head, so it does less work than the others.
"""

from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from workload import arguments, report


def main():
    args = arguments(__doc__)
    envs = make_vec_env("CartPole-v1", args.envs, seed=0)
    if args.algorithm == "dqn":
        model = DQN(
            "MlpPolicy",
            envs,
            learning_rate=1e-3,
            buffer_size=2**22,
            learning_starts=0,
            batch_size=args.envs,
            train_freq=1,
            tau=0.05,
            target_update_interval=args.envs,
            policy_kwargs={"net_arch": [256, 256]},
            device=args.device,
        )
    else:
        batch = {"n_steps": 32, "batch_size": 8 * args.envs, "n_epochs": 4}
        model = PPO(
            "MlpPolicy", envs, 3e-3, ent_coef=0.01, vf_coef=0.25, device=args.device, **batch
        )
    report(args, lambda: model.learn(32 * args.envs, reset_num_timesteps=False).num_timesteps)


if __name__ == "__main__":
    main()
