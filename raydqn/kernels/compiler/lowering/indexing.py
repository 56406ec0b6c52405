"""`container[index]`, read and written."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.builder import distance, high, is_known, low
from raydqn.kernels.compiler.ir import BOOL, Operand
from raydqn.kernels.compiler.library import containers, dictionaries
from raydqn.kernels.compiler.lowering import (
    arrays,
    calls,
    flow,
    forms,
    iteration,
    lists,
    numbers,
    objects,
    table_keys,
    tables,
    text,
)
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.program import UNBOUNDED
from raydqn.kernels.compiler.registry import LIBRARY
from raydqn.kernels.compiler.values import (
    NONE,
    TYPES,
    List,
    Range,
    Row,
    Scalar,
    Shape,
    Slice,
    Static,
    Table,
    Tuple,
    Union,
    Unsupported,
    Value,
    View,
    describe,
    is_number,
    is_static,
    scalar,
    tuple_of,
)

_WHOLE = Static(slice(None))
_ELLIPSIS = Static(...)


def position(cx: Context, index: Value, length: Operand) -> Any:
    """An index that is in bounds, counted from the start."""
    if cx.frame.is_user and type(index) is Scalar and index.kind is np.bool_ and not index.vague:
        numbers.result_kind(operator.index, np.bool_)  # which later versions of NumPy refuse
    given = numbers.integer(cx, index)
    if not cx.strict and high(length) >= UNBOUNDED and high(given) >= 0:
        return given  # a tensor's rows, which the package's kernels index by their own count
    message = "IndexError: index out of bounds"
    message += f" for length {length}" if is_known(length) else ""
    if high(given) < 0:
        given = cx.add(given, length)
    elif low(given) < 0 and cx.catch:
        given = cx.select(cx.op("lt", given, 0), cx.add(given, length), given)
    elif low(given) < 0:
        result = ir.Var(ir.INT, 0, max(high(length) - 1, 0))
        cx.emit(ir.Position(result, given, length, cx.fault(message)))
        return result
    inside = False if high(given) < 0 else cx.op("below", given, length)
    cx.check(inside, message)
    return given if inside is True else cx.assume(given, 0, high(length) - 1)


def is_slice(value: Value) -> bool:
    return type(value) is Slice or (type(value) is Static and type(value.object) is slice)


def span(cx: Context, part: Any, length: Operand) -> tuple[Any, Any, Any]:
    """The first index that a slice takes, its step, and how many it takes."""
    if type(part) is Static:
        if is_known(length):
            taken = range(length)[part.object]  # type: ignore[arg-type]
            return taken.start, taken.step, len(taken)
        part = Slice(tuple(Static(getattr(part.object, n)) for n in ("start", "stop", "step")))
    start, stop, step = (None if item == NONE else numbers.integer(cx, item) for item in part.items)
    step = 1 if step is None else step
    cx.check(cx.op("ne", step, 0), "ValueError: a slice's step cannot be zero")
    backwards = cx.op("lt", step, 0)
    bottom, top = cx.select(backwards, -1, 0), cx.select(backwards, cx.sub(length, 1), length)

    def clamped(given: Any, default: Operand) -> Any:
        if given is None:
            return default
        given = cx.select(cx.op("lt", given, 0), cx.op("wrapping_add", given, length), given)
        return cx.op("max", cx.op("min", given, top), bottom)

    first = clamped(start, cx.select(backwards, top, bottom))
    last = clamped(stop, cx.select(backwards, bottom, top))
    count = iteration.range_length(cx, first, last, step)
    most = high(length)
    if step == 1 and start is not None and stop is not None and (distance(start, stop) or -1) > 0:
        most = distance(start, stop)  # type: ignore[assignment]
    elif step == 1 and stop is None and start is not None and high(start) < 0:
        most = -low(start)
    return (
        first,
        step,
        length if (start, stop, step) == (None, None, 1) else cx.assume(count, 0, most),
    )


def get(cx: Context, container: Value, index: Value) -> Value:
    if type(container) is View:
        return _from_array(cx, container, index)
    if type(container) is Static and isinstance(container.object, Table):
        return Row(container, numbers.integer(cx, index))
    if type(container) is Static and (container.object is np.r_ or container.object is np.c_):
        parts = index if type(index) is Tuple else Tuple((index,))
        return calls.call(cx, Static(LIBRARY[container.object]), [parts])
    if method := objects.special(cx, container, "__getitem__"):
        return calls.call(cx, method, [index])
    if is_static(container):
        return _from_constant(cx, container, index)
    if type(container) is Union:
        return flow.distribute(cx, [container], lambda option: get(cx, option, index))
    if is_slice(index):
        return _sliced(cx, container, index)
    if type(container) is Tuple and type(index) is Static:
        return container.items[position(cx, index, len(container.items))]
    if type(container) is List and container.kind is set:
        raise Unsupported("a set has no order, so it takes no index")
    items = iteration.indexed(cx, container)
    return items.item(position(cx, index, items.length()))


def _sliced(cx: Context, container: Value, part: Value) -> Value:
    kind = objects.class_of(container)
    items = iteration.indexed(cx, container)
    start, step, count = span(cx, part, items.length())
    if issubclass(kind, tuple) and is_known(count):
        return tuple_of(items.item(cx.add(start, cx.mul(step, place))) for place in range(count))
    if kind is range and type(whole := forms.opened(cx, container)) is Range:
        first, gap = cx.add(whole.start, cx.mul(start, whole.step)), cx.mul(step, whole.step)
        return Range(first, cx.add(first, cx.mul(count, gap)), gap)
    if not issubclass(kind, list | tuple):
        raise Unsupported(f"{describe(container)} takes no slice that varies; make a list of it")
    kind = list if issubclass(kind, list) else tuple
    return lists.generate(cx, count, lambda i: items.item(cx.add(start, cx.mul(step, i))), kind)


def _from_constant(cx: Context, container: Value, index: Value) -> Value:
    options = tables.objects_of(container)[1]
    is_array = all(map(forms.is_numeric_array, options))
    is_mapping = all(isinstance(option, Mapping) for option in options)
    if is_mapping and any(hasattr(option, "__missing__") for option in options):
        return _from_defaulting(cx, container, index)
    fresh = is_slice(index) or is_array
    may_fold = type(index) is Static or not is_array
    if may_fold and (folded := tables.fold(cx, operator.getitem, [container, index], fresh)):
        return folded
    if is_array:
        return _from_array(cx, arrays.view_of(cx, container), index)
    if is_mapping:
        place, entries = table_keys.find(cx, container, index)
        cx.check(cx.op("le", 0, place), "KeyError: the key is not in this dictionary")
        place = cx.assume(place, 0, len(entries) - 1)
        return tables.pick(cx, place, [mapping[key] for mapping, key in entries])
    if len(options) == 1 and text.are_letters(options[0]) and forms.contains(index, (View, Slice)):
        return get(cx, text.as_letters(cx, options[0], can_change=False), index)
    if is_slice(index):
        return _sliced(cx, container, index)
    if type(index) is Tuple and all(isinstance(option, np.ndarray) for option in options):
        for part in index.items:  # an array of text or of objects
            container = get(cx, container, part)
        return container
    if not all(hasattr(option, "__getitem__") for option in options):
        if len(options) == 1:
            raise Unsupported(f"{describe(container)} takes no index")
        return flow.distribute(cx, [container], lambda option: get(cx, option, index))
    items = iteration.indexed(cx, container)
    return items.item(position(cx, index, items.length()))


def _from_defaulting(cx: Context, container: Value, key: Value) -> Value:
    """A constant Counter or defaultdict. Reading must not add a key to the real one."""
    if type(container) is not Static:
        return flow.distribute(cx, [container], lambda option: get(cx, option, key))
    mapping = container.object
    default = mapping.copy()[object()]
    return calls.call(cx, Static(dictionaries.get), [Static(dict(mapping)), key, Static(default)])


def put(cx: Context, container: Value, index: Value, value: Value) -> None:
    if type(container) is View:
        _to_array(cx, container, index, value)
    elif type(container) is Union and not is_static(container):
        flow.distribute(cx, [container], lambda option: put(cx, option, index, value))
    elif method := objects.special(cx, container, "__setitem__"):
        calls.call(cx, method, [index, value])
    elif type(container) is not List or container.kind in (tuple, set):
        raise _unchangeable(cx, container)
    elif is_slice(index):
        start, step, count = span(cx, index, lists.length(cx, container))
        taken = [scalar(operand, int) for operand in (start, step, count)]
        calls.call(cx, Static(containers.replace_slice), [container, *taken, value])
    else:
        lists.put(cx, container, position(cx, index, lists.length(cx, container)), value)


def delete(cx: Context, container: Value, index: Value) -> None:
    if type(container) is Union and not is_static(container):
        flow.distribute(cx, [container], lambda option: delete(cx, option, index))
    elif method := objects.special(cx, container, "__delitem__"):
        calls.call(cx, method, [index])
    elif type(container) is not List or container.kind is tuple:
        raise _unchangeable(cx, container)
    elif is_slice(index):
        start, step, count = span(cx, index, lists.length(cx, container))
        cx.require(cx.op("eq", step, 1), "`del` takes only a slice with a step of 1")
        lists.delete(cx, container, start, count)
    else:
        lists.delete(cx, container, position(cx, index, lists.length(cx, container)), 1)


def _unchangeable(cx: Context, container: Value) -> Exception:
    if is_static(container) and not isinstance(tables.objects_of(container)[1][0], tuple | str):
        return tables.thaw(cx, container)
    return Unsupported(f"{describe(container)} cannot change; use a list or an array")


def _parts(cx: Context, view: View, index: Value) -> list[Value]:
    """One part of the index for each axis, and None for each new axis. A mask spans several."""
    index = forms.opened(cx, index) if objects.class_of(index, object) is not np.ndarray else index
    if type(index) is Union and all(issubclass(objects.class_of(o), tuple) for o in index.options):
        index = Tuple(tuple(iteration.unpacked(cx, index)))
    if type(index) is List and index.kind is tuple:
        index = Tuple(tuple(iteration.unpacked(cx, index, len(view.shape))))
    parts, used = [], 0
    for part in index.items if type(index) is Tuple else (index,):
        if type(part) is Union and any(map(is_number, part.options)):
            part = numbers.number(cx, part)
        if is_number(part):
            if cx.strict and TYPES[numbers.as_it_is(part).kind] is BOOL:
                raise Unsupported("NumPy takes a bool as a mask and not as 0 or 1; use int()")
            used += 1
        elif is_slice(part):
            used += 1
        elif part not in (NONE, _ELLIPSIS):
            part = arrays.view_of(cx, part)
            used += len(part.shape) if part.kind is np.bool_ else 1
        parts.append(part)
    if used > len(view.shape):
        raise Unsupported(f"{used} indices are too many for shape {arrays.shape_text(view.shape)}")
    if _ELLIPSIS in parts:
        place = parts.index(_ELLIPSIS)
        parts[place : place + 1] = [_WHOLE] * (len(view.shape) - used)
    return parts


def _basic(cx: Context, view: View, parts: list[Value]) -> tuple[View, dict[int, View], int]:
    """The view that numbers and slices select, the arrays that index its axes, and where NumPy
    puts the axes of those arrays in the result.
    """
    offset, shape, strides, axis = view.offset, [], [], 0
    fancy: dict[int, View] = {}
    together, first = [], None
    for place, part in enumerate(parts):
        if part == NONE:
            shape.append(1)
            strides.append(0)
            continue
        if is_slice(part):
            start, step, count = span(cx, part, view.shape[axis])
            offset = cx.add(offset, cx.mul(start, view.strides[axis]))
            shape.append(count)
            strides.append(cx.mul(step, view.strides[axis]))
            axis += 1
            continue
        together.append(place)
        first = len(shape) if first is None else first
        if type(part) is not View:
            offset = cx.add(
                offset, cx.mul(position(cx, part, view.shape[axis]), view.strides[axis])
            )
            axis += 1
            continue
        for indices in (
            _mask_indices(cx, part, view.shape[axis:]) if part.kind is np.bool_ else [part]
        ):
            fancy[len(shape)] = indices
            shape.append(view.shape[axis])
            strides.append(view.strides[axis])
            axis += 1
    selected = view.but(
        offset=offset, shape=(*shape, *view.shape[axis:]), strides=(*strides, *view.strides[axis:])
    )
    adjacent = together and together[-1] - together[0] == len(together) - 1
    return selected, fancy, (first or 0) if adjacent else 0


def _check_mask(cx: Context, mask: View, shape: Shape) -> None:
    for lengths in zip(mask.shape, shape, strict=False):
        cx.require(cx.op("eq", *lengths), "IndexError: the mask does not have the array's shape")


def _mask_indices(cx: Context, mask: View, shape: Shape) -> list[Any]:
    _check_mask(cx, mask, shape)
    return iteration.unpacked(cx, calls.call(cx, Static(np.nonzero), [mask]))


def _fancy(
    cx: Context, view: View, fancy: dict[int, View], place: int
) -> tuple[Shape, Callable[..., View]]:
    """The shape that arrays of indices select, and the element for each index into that shape."""
    common = arrays.common_shape(cx, [indices.shape for indices in fancy.values()])
    spread = {axis: arrays.broadcast(cx, indices, common) for axis, indices in fancy.items()}
    others = [length for axis, length in enumerate(view.shape) if axis not in fancy]

    def element(*indices: Operand) -> View:
        shared = indices[place : place + len(common)]
        rest = iter(indices[:place] + indices[place + len(common) :])
        chosen = [
            position(cx, arrays.read(cx, arrays.at(cx, spread[axis], shared)), length)
            if axis in fancy
            else next(rest)
            for axis, length in enumerate(view.shape)
        ]
        return arrays.at(cx, view, chosen)

    return (*others[:place], *common, *others[place:]), element


def select(cx: Context, view: View, index: Value) -> View:
    """The view for an index of numbers and slices."""
    if is_number(index) and view.shape and not cx.strict:
        return arrays.at(cx, view, [position(cx, index, view.shape[0])])
    selected, fancy, _ = _basic(cx, view, _parts(cx, view, index))
    assert not fancy
    return selected


def _differs_in_kind(index: Value) -> bool:
    if type(index) is not Union:
        return False
    return not is_static(index) or len(set(map(objects.class_of, index.options))) > 1


def _from_array(cx: Context, view: View, index: Value) -> Value:
    if is_number(index):
        return arrays.read(cx, select(cx, view, index))
    if _differs_in_kind(index):
        return flow.distribute(cx, [index], lambda option: _from_array(cx, view, option))
    selected, fancy, place = _basic(cx, view, _parts(cx, view, index))
    if not fancy:
        return arrays.read(cx, selected)
    shape, element = _fancy(cx, selected, fancy, place)
    return arrays.generate(cx, shape, lambda *indices: arrays.read(cx, element(*indices)))


def _to_array(cx: Context, view: View, index: Value, value: Value) -> None:
    arrays.check_writable(cx, view)
    if is_number(index):
        return arrays.assign(cx, select(cx, view, index), value)
    if _differs_in_kind(index):
        return flow.distribute(cx, [index], lambda option: _to_array(cx, view, option, value))
    parts = _parts(cx, view, index)
    mask = parts[0] if len(parts) == 1 else None
    if type(mask) is View and mask.kind is np.bool_ and is_number(value):
        return _fill_where(cx, view, arrays.apart_from(cx, mask, view), value)
    selected, fancy, place = _basic(cx, view, parts)
    if not fancy:
        return arrays.assign(cx, selected, value)
    fancy = {
        axis: arrays.apart_from(cx, each, view.but(offset=None)) for axis, each in fancy.items()
    }
    shape, element = _fancy(cx, selected, fancy, place)
    source = arrays.apart_from(cx, arrays.view_of(cx, value), view.but(offset=None))
    source = arrays.broadcast(cx, source, shape)

    def store(*indices: Operand) -> None:
        target, given = element(*indices), arrays.read(cx, arrays.at(cx, source, indices))
        operand = arrays.for_storing(cx, target, given, casting=True)
        cx.store(target.stored, target.pointer, target.offset, operand)

    if cx.catch:  # NumPy checks all indices before it writes
        arrays.each(cx, shape, element)
    return arrays.each(cx, shape, store)


def _fill_where(cx: Context, view: View, mask: View, value: Value) -> None:
    _check_mask(cx, mask, view.shape)

    def store(*indices: Operand) -> None:
        chosen = numbers.as_it_is(arrays.read(cx, arrays.at(cx, mask, indices))).operand
        flow.branch(cx, chosen, lambda: arrays.assign(cx, arrays.at(cx, view, indices), value))

    arrays.each(cx, mask.shape, store)
