"""RLlib on the reference workloads, with a runner on each core but the learner's."""

import os

from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from workload import arguments, report

from raydqn.layouts.ray.start import connected


def configure(args):
    runners = max(min(len(os.sched_getaffinity(0)) - 1, 12), 1)
    if args.algorithm == "dqn":
        replay = {"type": "PrioritizedEpisodeReplayBuffer", "alpha": 0.6, "beta": 0.4}
        steps, layers = 1, {"fcnet_hiddens": [256, 256], "fcnet_activation": "relu"}
        layers["head_fcnet_hiddens"] = []
        config = DQNConfig().training(
            lr=1e-3,
            train_batch_size_per_learner=args.envs,
            replay_buffer_config=replay | {"capacity": 2**22},
            num_steps_sampled_before_learning_starts=0,
            target_network_update_freq=args.envs,
            tau=0.05,
        )
    else:
        steps, layers = 32, {"fcnet_hiddens": [64, 64], "vf_share_layers": False}
        config = PPOConfig().training(
            lr=3e-3,
            train_batch_size_per_learner=32 * args.envs,
            minibatch_size=8 * args.envs,
            num_epochs=4,
            lambda_=0.95,
            clip_param=0.2,
            entropy_coeff=0.01,
            vf_loss_coeff=0.25,
            use_kl_loss=False,
        )
    config.environment("CartPole-v1").rl_module(model_config=layers)
    config.learners(num_gpus_per_learner=int(args.device == "cuda"))
    return config.env_runners(
        num_env_runners=runners,
        num_envs_per_env_runner=args.envs // runners,
        rollout_fragment_length=steps if args.algorithm == "dqn" else "auto",
    )


def main():
    args = arguments(__doc__)
    with connected(""):  # a private Ray, on loopback
        algorithm = configure(args).build_algo()
        report(args, lambda: algorithm.train()["env_runners"]["num_env_steps_sampled_lifetime"])
        algorithm.stop()


if __name__ == "__main__":
    main()
