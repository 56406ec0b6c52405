import pytest
import torch

from raydqn import Values
from raydqn.algorithms.dqn.config import DQNConfig
from raydqn.algorithms.dqn.learner import DQN
from raydqn.kernels.records import Records
from raydqn.kernels.spaces import Spaces
from raydqn.learner.config import NetworkConfig

TOO_HIGH = 1024.0


@pytest.mark.parametrize("follows", [False, True])
def test_no_target_exceeds_the_best_transition_repeated_for_ever(device, follows):
    config = DQNConfig(batch_size=4, burst=1, learning_rate=0, target_tau=0, value_ceiling=True)
    network = NetworkConfig(hidden=(), follow_rewards=follows, precision="float32")
    learner = DQN(config, network, Spaces(Values(1), 2), device)
    online, target = (copy["scores"] for copy in learner.weights.networks)
    learner.weights.values.zero_()
    target.layers[0].bias.detach().fill_(TOO_HIGH)
    if follows:
        online.reward_scales[1] = 1
    learner.prepare()

    def check(rewards, targets):
        batch = Records.zeros(learner.batch.dtype, 4, device)
        batch.reward.copy_(torch.tensor(rewards))
        batch.discount.copy_(torch.tensor([0.5, 0.75, 0.75, 0.0]))
        batch.relative_probability.fill_(1)
        errors = learner.learn(batch, 0.0).error  # the scaled targets, since every Q is 0
        centre, size = online.reward_scales.tolist() if follows else (0, 1)
        expected = [abs(target - centre) / size for target in targets]
        assert errors.tolist() == pytest.approx(expected, rel=1e-4)

    check([3.0, 2.0, -1.0, 5.0], [7, 8, 5, 5])  # the second is worth 8 for ever
    check([-1.0, -1.0, -2.0, -1.0], [3, 5, 4, -1])  # a rare reward is remembered
