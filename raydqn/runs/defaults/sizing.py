"""Lowers a preset's sizes where they would not fit the memory, or the time that a run has.

Presets count transitions, and assume small ones, a quick environment and a large machine.
"""

import math

from raydqn.actors.records import transition_fields
from raydqn.actors.segments import Segments
from raydqn.base.devices import device_type
from raydqn.base.errors import RaydqnError
from raydqn.config.schema import Config
from raydqn.config.settings import Settings
from raydqn.envs.random_play import RandomPlay
from raydqn.kernels.records import schema
from raydqn.kernels.spaces import Spaces

# Shares of a device's memory. Some ten frames and a few bursts are on their way at any time.
_REPLAY_SHARE, _FRAME_SHARE, _BURST_SHARE = 1 / 4, 1 / 64, 1 / 32
# Bytes, however large the machine is. A built-in problem's preset knows better.
_MOST_REPLAY = {"cpu": 2**30, "cuda": 2**33}
_MOST_BURST = {"cpu": 2**27, "cuda": 2**29}
_MOST_FRAME = 2**27
_BYTES_PER_WEIGHT = 64  # in the learner with its moments, in the actors, and in a checkpoint
_FRAMES_IN_A_RUN, _REPLAYS_IN_A_RUN, _WARMUP_SHARE = 24, 6, 0.1
_FEWEST_UPDATES, _HIGHEST_RATIO = 400, 64.0  # a few steps are each learned from more often
_PLENTY_OF_FRAMES, _QUICK_STEPS_PER_S, _MOST_REUSE = 256, 4e5, 4
_FEWEST_ENVS, _FEWEST_STEPS, _FEWEST_EPISODES = 4, 4, 2
_FEWEST_IN_A_PACK, _FEWEST_EPISODES_IN_A_PACK, _FRAMES_IN_A_PACK_S_REPLAY = 128, 256, 4


