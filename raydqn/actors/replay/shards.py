"""Makes one batch from the parts that several replay shards drew, and parts its feedback again."""

from collections import Counter
from collections.abc import Sequence

from raydqn.actors.records import FEEDBACK
from raydqn.actors.transport.frames import Frame, Header, pack, unpack
from raydqn.kernels.device import transfer
from raydqn.kernels.records import Records


class Merger:
    """Every shard gives an equal part of each of the `burst` minibatches.

    So a transition's chance is its chance within its shard over the number of shards. Its
    `relative_probability` becomes that chance times the size of the whole replay, which is what
    importance weights undo.
    The learner can then normalise them over a minibatch without favouring any shard.
    """

    def __init__(self, like: Records, shards: int, burst: int) -> None:
        self._shape = (burst, shards, -1)
        self._batch = Records.zeros(like.dtype, len(like), like.block.device)
        self._part = Records.zeros(like.dtype, len(like) // shards, like.block.device)

    def merge(self, parts: Sequence[Frame], sizes: Sequence[int]) -> Frame:
        """`sizes` are the transitions that each shard held when it drew its part."""
        totals: Counter[str] = Counter()
        part, mean_size = self._part, sum(sizes) / len(sizes)
        places = self._batch.block.view(self._shape).unbind(1)
        for frame, size, place in zip(parts, sizes, places, strict=True):
            header, records = unpack(frame, part.dtype, len(part))
            totals.update(header.totals)
            transfer(part.block, records.block)
            part.relative_probability.mul_(mean_size / size)
            place.copy_(part.block.view(place.shape))
        return pack(Header("shards", header.sequence, totals=dict(totals)), self._batch)

    def split(self, feedback: Frame) -> list[Frame]:
        header, records = unpack(feedback, FEEDBACK, len(self._batch))
        places = records.block.view(self._shape).unbind(1)
        return [pack(header, Records(FEEDBACK, place.contiguous())) for place in places]
