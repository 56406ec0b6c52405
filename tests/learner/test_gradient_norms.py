import pytest
import torch

from raydqn.learner.gradient_norms import GradientNorms


@pytest.mark.parametrize(("size", "starts"), [(3, [0]), (70_000, [0, 16, 40_000])])
def test_each_part_has_its_own_norm(size, starts, device):
    gradient = torch.randn(size).to(device)
    wanted = torch.stack([part.square().sum() for part in gradient.tensor_split(starts[1:])])
    norms = GradientNorms(gradient, starts)
    norms.measure()
    torch.testing.assert_close(norms.squared, wanted, rtol=1e-5, atol=0)

    norms.squared.zero_()  # a GPU's way, which a CPU can take too
    norms._sum_pieces(norms._sums.numel())
    norms._sum_parts(len(starts))
    torch.testing.assert_close(norms.squared, wanted, rtol=1e-5, atol=0)
