"""Settings of the networks, and those that all gradient learners have."""

from dataclasses import dataclass
from typing import Literal

from raydqn.base.options import option

SEARCH_WIDTH = 3  # by default, the actions that a search follows further from each position
Activation = Literal["relu", "leaky_relu", "mish", "swish", "tanh"]


@dataclass(frozen=True)
class NetworkConfig:
    hidden: tuple[int, ...] = option((256, 256), "width of each hidden layer", 1, 2**15)
    activation: tuple[Activation, ...] = option(("relu",), "one for all layers, or one for each")
    dueling: bool = option(False, "split the output into a value and advantages")
    normalization: Literal["none", "layer", "rms"] = option("none", "before each activation")
    noisy: bool = option(False, "explore through learned noise in each layer after the first")
    attention: bool = option(False, "weigh the features with a learned gate")
    follow_observations: bool = option(False, "keep scaling them to what the policy meets")
    follow_rewards: bool = option(False, "keep centring and scaling them as the policy improves")
    action_scale: tuple[float, ...] = option(
        (), "the size of continuous actions, where their bounds are far wider", 0, 1e30
    )
    history: int = option(0, "show the last so many observations and actions", 0, 1024)
    memory: bool = option(False, "add a recurrent cell, for PPO")
    memory_size: int = option(256, "numbers in that cell's state, in steps of 64", 1, 2**14)
    module: str = option("", "a network of your own, as file.py:Name or module:Name", names="code")
    precision: Literal["bf16", "float32"] = option("bf16", "on the GPU; the CPU uses float32")
    fused: bool = option(True, "use the fastest runner that takes the network, and not autograd")


@dataclass(frozen=True)
class LearningConfig:
    learning_rate: float = option(1e-3, "Adam's step size at the start", 0, 1)
    final_rate: float = option(0.02, "share of the learning rate left at the budget's end", 0, 1)
    adam_epsilon: float = option(1e-8, "added to Adam's denominator", 1e-16, 1)
    max_grad_norm: float = option(10.0, "gradients are scaled down to this norm", 1e-6)
    gamma: float = option(0.99, "discount for each step", 0, 1)
    reward_scale: float = option(1.0, "multiplies rewards for learning, not for reports", 0)


@dataclass(frozen=True)
class OffPolicyConfig(LearningConfig):
    batch_size: int = option(256, "samples in each update", 1, 2**24)
    burst: int = option(16, "updates between two messages to the replay", 1, 1024)
    n_step: int = option(3, "steps summed into each return", 1, 256)
    target_tau: float = option(0.01, "share by which the target moves; 1 copies", 0, 1)
    target_period: int = option(1, "updates between two moves of the target", 1)
    beta: float = option(0.4, "exponent of the importance weights at the start", 0, 1)
    final_beta: float = option(1.0, "that exponent at the budget's end", 0, 1)

    @property
    def both_masks(self) -> bool:
        """Whether the loss needs the legal actions before a step, as well as those after it."""
        return False
