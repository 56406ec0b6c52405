"""Which presets and which network suit an environment's spaces."""

from raydqn.checkpoints import Checkpoint, find_policy
from raydqn.config.migrations import migrated
from raydqn.config.schema import Config
from raydqn.config.settings import Settings
from raydqn.kernels.spaces import Spaces, Values, flat
from raydqn.learner.networks.convolution import ConvNet, is_image
from raydqn.learner.networks.parts import PartsNet, has_grid

_FEW_FEATURES = 64
_LARGEST_BOARD = 2048  # values; plain layers learn a smaller image sooner, if steps are cheap
_SHAPING = (
    "hidden",
    "activation",
    "dueling",
    "normalization",
    "noisy",
    "attention",
    "action_scale",
)
_CONV_NET, _PARTS_NET = (f"{net.__module__}:{net.__name__}" for net in (ConvNet, PartsNet))
_REMEMBERING = ("network.history", "network.memory", "network.memory_size")
_FOLLOWING = ("network.follow_observations", "network.follow_rewards")


def kinds_of(spaces: Spaces, thrifty: bool) -> tuple[str, ...]:
    """The presets that an environment's spaces call for, the weightiest last."""
    wide, alone = spaces.observation.features > _FEW_FEATURES, spaces.players == spaces.agents == 1
    applies = {
        "wide": wide,
        "board": wide and alone and not (thrifty or spaces.action.values),
        "values": not spaces.action.choices,
        "players": spaces.players == 2,
        "agents": spaces.agents > 1 and not spaces.action.values,
    }
    return tuple(kind for kind in applies if applies[kind])


def network_for(config: Config, spaces: Spaces, given: Settings, thrifty: bool) -> Settings:
    """`thrifty`: steps are scarce, so the fewer that a network needs, the better."""
    found: Settings = {}
    observation, module = spaces.observation, config.network.module
    convolves = not module and (thrifty or observation.features > _LARGEST_BOARD)
    if convolves and has_grid(observation):
        module = found["network.module"] = _PARTS_NET
    elif convolves and is_image(observation):
        module = found["network.module"] = _CONV_NET
    # Only the plain network can make up for a scale that moves, and what a user states stays.
    is_plain = not (module or config.network.attention)
    if (
        not (is_plain and isinstance(flat(observation), Values))
        or "options.observation_low" in given
    ):
        found["network.follow_observations"] = False
    if f"{config.algorithm_class.sections[0]}.reward_scale" in given:
        found["network.follow_rewards"] = False
    return found


def inherited_memory(config: Config) -> Settings:
    """Weights to start from remember what they did. The algorithm and the sizes depend on that."""
    stored = _settings_of(config.init)
    if not (stored.get("network.history") or stored.get("network.memory")):
        return {}
    return {key: stored[key] for key in _REMEMBERING if key in stored}


def inherited_network(config: Config) -> Settings:
    """Weights to start from need the network that learned them, whatever today's default is."""
    stored = _settings_of(config.init)
    found = {key: stored[key] for name in _SHAPING if (key := f"network.{name}") in stored}
    if stored.get("network.module") in ("", _CONV_NET, _PARTS_NET):  # any other is the user's code
        found["network.module"] = stored["network.module"]
    return found | {key: True for key in _FOLLOWING if stored.get(key)}


def described(config: Config) -> str:
    """One line on the network, the scales and the horizon that a run has."""
    network, learning = config.network, config.algorithm_class.learning(config)
    layers = " x ".join(map(str, network.hidden)) + " " + "/".join(network.activation)
    if network.normalization != "none":
        layers += f" with {network.normalization} norm"
    name = network.module.rpartition(":")[2] or (layers if network.hidden else "linear")
    observations = "follow the policy" if network.follow_observations else "are fixed"
    rewards = f"x {getattr(learning, 'reward_scale', 1):g}"
    first = config.rollout.first_gamma
    parts = [
        f"network {name}" + " and memory" * network.memory,
        f"observation scales {observations}",
        "reward scales follow the policy" if network.follow_rewards else f"rewards {rewards}",
        f"discount {learning.gamma:g}" + (f" after {first:g} at first" if first else ""),
    ]
    if config.rollout.finite_horizon:
        parts.append("the time limit is an ending")
    if network.action_scale:
        parts.append("action scale " + " ".join(f"{size:g}" for size in network.action_scale[:8]))
    return ", ".join(parts + ["games start short"] * bool(config.rollout.short_games))


def _settings_of(policy: str) -> Settings:
    return migrated(Checkpoint.read(find_policy(policy)).config)