def sizes_for_memory(
    config: Config, spaces: Spaces, memory: dict[str, float], tuned: bool
) -> Settings:
    """`memory` has each device's bytes. `tuned`: the preset was made for this very environment."""
    whole = schema({**transition_fields(spaces), "mask": ("uint8", spaces.mask_bytes)})
    segments = Segments.of(config.rollout, spaces)
    stored = segments.packed(whole) if segments else whole

    def fitting(device: str, share: float, most: float, size: int = whole.itemsize) -> int:
        room = min(memory[device] * share, math.inf if tuned else most, 2**62)
        return max(int(room // size), 1)

    learner = device_type(config.device)
    replay = learner if config.replay.device == "auto" else config.replay.device
    frame = fitting(learner, _FRAME_SHARE, _MOST_FRAME)
    burst = fitting(learner, _BURST_SHARE, _MOST_BURST[learner])
    kept = fitting(replay, _REPLAY_SHARE, _MOST_REPLAY[replay], stored.itemsize)
    capacity = min(config.replay.capacity, kept)
    sizes = {
        "rollout.envs": min(config.rollout.envs, max(frame // config.rollout.steps, 1)),
        "replay.capacity": capacity,
        "replay.warmup": min(config.replay.warmup, capacity, max(frame, burst)),
        "eval.episodes": min(config.eval.episodes, burst),
    }
    algorithm = config.algorithm_class
    learning, section = algorithm.learning(config), algorithm.sections[0]
    if algorithm.samples_replay and learning.burst * learning.batch_size > burst:
        sizes[f"{section}.burst"] = max(burst // learning.batch_size, 1)
        sizes[f"{section}.batch_size"] = min(learning.batch_size, 2 ** (burst.bit_length() - 1))
    return sizes | algorithm.for_smaller_frames(
        config, sizes["rollout.envs"] * config.rollout.steps
    )


def sizes_for_pack(config: Config, members: int, given: Settings) -> Settings:
    """For runs that share a GPU, where `given` leaves a size open.

    In a budget of seconds they also share its speed. Smaller batches keep the updates as many.
    """
    algorithm = config.algorithm_class
    sizes = {"rollout.envs": config.rollout.envs}
    if algorithm.samples_replay:
        sizes[f"{algorithm.sections[0]}.batch_size"] = algorithm.learning(config).batch_size
    sizes = {key: size for key, size in sizes.items() if key not in given}
    most = min(members, *(size // _FEWEST_IN_A_PACK for size in sizes.values())) if sizes else 1
    divisor = 2 ** (max(most, 1).bit_length() - 1) if config.seconds else 1
    sizes = {key: size // divisor for key, size in sizes.items()}
    frame = sizes.get("rollout.envs", config.rollout.envs) * config.rollout.steps
    replay = config.replay
    warmup = replay.warmup if "replay.warmup" in given else replay.warmup // divisor
    least = min(replay.capacity, max(warmup, _FRAMES_IN_A_PACK_S_REPLAY * frame))
    episodes = config.eval.episodes
    sizes |= {
        "replay.warmup": warmup,
        "replay.capacity": max(replay.capacity // divisor, least),
        "eval.episodes": min(episodes, max(episodes // members, _FEWEST_EPISODES_IN_A_PACK)),
        **algorithm.for_smaller_frames(config, frame),
    }
    return {key: size for key, size in sizes.items() if key not in given}


def check_first_layer(config: Config, spaces: Spaces, memory: dict[str, float]) -> None:
    """Refuse a plain network whose first layer alone would not fit, before it is built."""
    features, hidden = spaces.observation.features, config.network.hidden
    needed = features * hidden[0] * _BYTES_PER_WEIGHT if hidden else 0
    if not config.network.module and needed > (room := memory[device_type(config.device)]):
        raise RaydqnError(
            f"a layer of {hidden[0]} on {features:,} inputs needs about {needed / 2**30:.0f} GiB "
            f"to train, and there are {room / 2**30:.0f}; shrink the observation or network.hidden"
        )


def sizes_for_pace(config: Config, sample: RandomPlay, seconds: float) -> Settings:
    """For an environment so slow that a run of `seconds` would learn from few batches, or none."""
    steps_in_all = sample.steps_per_s * seconds
    frame = steps_in_all / _FRAMES_IN_A_RUN
    envs = min(config.rollout.envs, max(int(frame / config.rollout.steps), _FEWEST_ENVS))
    steps = min(config.rollout.steps, max(int(frame / envs), _FEWEST_STEPS))
    episode_length = sample.ended.size / max(sample.ended.sum(), 1)
    episodes = int(config.eval.max_share * steps_in_all / 2 / episode_length)
    sizes: Settings = {
        "rollout.envs": envs,
        "rollout.steps": steps,
        "replay.warmup": min(config.replay.warmup, int(_WARMUP_SHARE * steps_in_all)),
        "eval.episodes": min(config.eval.episodes, max(episodes, _FEWEST_EPISODES)),
    }
    algorithm = config.algorithm_class
    learning, section = algorithm.learning(config), algorithm.sections[0]
    if algorithm.samples_replay:  # each burst waits for the steps that pay for it
        wanted = _FEWEST_UPDATES * learning.batch_size // max(steps_in_all, 1)
        ratio = sizes["replay.ratio"] = max(config.replay.ratio, min(wanted, _HIGHEST_RATIO))
        paid_for = int(envs * steps * ratio / learning.batch_size)
        sizes[f"{section}.burst"] = min(learning.burst, max(paid_for, 1))
    if envs < config.rollout.envs:
        sizes |= algorithm.for_few_games()
    return sizes | algorithm.for_smaller_frames(config, envs * steps)


def replay_for_budget(config: Config, sample: RandomPlay, longest: int) -> Settings:
    """A CPU's replay grows to `longest` only in a run so long that it still forgets its start."""
    in_time = (config.seconds or math.inf) * min(sample.steps_per_s, _QUICK_STEPS_PER_S)
    kept = min(config.steps or math.inf, in_time) / _REPLAYS_IN_A_RUN
    return {"replay.capacity": int(min(max(kept, config.replay.capacity), longest))}


def reuse_of_steps(config: Config, sample: RandomPlay) -> Settings:
    """The presets learn once from each step. Steps that are few or slow are worth more passes."""
    few = _PLENTY_OF_FRAMES * config.frame_count / (config.steps or math.inf)
    slow = _QUICK_STEPS_PER_S / sample.steps_per_s if config.seconds else 0.0
    times = min(int(max(few, slow)), _MOST_REUSE)
    return config.algorithm_class.for_reuse(config, times) if times > 1 else {}
