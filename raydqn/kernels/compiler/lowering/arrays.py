"""Arrays: their elements, new ones, broadcasting, and loops over them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.builder import high, is_known
from raydqn.kernels.compiler.ir import BOOL, INT, Operand
from raydqn.kernels.compiler.lowering import (
    calls,
    flow,
    forms,
    gathering,
    lists,
    numbers,
    objects,
    tables,
)
from raydqn.kernels.compiler.lowering.context import MORE_ITEMS, MOST_OBJECT_BYTES, Context, resize
from raydqn.kernels.compiler.values import (
    PYTHON_KINDS,
    TYPES,
    WIDE_KINDS,
    List,
    Range,
    Scalar,
    Shape,
    Static,
    Tuple,
    Union,
    Unsupported,
    Value,
    View,
    describe,
    is_number,
    is_static,
    scalar,
)

_LEAST_WIDE_BYTES = 16  # that are worth moving a word at a time
_WORDS_AT_ONCE = 12  # loaded before any is stored, so that a GPU waits for memory only once


def is_array(value: Value) -> bool:
    return type(value) is View or (type(value) is Static and forms.is_numeric_array(value.object))


def shape_text(shape: Shape) -> str:
    return str(tuple(size if is_known(size) else "?" for size in shape)).replace("'", "")


def size_of(cx: Context, shape: Shape) -> Any:
    size = 1
    for length in shape:
        size = cx.mul(size, length)
    return size


def new(cx: Context, shape: Shape, kind: Any) -> View:
    """An array that holds nothing yet. It has room for the largest shape that it can have."""
    return _new(cx, shape, kind)[0]


def _new(cx: Context, shape: Shape, kind: Any) -> tuple[View, ir.Allocate]:
    dtype = np.dtype(kind)
    if dtype.type not in TYPES:
        raise Unsupported(f"arrays of {dtype} are not supported; use a type of number")
    shape = _with_room(cx, shape, dtype.itemsize)
    most = [max(high(length), 0) for length in shape]
    made = cx.allocate(math.prod(most) * dtype.itemsize)
    strides = tuple(math.prod(most[axis + 1 :]) for axis in range(len(shape)))
    kind = np.dtype(dtype.name).type
    return View(made.target, 0, shape, strides, dtype.name, kind, cx.site()), made


def _with_room(cx: Context, shape: Shape, size: int) -> Shape:
    """Where the lengths that vary could make an array too large, they get the stated bound."""
    if math.prod(map(high, shape)) * size > MOST_OBJECT_BYTES:
        return tuple(bounded(cx, length) for length in shape)
    return shape


def bounded(cx: Context, length: Operand) -> Any:
    most = cx.program.most_items
    if is_known(length) or high(length) <= most:
        return length
    cx.note_unbounded()
    cx.check(cx.op("le", length, most), f"this has more than {most} items; {MORE_ITEMS}")
    return cx.assume(length, 0, most)


def at(cx: Context, view: View, indices: Sequence[Operand]) -> View:
    """The part of `view` at these first indices, which are in bounds."""
    offset, used = view.offset, len(indices)
    for index, stride in zip(indices, view.strides, strict=False):
        offset = cx.add(offset, cx.mul(index, stride))
    shape, strides = view.shape[used:], view.strides[used:]
    return View(
        view.pointer, offset, shape, strides, view.stored, view.kind, view.origin, view.frozen
    )


def read(cx: Context, view: View) -> Value:
    """A view with no axes is an element, and is loaded."""
    if view.shape:
        return view
    loaded = Scalar(cx.load(view.stored, view.pointer, view.offset), np.dtype(view.stored).type)
    kind = numbers.kind_here(cx, view.kind)
    return Scalar(numbers.convert(cx, loaded, TYPES[kind]), kind)


def for_storing(cx: Context, view: View, value: Value, casting: bool = False) -> Any:
    """A number in the type that `view` stores. NumPy checks less when `casting` a whole array."""
    given, to = numbers.as_it_is(value), ir.STORED[view.stored][1]
    if to is not INT:
        return numbers.convert(cx, given, to)
    operand = numbers.to_integer(cx, given)
    is_state = np.dtype(view.kind).name != view.stored
    numpy_checks = not casting and (given.kind in PYTHON_KINDS or view.stored.startswith("int"))
    if cx.strict and (is_state or numpy_checks):
        numbers.check_fits(cx, operand, view.stored, "the value")
    return (
        numbers.wrapped(cx, operand, np.dtype(view.stored).type) if is_known(operand) else operand
    )


def write(cx: Context, view: View, value: Value) -> None:
    """Store one element."""
    check_writable(cx, view)
    if type(value) is Union:
        value = numbers.number(cx, value)
    if type(view.origin) is str and is_number(value):  # state, where this is mostly a slip
        loses = TYPES[numbers.as_it_is(value).kind] not in (BOOL, INT) and type(value) is Scalar
        if loses and TYPES[view.kind] is INT and not value.vague:  # type: ignore[attr-defined]
            raise Unsupported(
                f"a float cannot be stored as {view.stored}; convert it with int() or round(), "
                "or declare a float"
            )
    cx.store(view.stored, view.pointer, view.offset, for_storing(cx, view, value))


def check_writable(cx: Context, view: View) -> None:
    if view.frozen is not None:
        raise tables.thaw(cx, view)


def each(cx: Context, shape: Shape, body: Callable[..., Any], changed: Any = ()) -> None:
    """Lower `body(*indices)` for all indices of this shape, in C order."""

    def nest(*indices: Operand) -> None:
        if len(indices) == len(shape):
            body(*indices)
        else:
            flow.count(cx, shape[len(indices)], lambda index: nest(*indices, index), changed)

    nest()


def common_shape(cx: Context, shapes: Sequence[Shape]) -> Shape:
    """The shape that these broadcast to."""
    result: list[Any] = []
    for axis in range(-max(map(len, shapes)), 0):
        lengths = dict.fromkeys(shape[axis] for shape in shapes if len(shape) >= -axis)
        lengths.pop(1, None)
        length = next(filter(is_known, lengths), next(iter(lengths), 1))
        for other in lengths if not is_known(length) else ():
            length = length if other is length else cx.select(cx.op("eq", length, 1), other, length)
        result.append(length)
    return tuple(result)


def broadcast(cx: Context, view: View, shape: Shape) -> View:
    problem = (
        f"ValueError: shape {shape_text(view.shape)} does not broadcast to {shape_text(shape)}"
    )
    extra = len(view.shape) - len(shape)
    for length in view.shape[: max(extra, 0)]:
        cx.require(cx.op("eq", length, 1), problem)
    strides = [0] * len(shape)
    for axis in range(-min(len(shape), len(view.shape)), 0):
        same = cx.op("eq", view.shape[axis], shape[axis])
        cx.require(cx.op("either", same, cx.op("eq", view.shape[axis], 1)), problem)
        strides[axis] = cx.select(same, view.strides[axis], 0)
    return view.but(shape=shape, strides=tuple(strides))


def generate(cx: Context, shape: Shape, element: Callable[..., Value]) -> View:
    """A new array of `element(*indices)`, whose type follows from those elements."""
    result, made = _new(cx, _with_room(cx, shape, 8), np.uint8)
    room = math.prod(max(high(length), 0) for length in result.shape)

    def fill(*indices: Operand) -> None:
        nonlocal result
        given = numbers.number(cx, element(*indices))
        dtype = np.dtype(TYPES[given.kind].value if given.kind in WIDE_KINDS else given.kind)
        resize(made, room * dtype.itemsize)
        result = result.but(stored=dtype.name, kind=dtype.type)
        cx.store(dtype.name, result.pointer, at(cx, result, indices).offset, given.operand)

    each(cx, result.shape, fill)
    return result


def elementwise(cx: Context, function: Callable[..., Value], values: Sequence[Value]) -> Value:
    """`function` of numbers, or of the elements of arrays that are broadcast together."""
    if all(map(is_number, values)):
        return function(*values)
    operands = [value if is_number(value) else view_of(cx, value) for value in values]
    shape = common_shape(cx, [each.shape for each in operands if type(each) is View])
    spread = [broadcast(cx, each, shape) if type(each) is View else each for each in operands]

    def element(*indices: Operand) -> Value:
        return function(*(read(cx, at(cx, v, indices)) if type(v) is View else v for v in spread))

    return generate(cx, shape, element) if shape else element()


def copy(cx: Context, view: View, kind: Any = None) -> View:
    result = new(cx, view.shape, kind or view.kind)
    transfer(cx, result, view, casting=True)
    return result


def assign(cx: Context, target: View, value: Value) -> None:
    """`target[...] = value`."""
    check_writable(cx, target)
    if type(value) is Union and not all(map(is_number, value.options)):
        flow.distribute(cx, [value], lambda option: assign(cx, target, option))
    elif not target.shape:
        write(cx, target, value)
    elif is_number(value) or type(value) is Union:
        _fill(cx, target, for_storing(cx, target, numbers.number(cx, value)))
    elif type(value) is Tuple and len(target.shape) == 1 and len(value.items) > 1:
        fits = cx.op("eq", target.shape[0], len(value.items))
        cx.require(
            fits, f"{len(value.items)} values cannot fill an array of {shape_text(target.shape)}"
        )
        for index, item in enumerate(value.items):
            write(cx, at(cx, target, [index]), item)
    else:
        source = broadcast(cx, apart_from(cx, view_of(cx, value), target), target.shape)
        transfer(cx, target, source, casting=is_array(value))


def apart_from(cx: Context, source: View, target: View) -> View:
    """`source`, or a copy of it if writing to `target` could change what is still to be read."""
    overlaps = source.origin == target.origin or None in (source.origin, target.origin)
    in_step = (source.offset, source.strides) == (target.offset, target.strides)
    if overlaps and not (in_step and source.shape == target.shape):
        return copy(cx, source)
    return source


def transfer(cx: Context, target: View, source: View, casting: bool) -> None:
    def element(*indices: Operand) -> None:
        place = at(cx, source, indices)
        if source.stored == target.stored:
            operand = cx.load(place.stored, place.pointer, place.offset)
        else:
            operand = for_storing(cx, target, read(cx, place), casting)
        cx.store(target.stored, target.pointer, at(cx, target, indices).offset, operand)

    if source.stored == target.stored:
        _by_words(cx, [target, source], lambda: each(cx, target.shape, element))
    else:
        each(cx, target.shape, element)


def _fill(cx: Context, target: View, operand: Operand) -> None:
    def element(*indices: Operand) -> None:
        cx.store(target.stored, target.pointer, at(cx, target, indices).offset, operand)

    if repr(operand) in ("0", "0.0", "False"):
        _by_words(cx, [target], lambda: each(cx, target.shape, element))
    else:
        each(cx, target.shape, element)


def _by_words(cx: Context, views: list[View], narrowly: Callable[[], None]) -> None:
    """Copy the second view to the first, or clear it, in wide words if their addresses allow."""
    size, shape = ir.STORED[views[0].stored][0], views[0].shape
    if not all(map(is_known, shape)) or not all(map(is_contiguous, views)):
        return narrowly()
    total = size * math.prod(shape)
    widths = [width for width in (8, 4, 2, 1) if width >= size and total % width == 0][:2]
    if total < _LEAST_WIDE_BYTES or type(views[0].origin) is not str:
        return narrowly()
    starts = [cx.op("offset", view.pointer, cx.mul(view.offset, size)) for view in views]
    bits = cx.op("or", cx.op("address", starts[0]), cx.op("address", starts[-1]))

    def attempt(width: int, *others: int) -> None:
        stored = views[0].stored if width == size else f"int{8 * width}"
        zero = 0.0 if stored.startswith("float") else False if stored == "bool" else 0
        at_once = 1 if cx.program.shares_loops else _WORDS_AT_ONCE
        batches, rest = divmod(total // width, at_once)

        def move(first: Operand, count: int) -> None:
            places = [cx.add(first, word) for word in range(count)]
            words = [cx.load(stored, starts[1], place) if starts[1:] else zero for place in places]
            for place, word in zip(places, words, strict=True):
                cx.store(stored, starts[0], place, word)

        def move_all() -> None:
            if batches:
                flow.count(cx, batches, lambda n: move(cx.mul(n, at_once), at_once))
            move(batches * at_once, rest)

        if width == size:
            return move_all()
        flow.branch(
            cx,
            cx.op("eq", cx.op("and", bits, width - 1), 0),
            move_all,
            lambda: attempt(*others) if others else narrowly(),
        )

    return attempt(*widths)


def is_contiguous(view: View) -> bool:
    """Whether its elements are known to lie side by side, in C order."""
    step = 1
    for axis in reversed(range(len(view.shape))):
        length = view.shape[axis]
        if (length != 1 and view.strides[axis] != step) or (axis and not is_known(length)):
            return False
        step *= length if axis else 1
    return True


def view_of(cx: Context, value: Value) -> View:
    """Anything that NumPy takes for an array, to be read. It is not copied without need."""
    if type(value) is View:
        return value
    if own := objects.special(cx, value, "__array__"):
        return view_of(cx, calls.call(cx, own, []))
    if type(value) is Static:
        array = value.object if is_array(value) else np.array(value.object)
        if forms.is_numeric_array(array):
            return cx.program.constant(array)
    elif type(value) is List and (view := lists.as_view(cx, value)):
        return view
    elif type(value) is Union and is_static(value):
        return _one_of(cx, value)
    elif type(value) in (Scalar, Tuple, List, Range):
        return gathering.gather(cx, value)
    raise Unsupported(f"expected numbers or an array, not {describe(value)}")


def _one_of(cx: Context, union: Union) -> View:
    """One of several constant tables, whose shapes may differ."""
    tag, objects = tables.objects_of(union)
    options = [np.array(item) for item in objects]
    filled = [each for each in options if each.size] or options
    if min(each.ndim for each in options) == 0:
        return gathering.gather(cx, numbers.number(cx, union))
    if len({each.ndim for each in filled}) > 1:
        raise Unsupported("the arrays of this table do not all have the same number of axes")
    options = [each if each.size else filled[0][:0] for each in options]
    frozen = cx.program.frozen
    sites = frozenset(frozen[id(item)] for item in objects if id(item) in frozen)
    whole = cx.program.constant(np.concatenate([each.ravel() for each in options]), sites)
    starts = np.cumsum([whole.offset, *(each.size for each in options)])[:-1].tolist()
    lengths = zip(*(each.shape for each in options), strict=True)
    shape = tuple(tables.choose(cx, tag, column, INT) for column in lengths)
    return laid_out(cx, whole.but(offset=tables.choose(cx, tag, starts, INT)), shape)


def laid_out(cx: Context, view: View, shape: Shape) -> View:
    """The elements from the view's first one on, side by side in this shape."""
    strides = tuple(size_of(cx, shape[axis + 1 :]) for axis in range(len(shape)))
    return view.but(shape=shape, strides=strides)


def shape_value(view: View) -> list[Value]:
    return [scalar(length, int) for length in view.shape]
