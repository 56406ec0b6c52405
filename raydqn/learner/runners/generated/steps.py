"""What the kernels are told when they are compiled, and what they are given when they run.

A pass is a chain of steps. Each step makes a matrix with a row for each sample, `chunk` columns at
a time. All widths are padded with zeros, so that only a network's two ends need masks.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from raydqn.learner.runners.layers import SLOPE_FROM_OUTPUT

ABSENT = -1  # for an offset
STORED = -2  # in place of an offset into `work`: features that were encoded ahead

Purpose = Literal["outputs", "weights", "inputs"]  # of a pass: those, or a gradient by these
Source = Literal["values", "flags", "upstream", "work"]


class Memory(NamedTuple):
    """The arguments of every kernel."""

    stored: Any  # the observations
    stride: Any  # between their rows
    count: Any  # of rows
    tables: Any  # float32: the scale of each value, and then its shift
    rounded: Any  # the packed weights in bf16, of which kernels read the matrices
    exact: Any  # the same in float32, of which they read the vectors
    work: Any  # bf16 matrices of `height` rows, one after another
    height: Any  # `count`, rounded up to whole tiles
    scales: Any  # float32 columns of `height` rows: what each norm multiplied each row by
    ends: Any  # float32: the outputs going forward, or their gradient going backward
    gradient: Any  # the flat gradient of all weights, or that by the observations
    places: Any  # for each packed weight, its place in `gradient`


@dataclass(frozen=True)
class Step:
    """Offsets into `work` count columns; those into the weights count elements."""

    units: int
    width: int  # `units`, padded
    chunk: int = 0
    # A chain's first step reads a source. The others start from the step before.
    source: Source | None = None
    read: int = ABSENT  # in `work`
    run: int = 1  # so many stored values lie side by side and aligned
    off: float = 0.0  # what a flag, or a scaled value, of 0 becomes
    on: float = 1.0
    matrix: int = ABSENT  # without one, it takes the step before as it is
    skip: int = 0  # it adds the result of the step that lies so many back
    skipped: int = ABSENT  # in `work`: that result
    backward: bool = False  # through the next layer's matrix, then this one's activation and norm
    bias: int = ABSENT
    norm: Literal["layer", "rms"] | None = None
    epsilon: float = 0.0
    gain: int = ABSENT
    shift: int = ABSENT
    activation: str = "none"
    dueling: bool = False
    is_output: bool = False  # going backward, it is the gradient by the observations
    frozen: bool = False  # going backward, it adds nothing to the gradient of its norm
    write: int = ABSENT  # in `work`: the result
    memo: int = ABSENT  # in `work`: what a forward pass leaves for the backward pass
    scale: int = ABSENT  # the column of `scales`

    @property
    def held(self) -> bool:
        """Whether it is made once and whole, and stays in registers for the next step."""
        return self.chunk >= self.width

    @property
    def needs_memo(self) -> bool:
        """Whether its result alone does not give its slope."""
        return self.norm is not None or self.activation not in SLOPE_FROM_OUTPUT

    @property
    def stored_outputs(self) -> int:
        """The columns of `Memory.ends`. Many are stored with their padding, which is faster."""
        return self.width if self.width > 16 else self.units - self.dueling

    @property
    def overhangs(self) -> bool:
        return self.width % self.chunk > 0

    @property
    def chunks(self) -> int:
        return -(-self.width // self.chunk)


@dataclass(frozen=True)
class Product:
    """A layer's weight gradient: the transposed gradient by its sums, times its input."""

    errors: Step  # reads the former
    inputs: Step  # reads the latter
    matrix: int  # in the packed weights
    bias: int
    direct: int  # where the matrix starts in `gradient`, if it lies there as it stands

    @property
    def tiles(self) -> int:
        return self.errors.chunks * self.inputs.chunks
