"""Records a policy's games as demonstrations for GAIL."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from raydqn.algorithms.gail.demonstrations import array_name
from raydqn.base.archives import MAX_BYTES, write_arrays
from raydqn.base.errors import RaydqnError
from raydqn.base.files import atomic, output_path
from raydqn.base.seeds import TRAINING_SEEDS
from raydqn.envs.parts import own_parts
from raydqn.envs.shown import as_users_see
from raydqn.kernels.environment import Act
from raydqn.kernels.episodes import summarize
from raydqn.kernels.spaces import Observation
from raydqn.learner.play import play_out
from raydqn.runs.scoring.entrants import open_entrant

MAX_EPISODES = 2**16


def record(
    policy: str | Path | Act,
    out: str | Path,
    *,
    env: Any = "",
    options: Mapping[str, Any] | None = None,
    episodes: int = 256,
    seed: int = 0,
    trust_code: bool = False,
    force: bool = False,
) -> dict[str, float]:
    """Write greedy games to a .npz file, and return their figures. `force` replaces one.

    `policy` is a stored policy, or with `env`, a function like `Policy.act` on NumPy arrays.
    """
    path = output_path(out, force)
    if not (0 < episodes <= MAX_EPISODES and 0 <= seed < len(TRAINING_SEEDS) // episodes):
        raise RaydqnError(
            f"episodes must be from 1 to {MAX_EPISODES}, and seed from 0 to below 2**31 / episodes"
        )
    entrant = open_entrant(policy, env, options, trust_code)
    envs = entrant.batch(episodes, "cpu")
    if envs.serves_agents:
        raise RaydqnError("a game with agents cannot be recorded, since GAIL cannot learn one")
    space = envs.spaces.observation
    row_bytes = sum(array.nbytes for array in _named(envs.obs[:1].numpy(), space).values())
    lanes, observations, actions, size = [], [], [], 0
    for playing, chosen in play_out(envs, entrant.player(envs), TRAINING_SEEDS[seed * episodes]):
        lanes.append(playing)
        observations.append(envs.obs[playing].numpy())
        actions.append(chosen[playing])
        if (size := size + len(playing) * row_bytes + actions[-1].nbytes) > 0.99 * MAX_BYTES:
            raise RaydqnError("the games exceed the 4 GiB that a file may hold; record fewer")
    by_episode = torch.cat(lanes).argsort(stable=True).numpy()
    parts = own_parts(envs.spaces.action, torch.cat(actions))
    with atomic(path) as draft:
        write_arrays(
            draft,
            **_named(np.concatenate(observations)[by_episode], space),
            **{array_name(part): array.numpy()[by_episode] for part, array in parts.items()},
            episode_returns=envs.episodes.total("return").numpy(),
            episode_lengths=envs.episodes.total("length").long().numpy(),
        )
    return summarize(envs.take_totals())


def _named(stored: np.ndarray, space: Observation) -> dict[str, np.ndarray]:
    if isinstance(shown := as_users_see(stored, space), dict):
        return {f"observations.{name}": part for name, part in shown.items()}
    return {"observations": shown}
