"""Plays the MinAtar examples beside the `minatar` package, and stops at the first difference.

    pip install --no-deps minatar
    python benchmarks/minatar_reference.py
    python benchmarks/minatar_reference.py --games seaquest --policy runs/seaquest

Both sides get the same actions and the same random draws. Random play reaches only the first
levels, so give a trained policy too.
"""

import argparse
from pathlib import Path

import minatar
import numpy as np

import raydqn
from raydqn.kernels.envs import create
from raydqn.kernels.random import uniform

EXAMPLES = Path(__file__).parents[1] / "examples" / "minatar"
GAMES = ("asterix", "breakout", "freeway", "seaquest", "space_invaders")


class SameDraws:
    """Stands in for the reference's NumPy generator, with the draws of one of our episodes."""

    def __init__(self, seed: int) -> None:
        self.seed, self.draws = seed, 0

    def rand(self, size: int | None = None):
        if size:
            return np.array([self.rand() for _ in range(size)])
        self.draws += 1
        return uniform(self.seed, self.draws)

    def randint(self, low: int, high: int | None = None, size: int | None = None):
        low, high = (0, low) if high is None else (low, high)
        return low + np.floor(self.rand(size) * (high - low)).astype(int)


def compare_episode(name: str, env, seed: int, policy) -> tuple[int, float]:
    """Its length and its score."""
    reference, game = minatar.Environment(name), raydqn.play(env, seed)
    reference.random = reference.env.random = SameDraws(seed)
    reference.reset()
    actions, generator = reference.minimal_action_set(), np.random.default_rng(seed)
    score, ended = 0.0, False
    while True:
        game.observe(packed := np.zeros(env.observation.size, np.uint8))
        seen = np.unpackbits(packed, count=env.observation.count, bitorder="little")
        where = f"{name}, seed {seed}, step {game.steps}"
        assert (seen == reference.state().ravel()).all(), f"the screens differ: {where}"
        if ended:
            return game.steps, score
        action = int(policy.act(seen[None])[0] if policy else generator.integers(len(actions)))
        reward, ended = game.step(action)
        assert (reward, ended) == reference.act(actions[action]), f"the outcomes differ: {where}"
        game.steps, score = game.steps + 1, score + reward


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--games", nargs="+", choices=GAMES, default=GAMES)
    parser.add_argument("--policy", help="by default, the actions are random")
    parser.add_argument("--steps", type=int, default=20_000)
    args = parser.parse_args()
    policy = args.policy and raydqn.load(args.policy, trust_code=True)
    for name in args.games:
        env = create(f"{EXAMPLES / name}.py:{name.title().replace('_', '')}", {})
        episodes: list[tuple[int, float]] = []
        while (steps := sum(length for length, _ in episodes)) < args.steps:
            episodes.append(compare_episode(name, env, len(episodes), policy))
        best = max(score for _, score in episodes)
        print(f"{name}: {steps} steps agree, in {len(episodes)} games with scores up to {best:g}")


if __name__ == "__main__":
    main()
