"""Kernels in which a warp shares each index, against the same on one thread."""

import pytest
import torch

from raydqn.kernels import warps
from raydqn.kernels.compiler import cuda, kernel, launch
from raydqn.kernels.records import copy_array
from raydqn.learner.distributions import Choice

ROWS, COLUMNS = 37, 203


class Rows:
    def __init__(self, device):
        generator = torch.Generator().manual_seed(0)
        self.scores = torch.randint(9, (ROWS, COLUMNS), generator=generator).float().to(device)
        masks = torch.randint(256, (ROWS, 26), generator=generator, dtype=torch.uint8)
        masks[0], masks[1, :25], masks[1, 25] = 0, 0, 4  # nothing is legal, and only the last
        self.masks = masks.to(device)
        self.copy = torch.zeros_like(self.scores)
        self.results = torch.zeros((ROWS, 5), device=device)

    @kernel
    @warps.by_warps(when=lambda _: True)
    def work(self, row):
        choice = Choice(self.scores, self.masks, row, 0, COLUMNS)
        copy_array(self.copy[row], self.scores[row])
        self.results[row, 0] = choice.best()
        self.results[row, 1] = partition = choice.log_partition() if row else 0.0
        self.results[row, 2] = choice.uniform(0.999)
        self.results[row, 3] = choice.sample(partition, 0.999)
        self.results[row, 4] = warps.size()


def test_a_warp_agrees_with_torch_on_long_masked_rows(device):
    rows = Rows(device)
    rows.work(ROWS)
    legal = (rows.masks[:, :, None] >> torch.arange(8, device=device) & 1).flatten(1)[:, :COLUMNS]
    scores = rows.scores.masked_fill(legal == 0, -torch.inf)[1:]
    best, partition, uniform, sampled, size = rows.results[1:].T
    assert best.tolist() == scores.argmax(1).tolist()  # the first among equals
    torch.testing.assert_close(partition, scores.logsumexp(1))
    assert scores.gather(1, torch.stack([uniform, sampled], 1).long()).isfinite().all()
    assert rows.results[0, [0, 2, 3]].tolist() == [-1, -1, -1]
    assert rows.copy.equal(rows.scores) and size[0] == (32 if device.type == "cuda" else 1)


def test_the_form_for_warps_compiles_without_a_gpu():
    pytest.importorskip("cupy")
    with launch.recorded_cuda_sources() as sources:
        Rows("meta").work(ROWS)
    (source,) = sources
    assert b"shfl.sync" in cuda.compile_for("compute_90", source)
