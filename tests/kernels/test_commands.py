import struct

import numpy as np
import pytest
import torch

from raydqn import RaydqnError, play
from raydqn.kernels.commands import RESET, STEP, CommandBatch
from raydqn.kernels.envs.arcade import Arcade
from raydqn.kernels.envs.mastermind import Mastermind

GAMES = 4
RESET_ALL = struct.pack(">BI", RESET, 0) * GAMES


def packed(*commands):
    return b"".join(struct.pack(">BI", *command) for command in commands)


def started(device, env="arcade"):
    games = CommandBatch(env, GAMES, device=device.type)
    games.execute(RESET_ALL)
    return games


def test_a_reply_is_packed_little_endian(device):
    games = CommandBatch("arcade", GAMES, device=device.type)
    reply = games.execute(RESET_ALL)
    assert reply.dtype == games.reply_dtype
    assert reply.tobytes() == struct.pack("<5hf??", 30, 10, 45, 20, 0, 0, False, False) * GAMES


def test_commands_play_the_games_of_plain_python(device):
    batch = CommandBatch("arcade", GAMES, seed=7, device=device.type)
    rng = np.random.default_rng(0)
    games, resets, endings = [None] * GAMES, [0] * GAMES, 0
    for _ in range(120):
        commands, expected = np.zeros(GAMES, batch.command_dtype), []
        for lane, game in enumerate(games):
            reward, ended, seen = 0.0, False, np.zeros(5, int)
            if game is None or rng.random() < 0.02:
                commands[lane] = RESET, 2**32 - 1  # a reset ignores its action
                game = play(Arcade(), 7 + lane + resets[lane] * GAMES)
                resets[lane] += 1
            else:
                commands[lane] = STEP, (action := rng.integers(3))
                reward, ended = game.step(action)
                game.steps += 1
            game.observe(seen)
            expected.append((seen, reward, ended, False))
            games[lane], endings = None if ended else game, endings + ended
        assert batch.execute(commands).tobytes() == np.array(expected, batch.reply_dtype).tobytes()
    assert endings > 20


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (b"", "command 0 is cut off"),
        (RESET_ALL[:-1], "command 3 is cut off"),
        (RESET_ALL + b"\0", "command 4 is one too many"),
        (packed((0, 0), (1, 0), (2, 0), (0, 0)), "command 2: opcode 2 is unknown"),
        (packed((0, 0), (0, 3), (9, 0), (0, 7)), "command 1: action 3 is unknown"),
        (packed((1, 0), (0, 0), (0, 0), (0, 2**32 - 1)), "command 3: action 4294967295 is"),
        (packed((0, 2**24), (0, 0), (0, 0), (0, 0)), "command 0: action 16777216 is"),
        ("text", "commands must be contiguous bytes"),
    ],
)
def test_a_refused_buffer_moves_no_game(device, bad, message):
    refused, untouched = started(device), started(device)
    with pytest.raises(RaydqnError, match=message):
        refused.execute(bad)
    attack = packed((STEP, 0)) * GAMES
    for good in (attack, attack, RESET_ALL, attack):
        assert refused.execute(good).tobytes() == untouched.execute(good).tobytes()


def test_a_step_needs_a_running_game(device):
    games = CommandBatch("arcade", 1, device=device.type)
    charge = packed((STEP, 2))
    with pytest.raises(RaydqnError, match="command 0: no game is running"):
        games.execute(charge)
    reply = games.execute(packed((RESET, 0)))
    while not reply["terminated"][0]:
        reply = games.execute(charge)
    assert reply["observation"][0, 0] == 0  # the last observation, not a new game's first
    with pytest.raises(RaydqnError, match="command 0: no game is running"):
        games.execute(charge)


def test_masks_and_time_limits_are_kept(device):
    env = Mastermind()
    env.max_steps = 2
    games, guess = started(device, env), packed((STEP, 300)) * GAMES
    assert games.action_mask().all()
    games.execute(torch.frombuffer(bytearray(guess), dtype=torch.uint8).to(device))
    assert not games.action_mask()[:, 300].any()
    with pytest.raises(RaydqnError, match="command 0: action 300 is illegal now"):
        games.execute(guess)
    reply = games.execute(packed(*((STEP, legal) for legal in games.action_mask().argmax(1))))
    assert reply["truncated"].tolist() == (~reply["terminated"]).tolist() == [0, 1, 1, 1]
    with pytest.raises(RaydqnError, match="command 0: no game is running"):
        games.execute(guess)
