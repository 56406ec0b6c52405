import torch

from raydqn.kernels.device import captured, cut_graph


def test_work_that_is_cut_into_graphs_passes_its_tensors_on(device):
    total = torch.ones(1000, device=device)

    def work():
        doubled = 2 * total
        cut_graph()
        tripled = 3 * total
        cut_graph()
        total.copy_(doubled + tripled)

    again = captured(work, device)
    again()
    again()
    assert (total == 5**3).all()
