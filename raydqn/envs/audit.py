"""Random play of a compiled environment under watch, with plain Python replaying its steps."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from raydqn.base.errors import KernelFault, RaydqnError, describe
from raydqn.envs.lookup import checked_spaces
from raydqn.envs.parts import shown_action
from raydqn.envs.plain_play import advance, advance_agents, look
from raydqn.envs.random_play import random_actions
from raydqn.envs.repeatability import compared_elsewhere
from raydqn.envs.shown import unpacked
from raydqn.envs.slips import slips
from raydqn.kernels import envs
from raydqn.kernels.agents import batch_of
from raydqn.kernels.compiler.launch import recorded_caveats, recorded_unbounded_lines
from raydqn.kernels.compiler.values import ENDLESS
from raydqn.kernels.environment import Environment, play
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.fields import SEPARATOR, state_values
from raydqn.kernels.parties import has_agents, players_of
from raydqn.kernels.spaces import Categories
from raydqn.kernels.states import Viewer
from raydqn.kernels.words import field_names

_log = logging.getLogger("raydqn")
_MOST_ACTIONS_SHOWN = 40
_TRIAL_LANES, _TRIAL_STEPS, _TRIAL_SECONDS = 16, 300, 0.25
_EVIDENCE = 20  # rewards or moves, before their pattern is doubted


def try_briefly(name: str, options: Mapping[str, Any]) -> None:
    """The quickest part of `raydqn check`, for the start of a run."""
    with compared_elsewhere(name, options):
        with recorded_unbounded_lines() as unbounded:
            checked_spaces(name, options)
        audit = audit_of(env := envs.create(name, options), _TRIAL_LANES)
        if request := request_for_bound(env, unbounded):
            _log.warning(request)
        audit.step()  # which compiles
        deadline = time.perf_counter() + _TRIAL_SECONDS
        for _ in range(_TRIAL_STEPS):
            if time.perf_counter() < deadline:
                audit.step()
    for doubt in audit.doubts():
        _log.warning(doubt)


def request_for_bound(env: Environment, lines: set[str]) -> str:
    """What to ask of the author, unless the class states `max_items` or has no need to."""
    scopes = [env, *(kind for kind in type(env).__mro__ if kind is not Environment)]
    if not lines or any("max_items" in vars(scope) for scope in scopes):
        return ""
    first, *others = sorted(lines, key=lambda line: (len(line), line))
    also = f" (and {len(others)} more)" if others else ""
    return (
        f"{first}{also}: no bound can be inferred for this list or array, so item "
        f"{env.max_items + 1} would stop the run; state the most that it needs as `max_items` in "
        f"{type(env).__name__}"
    )


class Audit:
    """Raises `RaydqnError` at the first mistake, with the seed and the actions that lead to it."""

    def __init__(self, env: Environment, lanes: int) -> None:
        self.env = env
        self.batch = batch_of(env, lanes, "cpu")
        self.space = self.batch.spaces.action
        self._view = Viewer(self.batch.games)
        self.rewarded = False
        self.was_legal = np.zeros(self.batch.spaces.actions, bool)  # each action, or option
        self.low = self.high = np.zeros(0)
        self._generator = np.random.default_rng(0)
        self._actions: deque[np.ndarray] = deque(maxlen=_MOST_ACTIONS_SHOWN)
        self._words = self.batch.games._words.numpy()
        self._lanes = np.arange(self.batch.lanes).reshape(lanes, -1)  # of each game's agents
        self._before = self._words[:0]
        self._turn = 0
        self._caveats: set[str] = set()
        self._launch(self.batch.reset, Seeds())
        self._inspect(np.arange(lanes), starting=True)
        self._compare_start(0)

    def game(self, lane: int) -> Environment:
        game: Environment = self._view(self._words[lane])
        return game

    def step(self) -> None:
        batch, actions = self.batch, random_actions(self.batch, self._generator)
        self._before = self._words.copy()
        self._actions.append(self._by_game(actions.numpy()))
        self._launch(batch.step, actions)
        ended = np.flatnonzero((batch.terminated | batch.truncated).numpy()[self._lanes].all(1))
        self._inspect(np.arange(batch.game_count), starting=False)
        self._inspect(ended, starting=True)
        self._turn += 1
        self._compare_step(lane := self._turn % batch.game_count, lane in ended)
        if len(ended) and self._turn % 4 == 0:  # endings are rare, and have code of their own
            self._compare_step(ended[0], True)
            self._compare_start(ended[0])

    def doubts(self) -> Iterator[str]:
        """What is allowed, but more often a slip that would train the wrong game."""
        yield from slips(self.env)

    def _launch(self, method: Callable[[Any], object], argument: Any) -> None:
        try:
            with recorded_caveats() as caveats:
                method(argument)
        except KernelFault as fault:
            self._explain(fault)
        self._caveats |= caveats

    def _by_game(self, actions: np.ndarray) -> np.ndarray:
        return actions

    def _acted(self, lane: int) -> np.ndarray:
        """The batch's lanes that took part in this game's last step."""
        return self._lanes[lane]

    def _seen(self, starting: bool) -> tuple[np.ndarray, np.ndarray]:
        """The observations and the masks, with flags unpacked."""
        batch, space = self.batch, self.batch.spaces.observation
        shown, mask = (batch.obs, batch.mask) if starting else (batch.next_obs, batch.next_mask)
        allowed = np.ones((batch.lanes, batch.spaces.actions), np.uint8)
        if mask is not None:
            allowed = np.unpackbits(mask.numpy(), 1, batch.spaces.actions, "little")
        return unpacked(shown.numpy(), space), allowed

    def _inspect(self, games: np.ndarray, starting: bool) -> None:
        if not len(lanes := self._lanes[games].ravel()):
            return
        batch, space = self.batch, self.batch.spaces.observation
        shown, allowed = (rows[lanes] for rows in self._seen(starting))
        rewards = batch.reward.numpy()[lanes]
        stuck = ~self.space.can_move(allowed) & (starting | ~batch.terminated.numpy()[lanes])
        mistakes = [
            (~np.isfinite(rewards), "the reward is {}", rewards),
            (~np.isfinite(shown), "observation[{index}] is {}", shown),
            (stuck, "no action is legal, but the game has not ended", rewards),
        ]
        if isinstance(space, Categories):
            outside = (shown < 0) | (shown >= np.array(space.counts))
            mistakes.append((outside, "observation[{index}] is {}, outside its category", shown))
        for wrong, message, values in mistakes:
            if wrong.any():
                place = tuple(np.argwhere(wrong)[0])
                game, agent = divmod(lanes[place[0]], batch.spaces.agents)
                whose = f"for agent {agent}, " if batch.serves_agents else ""
                self._refuse(game, starting, whose + message.format(values[place], index=place[-1]))
        self.was_legal |= allowed.any(0)
        self.rewarded |= bool(rewards.any())
        seen = np.vstack([shown, self.low, self.high]) if self.low.size else shown
        self.low, self.high = seen.min(0), seen.max(0)

    def _refuse(self, lane: int, starting: bool, problem: str) -> NoReturn:
        with np.errstate(divide="raise", invalid="raise"):  # which names the line that made a NaN
            game = self._start(self.game(lane).seed)[0] if starting else self._replay(lane)[0]
        held = {n: v for n, v in state_values(game).items() if isinstance(v, float | np.ndarray)}
        names = [name for name, value in held.items() if np.isnan(value).any()]
        cause = f", and {', '.join(names)} holds a NaN" if names else ""
        where = f"at the start of seed {game.seed}" if starting else self._where(lane)
        raise RaydqnError(f"{problem}{cause} ({where})")

    def _explain(self, fault: KernelFault) -> NoReturn:
        """Plain Python can say more, such as the value that was out of bounds."""
        seeds = [self._view(words).seed for words in self._before]
        if fault.seed in seeds:
            lane = seeds.index(fault.seed)
            if ENDLESS not in str(fault):
                self._replay(lane)
            raise KernelFault(f"{str(fault).rpartition(' (')[0]} ({self._where(lane)})") from fault
        if ENDLESS in str(fault):
            raise fault
        if fault.seed is None:  # the batch itself failed, on what some game gave it
            for lane in range(len(seeds)):
                self._replay(lane)
        else:
            self._start(fault.seed)
        raise fault

    def _start(self, seed: int) -> tuple[Environment, dict[str, Any]]:
        try:
            observation, mask = self._look(game := play(self.env, seed))
        except Exception as error:
            raise RaydqnError(f"{describe(error)} (at the start of seed {seed})") from error
        return game, {"the observation": observation, "the mask": mask}

    def _replay(self, lane: int) -> tuple[Environment, dict[str, Any]]:
        """The lane's last step in plain Python: the game after it, and what it gave."""
        game = self._view(self._before[lane])
        try:
            reward, ended, observation, mask = self._advance(game, lane)
        except Exception as error:
            raise RaydqnError(f"{describe(error)} ({self._where(lane)})") from error
        given = {"the reward": reward, "the ending": ended}
        return game, {"the observation": observation, "the mask": mask, **given}

    def _look(self, game: Environment) -> tuple[Any, Any]:
        return look(game, self.space)

    def _advance(self, game: Environment, lane: int) -> tuple[Any, ...]:
        action = self.space.given(self._actions[-1][lane].tolist())
        return *advance(game, action), *self._look(game)

    def _shown(self, action: Any) -> str:
        return shown_action(self.space, action)

    def _compare_start(self, lane: int) -> None:
        compiled = self.game(lane)
        with np.errstate(all="ignore"):
            game, given = self._start(compiled.seed)
        wanted = dict(
            zip(given, (rows[self._lanes[lane]] for rows in self._seen(True)), strict=True)
        )
        where = f"at the start of seed {game.seed}"
        self._require_same(state_values(game) | given, state_values(compiled) | wanted, where)

    def _compare_step(self, lane: int, ended: bool) -> None:
        with np.errstate(all="ignore"):
            game, given = self._replay(lane)
        rows = (*self._seen(False), self.batch.reward.numpy(), self.batch.terminated.numpy())
        wanted = dict(zip(given, (each[self._acted(lane)] for each in rows), strict=True))
        if not ended:  # or else the lane already holds its next game
            given, wanted = state_values(game) | given, state_values(self.game(lane)) | wanted
        self._require_same(given, wanted, self._where(lane))

    def _require_same(self, plain: dict[str, Any], compiled: dict[str, Any], where: str) -> None:
        for name, value in plain.items():
            if difference := _difference(value, compiled[name]):
                hint = "docs/python.md lists the ways in which the two can differ"
                if self._caveats:
                    hint = f"the cause may be {' or '.join(sorted(self._caveats))}"
                name = name.replace(SEPARATOR, ".")
                raise RaydqnError(f"{name} holds {difference} ({where}); {hint}")

    def _where(self, lane: int) -> str:
        game = self._view(self._before[lane])
        if (count := game.steps + 1) > len(self._actions):
            return f"in step {count} of seed {game.seed}"
        actions = [self._shown(each[lane]) for each in self._actions][-count:]
        return f"in seed {game.seed}, with the actions [{', '.join(actions)}]"


