"""PPO's replay: a short queue of whole rollouts, each used once and only while it is fresh."""

from collections import deque

import torch

from raydqn.actors.replay.base import Replay
from raydqn.actors.segments import Segments, Unpacker
from raydqn.actors.transport.frames import Header
from raydqn.algorithms.ppo.records import ppo_transition
from raydqn.kernels.records import Records
from raydqn.kernels.spaces import Spaces


class FreshRollouts(Replay):
    """A batch is `rollouts` frames, none of them more than `max_lag` updates old at its use."""

    def __init__(
        self,
        spaces: Spaces,
        device: torch.device,
        frame_count: int,
        rollouts: int,
        max_lag: int,
        state_share: int = 0,
        segments: Segments | None = None,
    ) -> None:
        transition = ppo_transition(spaces, state_share)
        sent = segments.packed(transition) if segments else transition
        super().__init__(sent, frame_count, spaces, device)
        self._unpack = None
        if segments:
            self._rows = torch.arange(rollouts * frame_count, device=device)
            self._unpack = Unpacker(segments, Records.zeros(transition, len(self._rows), device))
            self._unpack(Records.zeros(sent, len(self._rows), device), self._rows)  # compiles
        self._rollouts = rollouts
        self.gathers_frames = rollouts > 1
        self._max_lag = max_lag
        self._queue: deque[tuple[int, torch.Tensor]] = deque()

    def __len__(self) -> int:
        return len(self._queue) * self.frame_count

    def has_room(self) -> bool:
        return not self.can_sample()

    def can_sample(self, pending: int = 0) -> bool:
        # A learner that has gone back to a checkpoint never had the weights of a later version.
        oldest = max(self.version, self.next_use) - self._max_lag
        fresh = deque(item for item in self._queue if oldest <= item[0] <= self.version)
        if len(fresh) < len(self._queue):
            self.totals["dropped_old"] += len(self._queue) - len(fresh)
            self._queue = fresh
        return len(self._queue) + pending >= self._rollouts

    def count_lag(self, header: Header) -> None:
        """Not yet: a rollout ages until the learner starts on it."""

    def store(self, header: Header, records: Records) -> None:
        self._queue.append((header.policy_version, records.block))

    def kept(self) -> list[torch.Tensor]:
        return [block for _, block in self._queue]

    def draw(self) -> Records:
        versions, blocks = zip(*(self._queue.popleft() for _ in range(self._rollouts)), strict=True)
        self.totals.update(frames=len(versions), acting_versions=sum(versions))
        frames = Records(self.dtype, torch.cat(blocks) if len(blocks) > 1 else blocks[0])
        return self._unpack(frames, self._rows) if self._unpack else frames
