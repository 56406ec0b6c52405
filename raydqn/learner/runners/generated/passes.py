"""A network's layers as the steps of a forward pass, a backward pass and the weights' gradient."""

from dataclasses import replace

from raydqn.learner.runners.generated.packing import Offsets
from raydqn.learner.runners.generated.steps import ABSENT, Product, Source, Step
from raydqn.learner.runners.layers import Layer, Stack

WIDEST_HELD = 256  # columns of float32 sums that a tile of rows can keep in registers
CHUNK = 64


def padded_widths(stack: Stack) -> list[int]:
    """Of the features and each layer.

    ptxas 12.8 can lose the address of an operand that is under 64 wide and takes several of
    Hopper's instructions. So no width is 32, and only a network's two ends may be 16.
    """
    *hidden, head = (layer.units for layer in stack.layers)
    sizes = (stack.layers[0].inputs, *(max(units, CHUNK) for units in hidden), head)
    return list(map(padded, sizes))


def padded(units: int) -> int:
    """A power of two, or beyond what can be held whole, a number of chunks."""
    if units > WIDEST_HELD:
        return -(-units // CHUNK) * CHUNK
    return 16 if units <= 16 else max(CHUNK, 1 << (units - 1).bit_length())


class Work:
    """Hands out the columns of `Memory.work`."""

    def __init__(self) -> None:
        self.columns = 0

    def take(self, width: int) -> int:
        self.columns += width
        return self.columns - width


def reading(step: Step) -> Step:
    """The source that reads what `step` wrote."""
    return Step(step.units, step.width, source="work", read=step.write)


def forward_steps(stack: Stack, offsets: list[Offsets], source: Source) -> list[Step]:
    widths = padded_widths(stack)
    first = Step(stack.features, padded(stack.features), source=source)
    steps = [replace(first, off=stack.shift, on=stack.shift + stack.scale)]
    steps += map(_layer_step, stack.layers, widths[1:], offsets)
    dueling = stack.dueling and steps[-1].width <= WIDEST_HELD  # the runner mixes a wider head
    return [*steps[:-1], replace(steps[-1], is_output=True, dueling=dueling)]


def _layer_step(layer: Layer, width: int, at: Offsets) -> Step:
    step = Step(layer.units, width, matrix=at.matrix, bias=at.bias, skip=layer.skip)
    if norm := layer.norm:
        kind = "layer" if norm.centred else "rms"
        step = replace(step, norm=kind, epsilon=norm.epsilon, gain=at.gain, shift=at.shift)  # type: ignore[arg-type]
    return replace(step, activation=layer.activation)


def keeping(steps: list[Step], work: Work, layers: int) -> list[Step]:
    """The forward pass that leaves in `work` what a backward pass needs of the first `layers`."""
    kept = list(steps)
    # Decoding flags again would cost more than keeping them, unless they are very many.
    is_kept = steps[0].source == "values" or steps[0].width <= 2 * steps[1].width
    if is_kept and steps[0].source != "work":
        kept[0] = replace(steps[0], write=work.take(steps[0].width))
    for index, step in enumerate(steps[1 : 1 + layers], 1):
        memo = work.take(step.width) if step.needs_memo else ABSENT
        scale = index if step.norm else ABSENT
        kept[index] = replace(step, write=work.take(step.width), memo=memo, scale=scale)
    return kept


def upstream_of(head: Step) -> Step:
    return Step(head.units, head.width, source="upstream", dueling=head.dueling)


def backward_steps(kept: list[Step], work: Work, has_stem: bool = False) -> list[Step]:
    """The gradient by each layer's sums, last layer first. A stem counts as a layer."""
    steps = [replace(upstream_of(kept[-1]), write=work.take(kept[-1].width))]
    skips = {index - step.skip: step.skip for index, step in enumerate(kept) if step.skip}
    for index in range(len(kept) - 2, -1 if has_stem else 0, -1):
        step = replace(kept[index], matrix=kept[index + 1].matrix, skip=skips.get(index, 0))
        if not index:
            step = replace(step, source=None, read=ABSENT, write=step.read)
        memo = step.write if step.memo == ABSENT else step.memo
        has_weights = kept[index].matrix != ABSENT or not index  # whose gradient needs this one
        write = work.take(step.width) if has_weights else ABSENT
        steps.append(replace(step, backward=True, memo=memo, write=write))
    return steps


def input_gradient_steps(kept: list[Step]) -> list[Step]:
    """The same and one step further. No product reads them, so none needs to be written."""
    errors = [replace(step, write=ABSENT, frozen=True) for step in backward_steps(kept, Work())]
    first = kept[0]
    last = Step(first.units, first.width, matrix=kept[1].matrix, backward=True, is_output=True)
    return [*errors, replace(last, off=first.off, on=first.on)]


def products_of(inputs: list[Step], errors: list[Step], offsets: list[Offsets]) -> list[Product]:
    """For as many layers as there are `errors`."""
    return [
        Product(error, x, at.matrix, at.bias, at.direct)
        for error, x, at in zip(errors, inputs, offsets, strict=False)
        if at.matrix != ABSENT
    ]


def kept_products(kept: list[Step], errors: list[Step], offsets: list[Offsets]) -> list[Product]:
    """The same, from what passes have left in `work`."""
    inputs = [step if step.write == ABSENT else reading(step) for step in kept]
    return products_of(inputs, list(map(reading, errors)), offsets)
