"""Plays one episode of a policy, as pictures for the terminal or for a GIF."""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.live import Live
from rich.text import Text

from raydqn.base.seeds import ALL_SEEDS
from raydqn.config.schema import Config
from raydqn.envs.gym_make import is_gym, make_envs
from raydqn.envs.gym_options import GymOptions
from raydqn.envs.lookup import make_batch
from raydqn.envs.parts import shown_action
from raydqn.kernels.batch import Batch
from raydqn.kernels.episodes import Seeds
from raydqn.learner.config import SEARCH_WIDTH
from raydqn.learner.play import Greedy, until_played
from raydqn.runs.stored.policies import open_playable
from raydqn.tools.duel import duel


@dataclass(frozen=True)
class Picture:
    content: str | np.ndarray  # text, which may have ANSI colours, or RGB pixels
    caption: str


def episode(
    policy: str | Path,
    seed: int = 0,
    pixels: bool = False,
    depth: int = 1,
    width: int = SEARCH_WIDTH,
    *,
    env: Any = None,
    options: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> Iterator[Picture]:
    """Greedy play. With `pixels`, a Gymnasium environment draws itself, if it can."""
    loaded, config, _ = open_playable(policy, env, options, trust_code)
    envs = make_batch(config.env, config.options | _render_mode(config, pixels), 1, "cpu")
    player = Greedy(envs, loaded.look_ahead(depth, width))
    for step, _ in enumerate(until_played(envs, Seeds(start=seed % len(ALL_SEEDS)), 1), 1):
        if step == 1:
            yield _picture(envs, f"seed {seed}")
        mover = f"player {envs.turns.mover.item()}  " if envs.turns else ""
        acting = envs.playing().tolist()
        envs.step(actions := player())
        shown = {lane: shown_action(envs.spaces.action, actions[lane]) for lane in acting}
        action = " ".join(shown.get(lane, "-") for lane in range(envs.lanes))
        reward = " ".join(f"{each:z.6g}" for each in envs.reward.tolist())
        caption = f"step {step}  {mover}action {action}  reward {reward}  "
        caption += f"return {envs.episodes.returns.item():.7g}{' for player 0' if mover else ''}"
        if not len(envs.playing()):
            caption += "  out of time" if envs.truncated.any() else "  ended"
        yield _picture(envs, caption)


def play_against(
    policy: str | Path,
    side: int = 0,
    seed: int = 0,
    *,
    env: Any = None,
    options: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> None:
    """The person at the terminal is player `side` of a game for two."""
    loaded, config, _ = open_playable(policy, env, options, trust_code)
    envs = make_batch(config.env, config.options, 1, "cpu")
    for text in duel(envs, Greedy(envs, loaded), side, Seeds(start=seed % len(ALL_SEEDS))):
        print(text)


def show(pictures: Iterable[Picture], fps: float) -> None:
    """In place on a terminal. Anywhere else, one picture under another, with no pauses."""
    console = Console()
    texts = (
        Text.from_ansi(f"{picture.content}\n\n{picture.caption}", no_wrap=True)
        for picture in pictures
    )
    if not console.is_terminal:
        for text in texts:
            print(text.plain, end="\n\n")
        return
    with Live(console=console, auto_refresh=False) as live:
        for text in texts:
            live.update(text, refresh=True)
            time.sleep(1 / fps)


def _render_mode(config: Config, pixels: bool) -> dict[str, str]:
    """The option that makes a Gymnasium environment draw itself, if it can."""
    if not is_gym(config.env):
        return {}
    with make_envs(config.env, GymOptions.of(config.options))[0] as probe:
        offered = probe.metadata.get("render_modes", ())
    if pixels and "rgb_array" in offered:
        return {"render_mode": "rgb_array"}
    return {"render_mode": "ansi"} if "ansi" in offered else {}


def _picture(envs: Batch, caption: str) -> Picture:
    content = envs.render(0)
    return Picture(content.rstrip("\n") if isinstance(content, str) else content, caption)
