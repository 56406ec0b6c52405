"""Python's operators, on values of any kind."""

import operator
from collections import deque
from collections.abc import Mapping, Set
from functools import partial, reduce
from types import NoneType
from typing import Any

import numpy as np

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.builder import high, is_known
from raydqn.kernels.compiler.ir import Operand
from raydqn.kernels.compiler.library import containers, dictionaries
from raydqn.kernels.compiler.lowering import (
    arrays,
    calls,
    flow,
    foreign,
    iteration,
    lists,
    mappings,
    numbers,
    objects,
    table_keys,
    tables,
    text,
)
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.values import (
    LONGEST_TUPLE,
    NOT_COMPLEX,
    List,
    Object,
    Range,
    Row,
    Scalar,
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
    tuple_of,
)

_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_LONGEST_CHAIN = 8  # of comparisons for `in`; beyond it, a table is quicker
_DECLINED = Static(NotImplemented)
_SEQUENCES = (tuple, list, deque)


def truth(cx: Context, value: Value) -> Any:
    if type(value) is Scalar:
        return numbers.convert(cx, value, ir.BOOL)
    if method := objects.special(cx, value, "__bool__") or objects.special(cx, value, "__len__"):
        return truth(cx, calls.call(cx, method, []))
    if type(value) is Static and not arrays.is_array(value):
        return bool(value.object)
    if type(value) is Union:
        folded = tables.fold(cx, bool, [value])
        each = folded or flow.distribute(
            cx, [value], lambda option: scalar(truth(cx, option), bool)
        )
        return numbers.as_it_is(each).operand
    if arrays.is_array(value):
        view = arrays.view_of(cx, value)
        single = cx.op("eq", arrays.size_of(cx, view.shape), 1)
        cx.require(single, "ValueError: an array has no truth value; use .any() or .all()")
        return truth(cx, arrays.read(cx, view.but(shape=(), strides=())))
    if type(value) in (Tuple, List, Range):
        return cx.op("ne", iteration.length(cx, value), 0)
    return True


def negated(cx: Context, value: Value) -> Value:
    return scalar(cx.op("not", truth(cx, value)), bool)


def unary(cx: Context, function: Any, value: Value) -> Value:
    if method := objects.special(cx, value, f"__{function.__name__}__"):
        return calls.call(cx, method, [])
    if folded := tables.fold(cx, function, [value]):
        return folded
    if type(value) is Union:
        return flow.distribute(cx, [value], lambda option: unary(cx, function, option))
    if not is_number(value) and not arrays.is_array(value):
        raise Unsupported(f"{describe(value)} has no {function.__name__}")
    return arrays.elementwise(cx, lambda each: numbers.unary(cx, function, each), [value])


def binary(cx: Context, function: Any, left: Value, right: Value) -> Value:
    if Scalar in (type(left), type(right)) and is_number(left) and is_number(right):
        return numbers.binary(cx, function, left, right)
    name = function.__name__.rstrip("_")
    for this, other, own in ((left, right, name), (right, left, _MIRRORED.get(name, f"r{name}"))):
        if method := objects.special(cx, this, f"__{own}__"):
            if type(other) is Union and len(set(map(objects.class_of, other.options))) > 1:
                return flow.distribute(cx, [left, right], lambda a, b: binary(cx, function, a, b))
            if result := _unless_declined(calls.call(cx, method, [other])):
                return result
    if name == "ne" and any(objects.special(cx, side, "__eq__") for side in (left, right)):
        return negated(cx, binary(cx, operator.eq, left, right))
    if folded := tables.fold(cx, function, [left, right]):
        return folded
    left, right = (_as_one(cx, side) for side in (left, right))
    if Union in (type(left), type(right)):
        return flow.distribute(cx, [left, right], lambda a, b: binary(cx, function, a, b))
    if any(type(side) is Static and _is_complex(side.object) for side in (left, right)):
        raise Unsupported(NOT_COMPLEX)
    if function is operator.matmul:
        return calls.call(cx, Static(np.matmul), [left, right])
    if arrays.is_array(left) or arrays.is_array(right) or (is_number(left) and is_number(right)):
        return arrays.elementwise(
            cx, lambda a, b: numbers.binary(cx, function, a, b), [left, right]
        )
    if function in numbers.COMPARISONS:
        return _compare(cx, function, left, right)
    return _combine(cx, function, left, right)


