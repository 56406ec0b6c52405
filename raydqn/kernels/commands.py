"""Drives a batch of games with packed commands, as a simulator's client would."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from raydqn.base.errors import RaydqnError
from raydqn.base.seeds import ALL_SEEDS
from raydqn.kernels.availability import choose_device
from raydqn.kernels.batch import CompiledBatch, is_legal
from raydqn.kernels.compiler import kernel
from raydqn.kernels.device import as_tensor, finish, upload
from raydqn.kernels.environment import Environment
from raydqn.kernels.envs import create
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.intrinsics import atomic_max

STEP, RESET = 0, 1
COMMAND = np.dtype([("opcode", "u1"), ("action", ">u4")])
MAX_ENVS = 2**24

_PROBLEMS = (
    "opcode {opcode} is unknown; 0 steps and 1 resets",
    "no game is running, so it needs a reset before a step",
    "action {action} is unknown; there are {actions}",
    "action {action} is illegal now",
)
_OPCODE, _NOT_RUNNING, _UNKNOWN_ACTION, _ILLEGAL_ACTION = range(len(_PROBLEMS))


class CommandBatch:
    """`num_envs` games that move only when told to. Each needs a reset before its first step.

    Reset `k` of game `i`, counted from 0, starts the episode with seed `seed + i + k * num_envs`.
    """

    command_dtype = COMMAND

    def __init__(
        self, env: Environment | str, num_envs: int, seed: int = 0, device: str = "auto"
    ) -> None:
        if not 1 <= num_envs <= MAX_ENVS or not 0 <= seed < len(ALL_SEEDS):
            raise RaydqnError(f"num_envs must be from 1 to {MAX_ENVS}, and seed fit in 32 bits")
        game = create(env) if isinstance(env, str) else env
        self._games = _CommandedBatch(game, num_envs, choose_device(device), seed)
        observation = self._games.spaces.observation
        self.reply_dtype = np.dtype(
            [
                ("observation", observation.dtype, (observation.size,)),
                ("reward", "<f4"),
                ("terminated", "?"),
                ("truncated", "?"),
            ]
        )

    def execute(self, commands: Any) -> np.ndarray:
        """Obey a command for each game, or refuse them all. Returns a record for each game.

        `commands` is anything that holds bytes: a buffer, an array, or a tensor on any device.
        """
        games, size = self._games, COMMAND.itemsize
        given = _bytes_of(commands)
        if len(given) != size * games.lanes:
            record = min(len(given) // size, games.lanes)
            problem = "is one too many" if record == games.lanes else "is cut off"
            raise RaydqnError(
                f"command {record} {problem}: {games.lanes} games take {size * games.lanes} bytes, "
                f"not {len(given)}"
            )
        games.execute(given)
        fields = (games.obs, games.reward, games.terminated, games.truncated)
        reply = torch.cat([field.view(games.lanes, -1).view(torch.uint8) for field in fields], 1)
        return reply.cpu().numpy().reshape(-1).view(self.reply_dtype)

    def action_mask(self) -> np.ndarray:
        """For each game and action, whether that action is legal now."""
        return self._games.legal_actions()


class _CommandedBatch(CompiledBatch):
    def __init__(self, env: Environment, lanes: int, device: str, seed: int) -> None:
        super().__init__(env, lanes, device)
        if not self.spaces.action.is_single:
            raise RaydqnError(
                f"a command holds one integer, and this environment's action is "
                f"{self.spaces.action.describe()}; use raydqn.make"
            )
        self.reset(Seeds(start=seed))
        self._commands = self._zeros("uint8", COMMAND.itemsize)
        self._running = self._zeros("bool")
        # Earlier records give larger numbers, so that a maximum finds the first; 0 is none.
        self._refusal = torch.zeros(1, dtype=torch.int64, device=device)

    def execute(self, commands: Tensor) -> None:
        upload(self._commands.view(-1), commands)
        self._refusal.zero_()
        self._check(self.lanes)
        self._obey(self.lanes)
        finish(self.device)
        if refusal := int(self._refusal):
            from_end, problem = divmod(refusal, len(_PROBLEMS))
            record = self.lanes - from_end
            opcode, action = self._commands[record].cpu().numpy().view(COMMAND)[0]
            text = _PROBLEMS[problem].format(opcode=opcode, action=action, actions=self.env.actions)
            raise RaydqnError(f"command {record}: {text}")

    @kernel
    def _check(self, lane: int) -> None:
        opcode, action = _decode(self._commands[lane])
        if opcode == RESET:
            return
        if opcode != STEP:
            problem = _OPCODE
        elif not self._running[lane]:
            problem = _NOT_RUNNING
        elif action >= self.spaces.actions:
            problem = _UNKNOWN_ACTION
        elif not is_legal(self.mask, lane, action):
            problem = _ILLEGAL_ACTION
        else:
            return
        atomic_max(self._refusal, 0, (len(self._running) - lane) * len(_PROBLEMS) + problem)

    @kernel
    def _obey(self, lane: int) -> None:
        if self._refusal[0]:
            return
        opcode, action = _decode(self._commands[lane])
        if opcode == STEP:
            self.advance(lane, action)
            self._running[lane] = not (self.terminated[lane] or self.truncated[lane])
            if not self._running[lane]:
                self.finish(lane)
            return
        if self._running[lane]:
            self.finish(lane)
        self.begin(lane)
        self._running[lane] = True
        self.reward[lane], self.terminated[lane], self.truncated[lane] = 0.0, False, False


def _decode(command: Any) -> tuple[int, int]:
    return command[0], command[1] << 24 | command[2] << 16 | command[3] << 8 | command[4]


def _bytes_of(commands: Any) -> Tensor:
    if isinstance(commands, Tensor) or hasattr(commands, "__cuda_array_interface__"):
        return torch.as_tensor(commands).reshape(-1).contiguous().view(torch.uint8)
    try:
        return as_tensor(np.frombuffer(commands, np.uint8))
    except (TypeError, ValueError, BufferError) as error:
        raise RaydqnError(f"commands must be contiguous bytes: {error}") from error
