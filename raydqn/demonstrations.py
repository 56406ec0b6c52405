"""Demonstrations for GAIL: recorded from a policy, and read back with every array checked."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from raydqn.checkpoints import atomic
from raydqn.environments import make_batch
from raydqn.evaluation import open_policy
from raydqn.kernels.archives import MAX_BYTES, read_arrays, write_arrays
from raydqn.kernels.batch import Batch, summarize
from raydqn.kernels.environment import Act
from raydqn.kernels.errors import RaydqnError
from raydqn.kernels.spaces import Categories, Flags, Observation, Spaces
from raydqn.kernels.starts import TRAINING_SEEDS
from raydqn.learner.gail import Demonstrations
from raydqn.players import Greedy, Player, play_out

MAX_EPISODES = 2**16


def record(
    policy: str | Path | Act,
    out: str | Path,
    *,
    env: str = "",
    options: Mapping[str, Any] | None = None,
    episodes: int = 256,
    seed: int = 0,
) -> dict[str, float]:
    """Write greedy games to a new .npz file, and return their figures.

    `policy` is a stored policy, or with `env`, a function like `Policy.act` on NumPy arrays.
    """
    path = Path(out).expanduser()
    if path.exists() or not path.parent.is_dir():
        raise RaydqnError(f"{out} must be a new file in a folder that exists")
    if not (0 < episodes <= MAX_EPISODES and 0 <= seed < TRAINING_SEEDS // episodes):
        raise RaydqnError(
            f"episodes must be from 1 to {MAX_EPISODES}, and seed from 0 to below 2**31 / episodes"
        )
    envs, player = _seat(policy, env, options or {}, episodes)
    lanes, observations, actions, size = [], [], [], 0
    for playing, chosen in play_out(envs, player, TRAINING_SEEDS + seed * episodes):
        lanes.append(playing)
        observations.append(_as_users_see(envs.obs[playing].numpy(), envs.spaces.observation))
        actions.append(chosen[playing])
        if (size := size + observations[-1].nbytes + actions[-1].nbytes) > 0.99 * MAX_BYTES:
            raise RaydqnError("the games exceed the 4 GiB that a file may hold; record fewer")
    by_episode = torch.cat(lanes).argsort(stable=True).numpy()
    with atomic(path) as draft:
        write_arrays(
            draft,
            observations=np.concatenate(observations)[by_episode],
            actions=torch.cat(actions).numpy()[by_episode] + envs.spaces.first_action,
            episode_returns=envs.totals[:, 1].numpy(),
            episode_lengths=envs.totals[:, 3].long().numpy(),
        )
    return summarize(envs.take_totals())


def read_demonstrations(path: str | Path, spaces: Spaces, with_actions: bool) -> Demonstrations:
    arrays = read_arrays(path, ["observations", "actions"] if with_actions else ["observations"])
    shown, space = arrays["observations"], spaces.observation
    if shown.ndim == 0 or shown.shape[1:] != space.shape or not len(shown):
        wanted = ", ".join(map(str, ("N", *space.shape)))
        raise RaydqnError(
            f"`observations` in {path} must have shape ({wanted}) with N > 0, not {shown.shape}"
        )
    rows = shown.reshape(len(shown), -1)
    name = f"`observations` in {path}"
    if isinstance(space, Flags):
        stored = np.packbits(_checked(name, rows, "uint8", 0, 1), 1, bitorder="little")
    elif isinstance(space, Categories):
        stored = _checked(name, rows, space.dtype, 0, np.array(space.counts) - 1)
    else:
        limits: Any = (np.finfo if np.dtype(space.dtype).kind == "f" else np.iinfo)(space.dtype)
        stored = _checked(name, rows, space.dtype, limits.min, limits.max)

    first = spaces.first_action
    actions = arrays["actions"] if with_actions else np.full(len(shown), first)
    if actions.shape != (len(shown),):
        raise RaydqnError(
            f"`actions` in {path} must have shape ({len(shown)},), not {actions.shape}"
        )
    actions = _checked(f"`actions` in {path}", actions, "int64", first, first + spaces.actions - 1)
    return Demonstrations(stored, actions - first)


def _checked(name: str, array: np.ndarray, dtype: str, low: Any, high: Any) -> np.ndarray:
    """`array` as `dtype`, if that loses nothing but a float's last digits."""
    if array.dtype.kind not in "biuf":
        raise RaydqnError(f"{name} must hold numbers, not {array.dtype}")
    fits = (array >= low) & (array <= high)
    if array.dtype.kind == "f" and np.dtype(dtype).kind != "f":
        fits &= array == array.round()
    if not fits.all():
        place = np.unravel_index(fits.argmin(), fits.shape)
        raise RaydqnError(
            f"{name} holds {array[place]} in row {place[0]}, which this environment cannot have"
        )
    return array.astype(dtype, copy=False)


def _seat(
    policy: str | Path | Act, env: str, options: Mapping[str, Any], lanes: int
) -> tuple[Batch, Player]:
    if not callable(policy):
        loaded, config = open_policy(policy)
        options = options if env else {**config.options, **options}
        envs = make_batch(env or config.env, options, lanes, "cpu")
        return envs, Greedy(envs, loaded)
    if not env:
        raise RaydqnError("a function needs an environment to play; name it with --env")
    envs = make_batch(env, options, lanes, "cpu")

    def player() -> torch.Tensor:
        shown = _as_users_see(envs.obs.numpy().copy(), envs.spaces.observation)
        legal = np.ones((lanes, envs.spaces.actions), bool)
        if envs.mask is not None:
            legal = _as_users_see(envs.mask.numpy(), Flags(envs.spaces.actions)).view(bool)
        actions = np.asarray(policy(shown, legal))
        if actions.shape != (lanes,) or actions.dtype.kind not in "iu":
            raise RaydqnError("the function must give one integer action for each observation")
        return torch.from_numpy(actions.astype(np.int64) - envs.spaces.first_action)

    return envs, player


def _as_users_see(stored: np.ndarray, space: Observation) -> np.ndarray:
    if isinstance(space, Flags):
        return np.unpackbits(stored, 1, space.count, "little")
    return stored.reshape(len(stored), *space.shape)