def _is_complex(item: Any) -> bool:
    return isinstance(item, complex | np.ndarray) and np.iscomplexobj(item)


def _unless_declined(result: Value) -> Value | None:
    if _DECLINED in getattr(result, "options", ()):
        raise Unsupported("whether this operator gives NotImplemented must depend only on types")
    return None if result == _DECLINED else result


def _as_one(cx: Context, value: Value) -> Value:
    """One of many constants as a single value, which spares a branch for each of them."""
    if type(value) is not Union or not is_static(value):
        return value
    options = tables.objects_of(value)[1]
    if all(isinstance(option, int) for option in options):  # members of an IntEnum
        return numbers.number(cx, value)
    if {type(option) for option in options} == {tuple} and len(set(map(len, options))) == 1:
        return Tuple(tuple(iteration.unpacked(cx, value)))
    if all(map(arrays.is_array, value.options)) and len({(a.ndim, a.dtype) for a in options}) == 1:
        return arrays.view_of(cx, value)
    if {type(option) for option in options} == {list}:
        return lists.collect(cx, value)
    return value


def _family(value: Value) -> type | None:
    kind = object if _is_mapping(value) else objects.class_of(value)
    return next((each for each in (*_SEQUENCES, Set) if issubclass(kind, each)), None)


def _is_mapping(value: Value) -> bool:
    return issubclass(objects.class_of(value), Mapping | dictionaries.Dict | dictionaries.Fixed)


def _compare(cx: Context, function: Any, left: Value, right: Value) -> Value:
    ordered = function not in (operator.eq, operator.ne)
    are_alike = objects.class_of(left) is objects.class_of(right)
    if are_alike and (fields := objects.compared_fields(cx, left, ordered)):
        return _compare(cx, function, fields, objects.compared_fields(cx, right, ordered) or left)
    family = _family(left)
    if family is not None and family is _family(right):
        if family is Set:
            return calls.call(cx, Static(containers.compare_sets), [Static(function), left, right])
        counts = [iteration.known_length(cx, side) for side in (left, right)]
        if family is tuple and None not in counts:
            parts = [iteration.unpacked(cx, side) for side in (left, right)]
            return scalar(_compare_items(cx, function, *parts), bool)
        return calls.call(cx, Static(containers.compare), [Static(function), left, right])
    numpy_meets_sequence = any(
        issubclass(objects.class_of(a), np.generic) and _family(b) in _SEQUENCES
        for a, b in ((left, right), (right, left))
    )
    if numpy_meets_sequence:
        return arrays.elementwise(
            cx, lambda a, b: numbers.binary(cx, function, a, b), [left, right]
        )
    are_mappings = _is_mapping(left) and _is_mapping(right)
    if are_mappings and not ordered:
        same = calls.call(cx, Static(dictionaries.are_equal), [left, right])
        return same if function is operator.eq else negated(cx, same)
    if ordered or not all(map(_equals_only_its_like, (left, right))):
        raise Unsupported(f"{describe(left)} and {describe(right)} cannot be compared")
    by_identity = type(left) is type(right) and type(left) in (Row, Object)
    same = objects.is_same(cx, left, right) if by_identity else Static(False)
    return same if function is operator.eq else negated(cx, same)


