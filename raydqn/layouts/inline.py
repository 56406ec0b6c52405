"""The same roles and frames in one process, without Ray. On the CPU it repeats bit for bit."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import cycle

import torch

from raydqn.actors.replay.base import Arrival, Replay
from raydqn.actors.rollout import Identity, Rollout
from raydqn.algorithms.base import Algorithm
from raydqn.layouts.base import Report, Start, Tensors
from raydqn.layouts.threads import learner_threads
from raydqn.layouts.trainer import Trainer


@contextmanager
def inline_layout(algorithm: Algorithm, start: Start) -> Iterator["InlineLayout"]:
    with in_this_process(algorithm):
        yield InlineLayout(algorithm, start)


@contextmanager
def in_this_process(algorithm: Algorithm) -> Iterator[None]:
    """The caller's thread count, current GPU and random numbers are theirs again afterwards."""
    threads = torch.get_num_threads()
    torch.set_num_threads(learner_threads(algorithm.config, other_roles=0))
    devices = {algorithm.device(role) for role in ("learner", "replay", "rollout")}
    card = next((device for device in devices if device.type == "cuda"), None)
    try:
        with (
            torch.random.fork_rng(devices=[card] if card else []),
            torch.cuda.device(card) if card else nullcontext(),
        ):
            yield
    finally:
        torch.set_num_threads(threads)


class InlineLayout:
    def __init__(self, algorithm: Algorithm, start: Start, trainer: Trainer | None = None) -> None:
        self.trainer = trainer or Trainer(algorithm, start)
        self.evaluate = self.trainer.evaluate
        self.snapshot = self.trainer.snapshot
        self.replay = algorithm.replay(start.key) if algorithm.has_actors else None
        if self.replay is not None and start.replay:
            self.replay.load(start.replay)
        count = algorithm.config.actors if algorithm.has_actors else 0
        self.rollouts = [algorithm.rollout(Identity(i, count, start.key)) for i in range(count)]
        for rollout in self.rollouts:
            rollout.prepare()
        self._turns = cycle(self.rollouts)
        # A frame ahead keeps a GPU at work while the host waits for the one before.
        on_gpu = algorithm.device("rollout").type == "cuda"
        self._in_flight = algorithm.config.rollout.in_flight if on_gpu else 1
        self._arrivals: deque[Arrival] = deque()
        # Other runners would share cuBLAS's workspace with the learner's graph.
        ahead = self._in_flight > 1 and all(r.weights.fused for r in self.rollouts)
        one_card = algorithm.device("replay") == algorithm.device("rollout") == self.trainer.device
        self._lends = False  # whether a frame is used before its rollout plays again
        if one_card and self.replay is not None and self.trainer.learner.batch is not None:
            self.replay.draw_into(self.trainer.learner.batch)
            self._lends = self._in_flight == 1 and not self.replay.gathers_frames
        self._stream = torch.cuda.Stream() if ahead and one_card else None

    def train(self, elapsed: float, seconds: float) -> Report:
        try:
            return self.trainer.run(elapsed, seconds, self._advance)
        finally:
            if self._stream is not None:
                self._stream.synchronize()

    def _advance(self) -> None:
        trainer, replay = self.trainer, self.replay
        if replay is None:
            trainer.learn(None)
            return
        replay.version = trainer.learner.updates
        if not replay.can_sample():
            while len(self._arrivals) < self._in_flight:
                self._arrivals.append(self._play(next(self._turns), replay))
            replay.accept(self._arrivals.popleft())
        elif feedback := trainer.learn(replay.sample()):
            replay.update(feedback)

    def _play(self, rollout: Rollout, replay: Replay) -> Arrival:
        """On a stream of its own, a rollout fills the gaps in the learner's next burst."""
        trainer, stream = self.trainer, self._stream
        if stream is None:
            rollout.receive(trainer.learner.acting_values(), replay.version, trainer.progress)
            return replay.receive(rollout.collect(), in_place=self._lends)
        main = torch.cuda.current_stream()
        main.wait_stream(stream)  # the last rollout is still reading its weights
        rollout.receive(trainer.learner.acting_values(), replay.version, trainer.progress)
        stream.wait_stream(main)
        with torch.cuda.stream(stream):
            arrival = replay.receive(rollout.collect())
        arrival.records.block.record_stream(main)
        return arrival

    def replay_state(self, most_bytes: int) -> Tensors:
        return {} if self.replay is None else self.replay.state(most_bytes)
