"""Double DQN (van Hasselt et al. 2016) with masked targets and a Huber loss."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from raydqn.actors.records import masks_of
from raydqn.algorithms.dqn.ceiling import Ceiling
from raydqn.algorithms.dqn.config import DQNConfig
from raydqn.algorithms.off_policy import PrioritizedLearner
from raydqn.kernels import warps
from raydqn.kernels.compiler import kernel
from raydqn.kernels.intrinsics import float32
from raydqn.kernels.records import Records
from raydqn.kernels.spaces import Spaces
from raydqn.kernels.warps import by_warps
from raydqn.learner.config import NetworkConfig
from raydqn.learner.heads import QHead
from raydqn.learner.networks.build import build_network
from raydqn.learner.optimizer import Adam
from raydqn.learner.runners.choice import FirstThatWorks
from raydqn.learner.runners.summaries import BEST, BY_GIVEN, Question
from raydqn.learner.weights import Weights

_RECENT, _USUAL = 0.3, 0.01  # how fast the two averages of the TD error's swings move


def dqn_weights(network: NetworkConfig, spaces: Spaces, device: torch.device) -> Weights:
    scores = build_network(network, spaces.observation, spaces.actions)
    return Weights({"scores": scores}, network, device, copies=2)


def next_scores(
    online: FirstThatWorks, target: FirstThatWorks, next_obs: Tensor, question: Question | None
) -> tuple[Tensor, Tensor]:
    """The target network is asked only about the online one's best actions."""
    next_q, _ = online.answer(next_obs, question)
    question = Question(None, given=next_q[:, BEST]) if next_q.ndim == 3 else None
    return next_q, target.answer(next_obs, question)[0]


@float32
def td_target(
    head: QHead, records: Any, masks: Any, row: int, next_q: Any, next_target_q: Any
) -> Any:
    """The online network chooses among the legal actions, and the target network values it."""
    record, action = records[row], head.mode(next_q, masks, row)
    if record.discount == 0 or not head.space.exists(action):
        return record.reward
    return record.reward + record.discount * head.q(next_target_q, row, action)


class DQN(PrioritizedLearner):
    def __init__(
        self, config: DQNConfig, network: NetworkConfig, spaces: Spaces, device: torch.device
    ) -> None:
        self.config = config
        self.spaces = spaces
        self.head = QHead(spaces.action)
        self.weights = dqn_weights(network, spaces, device)
        self.online = self.weights.runner("scores", spaces.observation, branches=3)
        self.target = self.weights.runner("scores", spaces.observation, target=True, branches=3)
        self._side_by_side = self.weights.branches(3)
        super().__init__(config, spaces, Adam(self.weights, config, config.burst))
        self._q_gradient = torch.zeros((config.batch_size, spaces.actions), device=device)
        actions = (config.batch_size, *spaces.action.shape)
        self._last_action = torch.zeros(actions, dtype=torch.int32, device=device)
        # The last mean error, then the recent and the usual size of its changes.
        self._volatility: Any = torch.zeros(3, device=device)
        scores = self.weights.networks[0]["scores"]
        self._ceiling = Ceiling(scores, self.batch, device) if config.value_ceiling else None

    def burst(self) -> None:
        if self._ceiling:
            self._ceiling.follow()
        importance = self.importance_weights()
        for update, (batch, feedback) in enumerate(self.minibatches):
            masks = masks_of(batch, self.spaces) if self.config.both_masks else None
            next_masks = masks_of(batch, self.spaces, "next_")
            *ahead, (q, backward) = self._passes(batch, masks, next_masks)
            self._loss(
                len(batch), batch, importance[update], masks, q, next_masks, *ahead, feedback
            )
            backward(self._q_gradient)
            self.finish_update(update)
        if self.config.volatility_damping:
            mean_error = self.feedback.error.mean(0, keepdim=True)
            self.optimizer.average(mean_error)
            self._damp(1, mean_error)

    def _passes(self, batch: Records, masks: Any, next_masks: Any) -> list[Any]:
        """The online and the target network's scores of `next_obs`, and the pass over `obs`."""
        question = self.head.question(masks, given=batch.action, best=self.config.action_gap > 0)
        learn = partial(self.online.answer, batch.obs, question, learns=True)
        if question is None:
            ahead = (partial(each, batch.next_obs) for each in (self.online, self.target))
            return self._side_by_side(*ahead, learn)
        ask = partial(
            next_scores, self.online, self.target, batch.next_obs, Question(next_masks, best=True)
        )
        both, _, learned = self._side_by_side(ask, lambda: None, learn)
        return [*both, learned]

    @kernel
    @by_warps(when=lambda self: self.spaces.action.is_wide)
    @float32
    def _loss(
        self,
        row: int,
        batch: Records,
        importance: Tensor,
        masks: Tensor | None,
        q: Tensor,
        next_masks: Tensor | None,
        next_q: Tensor,
        next_target_q: Tensor,
        feedback: Records,
    ) -> None:
        """The gradient, by Q, of the weighted mean of huber(Q - target).

        Advantage learning (Bellemare et al. 2016) lowers the target of an action that is not the
        best. The best one stays the same, and a network's errors less often hide which it is.
        """
        head, action, delta = self.head, batch[row].action, self.config.huber_delta
        target = td_target(head, batch, next_masks, row, next_q, next_target_q)
        if self._ceiling is not None:
            target = min(target, self._ceiling.of_target(batch[row]))
        error = head.q(q, row, action) - target
        if self.config.action_gap > 0 and head.space.exists(best := head.mode(q, masks, row)):
            error += self.config.action_gap * (head.q(q, row, best) - head.q(q, row, action))
        if not math.isfinite(error):
            raise FloatingPointError("the loss is not finite")
        weight = importance[row] * (self.config.pessimism if error > 0 else 1)
        if warps.thread():
            return
        out, slope = self._q_gradient[row], weight * min(max(error, -delta), delta) / len(q)
        if q.ndim == 3:
            out[BY_GIVEN] = slope
        else:
            head.put(out, self._last_action[row], 0.0)  # the rest is zero already
            self._last_action[row] = action
            head.put(out, action, slope)
        feedback[row].ticket = batch[row].ticket
        feedback[row].error = abs(error)

    @kernel
    def _damp(self, _: int, mean_error: Tensor) -> None:
        """Lower the learning rate while the TD error swings more than it usually does."""
        last, recent, usual = self._volatility[0], self._volatility[1], self._volatility[2]
        swing = abs(mean_error[0] - last) if last else 0.0
        recent += (swing - recent) * (_RECENT if usual else 1)
        usual += (swing - usual) * (_USUAL if usual else 1)
        self._volatility[:] = mean_error[0], recent, usual
        excess = recent / usual if recent > usual else 1.0
        self.optimizer.damping[0] = excess**-self.config.volatility_damping

    def tensors(self) -> dict[str, Tensor]:
        damping = {"adam.damping": self.optimizer.damping, "volatility": self._volatility}
        ceiling = {"ceiling": self._ceiling.values} if self._ceiling else {}
        return {**super().tensors(), **damping, **ceiling}