def _equals_only_its_like(value: Value) -> bool:
    """A Fraction, for one, can equal an integer, by code that does not compile."""
    kind = objects.class_of(value)
    if type(value) is not Static:
        return kind not in (range, slice)
    is_known_kind = issubclass(kind, (*_SEQUENCES, Set, dict, str, bytes, NoneType)) or is_number(
        value
    )
    return is_known_kind or kind.__eq__ is object.__eq__ or foreign.is_own_module(kind.__module__)


def _compare_items(
    cx: Context, function: Any, left: list[Value], right: list[Value], *, is_tie: bool = False
) -> Any:
    """The first items that differ decide, and if there are none, the lengths do."""
    if not left or not right:
        return function(len(left), len(right))
    is_equality = function in (operator.eq, operator.ne) and len(left) == len(right)
    if is_equality and all(map(is_number, (*left, *right))):  # which needs no branch
        same = reduce(partial(cx.op, "both"), map(partial(equal, cx), left, right))
        return same if function is operator.eq else cx.op("not", same)

    def decide() -> Value:
        if function in (operator.eq, operator.ne):
            return Static(function is operator.ne)
        try:
            return scalar(truth(cx, binary(cx, function, left[0], right[0])), bool)
        except Unsupported as error:
            if not is_tie:
                raise
            # As in a heap of (time, number, event), where no tie ever reaches the event.
            raise cx.fail(f"after a tie, {error}") from None

    def go_on() -> Value:
        return scalar(_compare_items(cx, function, left[1:], right[1:], is_tie=True), bool)

    return truth(cx, flow.branch(cx, equal(cx, left[0], right[0]), go_on, decide))


def equal(cx: Context, left: Value, right: Value) -> Any:
    return truth(cx, binary(cx, operator.eq, left, right))


def _combine(cx: Context, function: Any, left: Value, right: Value) -> Value:
    family = _family(left)
    if function is operator.mul and family is None and _family(right) in (tuple, list):
        return _combine(cx, function, right, left)
    if function is operator.add and family in (tuple, list) and family is _family(right):
        return _concatenate(cx, family, left, right)
    if function is operator.mul and family in (tuple, list) and is_number(right):
        return _repeat(cx, family, left, numbers.integer(cx, right, "a count"))
    if family is Set and _family(right) is Set and function in containers.SET_OPERATORS:
        return calls.call(cx, Static(containers.SET_OPERATORS[function]), [left, right])
    if function is operator.mod and objects.class_of(left) is str:
        few = text.as_few_constants(cx, [left, right])
        folded = few and tables.fold(cx, function, few)
        return folded or calls.call(cx, Static(str.format), [left, right])  # which is refused
    if function is operator.or_ and all(map(_is_mapping, (left, right))):
        return mappings.display(cx, [mappings.spread(cx, side) for side in (left, right)])
    if str in (objects.class_of(left), objects.class_of(right)):
        raise Unsupported("text cannot be built from numbers that vary; use numbers or an Enum")
    raise Unsupported(f"{describe(left)} and {describe(right)} have no {function.__name__}")


def _concatenate(cx: Context, kind: Any, left: Value, right: Value) -> Value:
    first, second = iteration.indexed(cx, left), iteration.indexed(cx, right)
    split, rest = first.length(), second.length()
    if kind is tuple and is_known(split) and is_known(rest):
        return tuple_of([*iteration.unpacked(cx, left), *iteration.unpacked(cx, right)])
    made = lists.new(cx, cx.add(split, rest), kind)
    for items, start, count in ((first, 0, split), (second, split, rest)):
        if high(count):
            flow.count(cx, count, lambda i: lists.put(cx, made, cx.add(start, i), items.item(i)))  # noqa: B023
    return made


def _repeat(cx: Context, kind: Any, value: Value, times: Operand) -> Value:
    items = iteration.indexed(cx, value)
    count = items.length()
    total = cx.mul(count, cx.op("max", times, 0))
    if kind is tuple and is_known(total) and total <= LONGEST_TUPLE:
        return tuple_of(iteration.unpacked(cx, value) * times)  # type: ignore[operator]
    total = cx.assume(total, 0, ir.MOST)
    return lists.generate(cx, total, lambda i: items.item(numbers.divide(cx, i, count)[1]), kind)


