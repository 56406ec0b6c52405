"""Networks that judge several parts of an observation with one MLP."""

from torch import Tensor, nn

from raydqn.learner.networks.mlp import MLP


class ViewNet(nn.Module):
    """Its flags are `views` of `view_bytes` each, and it reads those in that range.

    A runner takes `judge` alone, with a row for each view, and so never unpacks the flags.
    """

    def __init__(self, judge: MLP, views: range, view_bytes: int) -> None:
        super().__init__()
        self.judge, self.views, self.view_bytes = judge, views, view_bytes

    def rows(self, flags: Tensor, width: int) -> Tensor:
        """A row for each view, which has `width` columns of `flags`."""
        return flags[:, self.views.start * width : self.views.stop * width].reshape(-1, width)

    def scores(self, judged: Tensor) -> Tensor:
        """One for each view."""
        return judged.mean(1).view(-1, len(self.views))

    def forward(self, flags: Tensor) -> Tensor:
        return self.scores(self.judge(self.rows(flags, 8 * self.view_bytes)))
