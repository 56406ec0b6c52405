"""Which algorithm goes with which kind of action and of game."""

from raydqn.base.errors import RaydqnError
from raydqn.config.schema import Config
from raydqn.config.settings import Settings, build
from raydqn.kernels.spaces import Spaces

_GENERAL = ("dqn", "sac", "ppo")  # in order of preference; the last takes any action


def paired(given: Settings, spaces: Spaces, thrifty: bool) -> Settings:
    """`given`, with an algorithm that suits the environment's actions. A wrong one is refused.

    `thrifty`: steps are scarce.
    """
    if "algo" not in given:
        memory = build(Config, given).network.memory
        fitting = (algo for algo in _GENERAL if _is_default(algo, spaces, memory, thrifty))
        return {**given, "algo": next(fitting)}
    others = " or ".join(f"--algo {algo}" for algo in _GENERAL if _suits(algo, spaces))
    if not _suits(given["algo"], spaces):
        scaled = spaces.with_action_scale((1.0,) * spaces.action.values)
        if _suits(given["algo"], scaled):
            others += ", or give their size as --network.action-scale"
        raise RaydqnError(
            f"{given['algo']} cannot learn the actions of {given['env']}, which are "
            f"{spaces.action.describe()}; use {others}"
        )
    algorithm = Config(algo=given["algo"]).algorithm_class
    if spaces.players == 2 and not algorithm.has_self_play:
        raise RaydqnError(f"{given['algo']} cannot learn a game for two players; use {others}")
    if spaces.agents > 1 and not algorithm.takes_agents:
        raise RaydqnError(f"{given['algo']} cannot learn with several agents; use {others}")
    return given


def _is_default(algo: str, spaces: Spaces, memory: bool, thrifty: bool) -> bool:
    algorithm = Config(algo=algo).algorithm_class
    if spaces.agents > 1 and algorithm.samples_replay:
        return False  # a replay would hold how the other agents used to act
    if spaces.action.values and algorithm.samples_replay and not thrifty:
        return False  # fresh steps teach values sooner, and more exactly
    return algorithm.suits(spaces) and (algorithm.takes_memory or not memory)


def _suits(algo: str, spaces: Spaces) -> bool:
    return Config(algo=algo).algorithm_class.suits(spaces)