def in_place(cx: Context, function: Any, target: Value, value: Value) -> Value | None:
    """`target += value` and its kin, if that changes the object itself."""
    if type(target) is Scalar:
        return None
    if method := objects.special(cx, target, f"__i{function.__name__.rstrip('_')}__"):
        return calls.call(cx, method, [value])
    options = getattr(target, "options", [target])
    if not any(issubclass(objects.class_of(each), (*tables.MUTABLE, deque)) for each in options):
        return None
    if _family(target) in _SEQUENCES and arrays.is_array(value) and type(target) is not Union:
        return None  # the array's own operator comes first, and makes a new array
    if is_static(target):
        raise tables.thaw(cx, target)
    if type(target) is Union:
        return flow.distribute(
            cx,
            [target],
            lambda a: in_place(cx, function, a, value) or binary(cx, function, a, value),
        )
    if type(target) is View:
        flow.distribute(cx, [value], lambda each: _update_array(cx, function, target, each))
    elif function is operator.add:
        calls.call(cx, objects.attribute(cx, target, "extend"), [value])
    else:
        calls.call(cx, Static(containers.become), [target, binary(cx, function, target, value)])
    return target


def _update_array(cx: Context, function: Any, target: View, value: Value) -> None:
    arrays.check_writable(cx, target)
    if function is operator.matmul:
        return arrays.assign(cx, target, binary(cx, function, target, value))
    if not is_number(value):
        source = arrays.apart_from(cx, arrays.view_of(cx, value), target)
        value = arrays.broadcast(cx, source, target.shape)

    def update(*indices: Operand) -> None:
        place = arrays.at(cx, target, indices)
        other = arrays.read(cx, arrays.at(cx, value, indices)) if type(value) is View else value
        result = numbers.as_it_is(numbers.binary(cx, function, arrays.read(cx, place), other))
        if cx.strict and not np.can_cast(result.kind, target.kind, "same_kind"):
            raise Unsupported(
                f"NumPy cannot put {describe(result)} into an array of {np.dtype(target.kind)} in "
                "place; use astype(), or declare a wider type"
            )
        cx.store(
            place.stored, place.pointer, place.offset, arrays.for_storing(cx, place, result, True)
        )

    return arrays.each(cx, target.shape, update)


def is_same(cx: Context, left: Value, right: Value) -> Value:
    folded = tables.fold(cx, operator.is_, [left, right])
    return folded or flow.distribute(cx, [left, right], lambda a, b: objects.is_same(cx, a, b))


def contains(cx: Context, container: Value, item: Value) -> Value:
    if method := objects.special(cx, container, "__contains__"):
        return scalar(truth(cx, calls.call(cx, method, [item])), bool)
    if folded := tables.fold(cx, operator.contains, [container, item]):
        return folded
    if type(container) is Union and not is_static(container):
        return flow.distribute(cx, [container], lambda option: contains(cx, option, item))
    if arrays.is_array(container):
        matches = binary(cx, operator.eq, container, item)
        return scalar(truth(cx, calls.call(cx, Static(np.any), [matches])), bool)
    if objects.class_of(container) is range and type(container) is not Union:
        return calls.call(cx, Static(containers.in_range), [container, item])
    is_short = type(container) is Static and len(container.object) <= _LONGEST_CHAIN
    if type(container) is Tuple or (is_short and _family(container) in _SEQUENCES):
        found = False
        for each in iteration.unpacked(cx, container):
            found = cx.op("either", found, equal(cx, each, item))
        return scalar(found, bool)
    if is_static(container):
        return scalar(cx.op("le", 0, table_keys.find(cx, container, item)[0]), bool)
    return calls.call(cx, Static(containers.contains), [container, item])
