import pytest
import torch
from torch.nn import functional

from raydqn import Environment, RaydqnError, Values, state
from raydqn.actors.rollout import Identity
from raydqn.base.values import reference_to
from raydqn.config.settings import flatten
from raydqn.layouts.base import Start
from raydqn.layouts.inline import InlineLayout
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks.mlp import MLP, NoisyLinear
from raydqn.learner.policy import Policy
from raydqn.runs.training import checked_algorithm, resolve


class Parity(Environment):
    """Say whether two signs agree. No linear function of the observation can."""

    observation = Values(2, low=-1, high=1)
    actions = 2
    signs = state(int, 2)

    def reset(self):
        self.signs[:] = 2 * self.randint(0, 1) - 1, 2 * self.randint(0, 1) - 1

    def step(self, action):
        return float(action == (self.signs[0] == self.signs[1])), True

    def observe(self, out):
        out[:] = self.signs[0], self.signs[1]


def algorithm(device, **settings):
    given = {
        "env": reference_to(Parity),
        "device": device.type,
        "layout": "inline",
        "steps": 12_000,
        "network": {"hidden": (32, 32), "activation": ("relu",), "normalization": "layer"},
        "rollout": {"envs": 128, "steps": 4},
        "replay": {"capacity": 4096, "warmup": 512, "ratio": 1.0},
        "dqn": {"batch_size": 128, "burst": 4, "learning_rate": 1e-2},
        "eval": {"episodes": 64},
    }
    return checked_algorithm(resolve(flatten(given) | flatten(settings)))


def mlp(device, **options):
    torch.manual_seed(0)
    return MLP(NetworkConfig(hidden=(8, 8), **options), 4, 3).to(device), torch.randn(
        64, 4, device=device
    )


ACTIVATIONS = {
    "relu": lambda x: x.clamp(min=0),
    "leaky_relu": lambda x: torch.where(x > 0, x, 0.01 * x),
    "mish": lambda x: x * (1 + x.exp()).log().tanh(),
    "swish": lambda x: x / (1 + (-x).exp()),
}


@pytest.mark.parametrize("names", [("mish", "swish"), ("leaky_relu", "relu"), ("swish",)])
def test_each_layer_has_its_activation(device, names):
    network, x = mlp(device, activation=names)
    first, second, last = network.layers
    expected = last(ACTIVATIONS[names[-1]](second(ACTIVATIONS[names[0]](first(x)))))
    torch.testing.assert_close(network(x), expected)


def test_a_wrong_number_of_activations_is_refused():
    with pytest.raises(RaydqnError, match="needs one name or 2, not 3"):
        mlp("cpu", activation=("relu",) * 3)


@pytest.mark.parametrize("kind", ["layer", "rms"])
def test_normalization_comes_before_each_activation(device, kind):
    network, x = mlp(device, normalization=kind)
    hidden = x
    for layer in network.layers[:-1]:
        hidden = layer(hidden)
        hidden = hidden - hidden.mean(1, keepdim=True) if kind == "layer" else hidden
        hidden = (hidden / hidden.square().mean(1, keepdim=True).sqrt()).relu()
    torch.testing.assert_close(network(x), network.layers[-1](hidden), atol=1e-3, rtol=0)


@torch.no_grad()
def test_a_closed_gate_hides_its_feature(device):
    network, x = mlp(device, attention=True)
    network.gate.weight.zero_()
    network.gate.bias.copy_(torch.tensor([-100.0, 0, 0, 0]))
    gated = network(x)
    network.gate, x[:, 0] = None, 0
    torch.testing.assert_close(gated, network(x))


@torch.no_grad()
def test_noise_has_the_factorised_variance(device):
    torch.manual_seed(0)
    layer, x = NoisyLinear(4, 3).to(device), torch.ones(40_000, 4, device=device)
    mean = functional.linear(x[0], layer.weight, layer.bias)
    layer.explores = True
    # Each factor, sign(e) * sqrt(|e|), has the variance E|e|; every sigma starts at 0.25.
    factor = (2 / torch.pi) ** 0.5
    variance = torch.full_like(mean, 0.25**2 * factor * (4 * factor + 1))
    torch.testing.assert_close(torch.var_mean(layer(x), 0), (variance, mean), atol=0.01, rtol=0)