class AgentAudit(Audit):
    """For a game with agents. Those who have left are not compared."""

    def _by_game(self, actions: np.ndarray) -> np.ndarray:
        rows = actions.copy()
        rows[self.batch.gone.numpy()] = 0
        self._present = ~self.batch.gone.numpy()[self._lanes]
        return rows[self._lanes]

    def _acted(self, lane: int) -> np.ndarray:
        return self._lanes[lane, self._present[lane]]

    def _look(self, game: Environment, agents: Any = None) -> tuple[Any, Any]:
        seen = [look(game, self.space, agent) for agent in agents or range(game.agents)]
        return np.array([one[0] for one in seen]), np.array([one[1] for one in seen])

    def _advance(self, game: Environment, lane: int) -> tuple[Any, ...]:
        agents = np.flatnonzero(self._present[lane]).tolist()
        rewards, endings = advance_agents(game, self.space, self._actions[-1][lane].copy())
        return rewards[agents], endings[agents] != 0, *self._look(game, agents)

    def _shown(self, action: Any) -> str:
        return f"[{', '.join(map(super()._shown, action))}]"


class TurnAudit(Audit):
    """For a game of two players."""

    def __init__(self, env: Environment, lanes: int) -> None:
        super().__init__(env, lanes)
        self._moves = np.zeros((2, 3), int)  # each player's, that lost, paid nothing and gained

    def step(self) -> None:
        movers = self.batch.turns.mover.numpy().copy()
        super().step()
        np.add.at(self._moves, (movers, 1 + np.sign(self.batch.reward.numpy()).astype(int)), 1)

    def doubts(self) -> Iterator[str]:
        yield from super().doubts()
        name, (lost, _, gained) = type(self.env).__name__, self._moves.T
        for one, other in ((0, 1), (1, 0)):
            if self._moves[one].sum() >= _EVIDENCE and not self._moves[other].any():
                yield f"player {other} never moved in random play; see {name}.player"
            if min(gained[one], lost[other]) >= _EVIDENCE and not (lost[one] or gained[other]):
                yield (
                    f"in random play, only player {one} gained by a move, and only player {other} "
                    f"lost; {name}.step must return the mover's reward, and not player {one}'s"
                )


def audit_of(env: Environment, games: int) -> Audit:
    kind = AgentAudit if has_agents(env) else TurnAudit if players_of(env) == 2 else Audit
    return kind(env, games)


def _difference(plain: Any, compiled: Any) -> str:
    """Floats may differ in their last places."""
    if (names := field_names(type(plain))) and type(compiled) is type(plain):
        plain, compiled = ([getattr(each, name) for name in names] for each in (plain, compiled))
    if isinstance(plain, list | tuple | deque) and len(plain) == len(compiled):
        return next(filter(None, map(_difference, plain, compiled)), "")
    if isinstance(compiled, np.ndarray | np.generic | float):
        plain, compiled = np.ravel(plain), np.ravel(compiled)
        if not plain.size + compiled.size:
            return ""
        same = plain == compiled
        if compiled.dtype.kind == "f" and not same.all():
            same = np.isclose(plain, compiled, rtol=1e-4, atol=1e-6, equal_nan=True)
        plain, compiled = plain[same.argmin()], compiled[same.argmin()]
    else:
        same = np.array(plain == compiled)
    return "" if same.all() else f"{plain} in plain Python, and {compiled} when it is compiled"
