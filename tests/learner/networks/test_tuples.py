"""N-tuple tables against sums by hand, and their runner against autograd."""

import copy

import pytest
import torch

from raydqn import Categories, NTuples, RaydqnError, Values, square_symmetries
from raydqn.learner import optimizer
from raydqn.learner.config import LearningConfig, NetworkConfig
from raydqn.learner.networks.encoder import Encoder
from raydqn.learner.weights import Weights

BOARD = Categories([3] * 9)


def test_a_board_s_value_is_the_sum_of_its_entries():
    space = Categories([2, 3, 4])
    network = NTuples(space, 1, [(2, 0), (1,)])
    network.table.data[:, 0] = 2.0 ** torch.arange(4 * 2 + 3)
    value = network(Encoder(space)(torch.tensor([[1, 2, 3], [0, 0, 1]])))
    assert value[:, 0].tolist() == [2**7 + 2**10, 2**1 + 2**8]


def test_every_image_of_a_board_has_its_value():
    network = NTuples(BOARD, 1, [(0, 1, 3), (4, 5)], square_symmetries(3))
    network.table.data.normal_()
    board = torch.tensor([[0, 1, 2], [2, 2, 0], [1, 0, 0]])
    images = [board, board.T, board.flip(0), board.rot90(), (board + 1) % 3]
    *alike, other = network(Encoder(BOARD)(torch.stack(images).flatten(1)))[:, 0].tolist()
    assert alike == pytest.approx([alike[0]] * 4) and other != pytest.approx(alike[0])


@pytest.mark.parametrize(("outputs", "symmetries"), [(1, square_symmetries(3)), (3, ())])
def test_the_runner_has_autograd_s_outputs_and_gradients(device, outputs, symmetries):
    network = NTuples(BOARD, outputs, [(0, 1, 2, 4), (3, 8)], symmetries)
    network.table.data.normal_()
    plain = copy.deepcopy(network).to(device)
    weights = Weights({"scores": network}, NetworkConfig(), device)
    runner = weights.runner("scores", BOARD)
    boards = torch.randint(3, (301, 9), dtype=torch.uint8, device=device)
    scores, backward = runner.differentiate(boards)
    wanted = plain(Encoder(BOARD).to(device)(boards))
    backward(gradient := torch.randn_like(scores))
    wanted.backward(gradient)
    assert weights.runner_names == "lookups"
    torch.testing.assert_close(scores, wanted)
    torch.testing.assert_close(network.table.grad, plain.table.grad, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((Values(9), 1, [(0,)]), "needs Categories, not Values"),
        ((BOARD, 1, [(0, 9)]), "cells from 0 to 8"),
        ((BOARD, 1, [(0,)], [[0] * 9]), "must permute cells"),
        ((BOARD, 4, [(0,)], square_symmetries(3)), "permute the actions too"),
        ((Categories([99] * 9), 1, [range(9)]), "at most 536,870,912 entries"),
    ],
)
def test_tables_that_cannot_work_are_refused(arguments, message):
    with pytest.raises(RaydqnError, match=message):
        NTuples(*arguments)


def test_adam_passes_over_the_entries_that_were_never_read_with_the_same_result(
    device, monkeypatch
):
    tables = []
    for large in (1, 2**22):
        monkeypatch.setattr(optimizer, "_LARGE", large)
        network = NTuples(BOARD, 1, [range(5)])
        weights = Weights({"scores": network}, NetworkConfig(), device)
        adam = optimizer.Adam(weights, LearningConfig(), 3)
        adam.plan(0, 0.0)
        for update, entry in enumerate((3, 200, 3)):
            network.table.grad[entry] = update - 1.5
            adam.step(update)
        tables.append(network.table.detach())
        assert (adam.square == 0).any() == (large == 1)
    assert tables[0].equal(tables[1]) and tables[0].count_nonzero() == 2
