"""Settings of the networks and the algorithms."""

from dataclasses import dataclass
from typing import Literal

from raydqn.kernels.options import option

Activation = Literal["relu", "leaky_relu", "mish", "swish", "tanh"]


@dataclass(frozen=True)
class NetworkConfig:
    hidden: tuple[int, ...] = option((256, 256), "width of each hidden layer", 1, 2**15)
    activation: tuple[Activation, ...] = option(("relu",), "one for all layers, or one for each")
    dueling: bool = option(False, "split the output into a value and advantages")
    normalization: Literal["none", "layer", "rms"] = option("none", "before each activation")
    noisy: bool = option(False, "explore through learned noise in each layer after the first")
    attention: bool = option(False, "weigh the features with a learned gate")
    module: str = option("", "a network of your own, as file.py:Name or module:Name")
    precision: Literal["bf16", "float32"] = option("bf16", "on the GPU; the CPU uses float32")
    fused: bool = option(True, "use the fused GPU or CPU passes where the network fits them")


@dataclass(frozen=True)
class LearningConfig:
    learning_rate: float = option(1e-3, "Adam's step size at the start", 0, 1)
    final_rate: float = option(0.02, "share of the learning rate left at the budget's end", 0, 1)
    adam_epsilon: float = option(1e-8, "added to Adam's denominator", 1e-16, 1)
    max_grad_norm: float = option(10.0, "gradients are scaled down to this norm", 1e-6)
    gamma: float = option(0.99, "discount for each step", 0, 1)
    reward_scale: float = option(1.0, "multiplies rewards for learning, not for reports", 0)


@dataclass(frozen=True)
class DQNConfig(LearningConfig):
    batch_size: int = option(256, "samples in each update", 1, 2**24)
    burst: int = option(16, "updates between two messages to the replay", 1, 1024)
    n_step: int = option(3, "steps summed into each return", 1, 256)
    huber_delta: float = option(1.0, "errors beyond this count linearly", 1e-6)
    pessimism: float = option(1.0, "weight of errors where Q is too high; above 1 avoids risk", 0)
    target_tau: float = option(0.01, "share by which the target moves; 1 copies", 0, 1)
    target_period: int = option(1, "updates between two moves of the target", 1)
    beta: float = option(0.4, "exponent of the importance weights at the start", 0, 1)
    final_beta: float = option(1.0, "that exponent at the budget's end", 0, 1)
    first_priority: Literal["td", "top"] = option("td", "the actor's TD error, or the highest yet")
    epsilon: float = option(0.4, "exploration: the ladder's top, or where a decay starts", 0, 1)
    epsilon_schedule: Literal["ladder", "linear", "exponential"] = option(
        "ladder", "a fixed epsilon for each environment, or one that decays for all"
    )
    ladder_alpha: float = option(7.0, "the ladder ends at epsilon ** (1 + this)", 0)
    final_epsilon: float = option(0.02, "where a decay ends", 1e-9, 1)
    epsilon_decay: float = option(0.5, "share of the budget that a decay takes", 1e-9, 1)
    volatility_damping: float = option(
        0.0, "how hard the learning rate drops when the TD error turns volatile; 0 is off", 0, 10
    )


@dataclass(frozen=True)
class PPOConfig(LearningConfig):
    max_grad_norm: float = option(0.5, "gradients are scaled down to this norm", 1e-6)
    adam_epsilon: float = option(1e-5, "added to Adam's denominator", 1e-16, 1)
    gae_lambda: float = option(0.95, "decay of generalised advantage estimation", 0, 1)
    epochs: int = option(4, "passes over each batch of rollouts", 1, 64)
    minibatches: int = option(4, "updates in each pass", 1, 1024)
    clip: float = option(0.2, "how far the probability ratio may move", 1e-6, 10)
    entropy: float = option(0.01, "weight of the entropy bonus at the start", 0)
    final_entropy: float = option(1.0, "share of that weight left at the budget's end", 0, 1)
    value_weight: float = option(0.25, "weight of the squared value error", 0)
    max_lag: int = option(4, "rollouts older than this many batches are dropped", 3, 1024)
