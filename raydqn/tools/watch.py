"""Plays one episode of a policy, as frames for the terminal or for a GIF."""

import itertools
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from rich.console import Console
from rich.live import Live
from rich.text import Text

from raydqn.base.errors import RaydqnError
from raydqn.config.schema import Config
from raydqn.envs.gym_batch import make_env, mask_of
from raydqn.envs.lookup import is_gym
from raydqn.gym_env import Env
from raydqn.learner.config import SEARCH_WIDTH
from raydqn.runs.evaluation import open_playable


@dataclass(frozen=True)
class Frame:
    picture: str | np.ndarray  # text, which may have ANSI colours, or RGB pixels
    caption: str


def episode(
    policy: str | Path,
    seed: int = 0,
    pixels: bool = False,
    depth: int = 1,
    width: int = SEARCH_WIDTH,
) -> Iterator[Frame]:
    """Greedy play. With `pixels`, a Gymnasium environment draws itself, if it can."""
    loaded, config, _ = open_playable(policy)
    loaded.look_ahead(depth, width)
    with _environment(config, pixels) as env:
        observation, info = env.reset(seed=seed)
        yield Frame(_picture(env, observation), f"seed {seed}")
        total = 0.0
        for step in itertools.count(1):
            mask = mask_of(observation, info)
            action = loaded.act([observation], None if mask is None else [mask]).item()
            observation, reward, terminated, truncated, info = env.step(action)
            total += float(reward)
            caption = (
                f"step {step}  action {action}  reward {float(reward):.6g}  return {total:.7g}"
            )
            ending = "  ended" if terminated else "  out of time" if truncated else ""
            yield Frame(_picture(env, observation), caption + ending)
            if ending:
                return


def show(frames: Iterable[Frame], fps: float) -> None:
    """In place on a terminal. Anywhere else, one frame under another, with no pauses."""
    console = Console()
    texts = (
        Text.from_ansi(f"{frame.picture}\n\n{frame.caption}", no_wrap=True) for frame in frames
    )
    if not console.is_terminal:
        for text in texts:
            print(text.plain, end="\n\n")
        return
    with Live(console=console, auto_refresh=False) as live:
        for text in texts:
            live.update(text, refresh=True)
            time.sleep(1 / fps)


def _environment(config: Config, pixels: bool) -> gymnasium.Env[Any, Any]:
    if not is_gym(config.env):
        return Env(config.env, "ansi", **config.options)
    with make_env(config.env, config.options) as probe:
        offered = probe.metadata.get("render_modes", ())
    modes = [mode for mode in ("rgb_array", "ansi")[not pixels :] if mode in offered]
    return make_env(config.env, config.options, **({"render_mode": modes[0]} if modes else {}))


def _picture(env: gymnasium.Env[Any, Any], observation: Any) -> Any:
    try:
        picture = env.render() if env.render_mode in ("ansi", "rgb_array") else str(observation)
    except gymnasium.error.DependencyNotInstalled as error:
        raise RaydqnError(str(error)) from error
    return picture.rstrip("\n") if isinstance(picture, str) else np.array(picture)