def test_actors_draw_new_noise_and_a_policy_has_none(device):
    torch.manual_seed(0)
    noisy = algorithm(device, network={"noisy": True}, dqn={"epsilon": 0.0})
    rollout = noisy.rollout(Identity())
    rollout.prepare()
    scores = []
    for _ in range(2):
        rollout.envs.reset(rollout._seeds)
        rollout.collect()
        scores.append(rollout._taken_q.clone())
    assert (scores[0] != scores[1]).float().mean() > 0.9
    policy = Policy(noisy.spaces, noisy.config.network)
    assert torch.equal(*(policy.scores(torch.ones(8, 2)) for _ in range(2)))


@pytest.mark.parametrize(
    ("schedule", "epsilons"),
    [("linear", (0.8, 0.5, 0.2, 0.2)), ("exponential", (0.8, 0.4, 0.2, 0.2)), ("ladder", None)],
)
def test_exploration_follows_its_schedule(device, schedule, epsilons):
    dqn = {"epsilon_schedule": schedule, "epsilon": 0.8, "final_epsilon": 0.2, "epsilon_decay": 0.5}
    dqn |= {"ladder_alpha": 7, "ladder_opening": 0.5}
    sizes = {"rollout": {"envs": 4096}, "replay": {"capacity": 2**14}}
    rollout = algorithm(device, dqn=dqn, **sizes).rollout(Identity())
    rollout.prepare()
    rungs = 0.8 ** (1 + 7 * torch.arange(4096) / 4096)
    ladder = [(rungs**opened).mean().item() for opened in (0, 0.5, 1, 1)]
    # With equal scores the greedy action is 0, so half of the random actions show.
    zeros = torch.zeros_like(rollout.weights.values)
    for progress, epsilon in zip((0, 0.25, 0.5, 1), epsilons or ladder, strict=True):
        rollout.receive(zeros, 0, progress)
        rollout.collect()
        assert 2 * rollout.records.action.float().mean().item() == pytest.approx(epsilon, abs=0.025)


@pytest.mark.parametrize("strength", [0.0, 1.0])
def test_the_learning_rate_drops_while_the_error_is_volatile(device, strength):
    torch.manual_seed(0)
    dqn = {"volatility_damping": strength, "learning_rate": 1e-5, "burst": 1, "reward_scale": 1}
    learner = algorithm(device, dqn=dqn).learner()
    learner.prepare()

    def after(rewards):
        """The rate that is reported and the median step that is taken, over the undamped rate."""
        for reward in rewards:
            learner.batch.reward.fill_(reward)
            before = learner.weights.values[0].clone()
            learner.learn(learner.batch, 0)
        moved = (learner.weights.values[0] - before).abs()
        step = moved[moved > 0].median().item()
        return learner.metrics()["learning_rate"] / 1e-5, step / 1e-5

    calm, wild = [10, 10.1] * 15, [10, 20] * 3
    assert after(calm) == pytest.approx((1, 1), abs=0.2)
    assert max(after(wild)) < 0.1 if strength else after(wild) == pytest.approx((1, 1), abs=0.2)
    assert after(calm) == pytest.approx((1, 1), abs=0.2)


@pytest.mark.parametrize(
    "settings",
    [
        {"network.noisy": True, "dqn.epsilon": 0.0},
        {"network.activation": ("mish", "swish")},
        {"network.activation": ("leaky_relu",)},
        {"network.normalization": "layer"},
        {"network.normalization": "rms"},
        {"network.attention": True},
        {"dqn.epsilon_schedule": "linear"},
        {"dqn.epsilon_schedule": "exponential"},
        {"dqn.volatility_damping": 1.0},
    ],
    ids=str,
)
def test_each_option_learns(device, settings):
    layout = InlineLayout(algorithm(device, **settings), Start(key=0))
    first = layout.snapshot()[0]
    layout.train(0, float("inf"))
    assert layout.evaluate().figures["return_mean"] == 1
    last = layout.snapshot()[0]
    assert [n for n in first if n.startswith("online.") and (first[n] == last[n]).all()] == []
