"""Constants that are read with an index that varies, and what folds at compile time."""

import itertools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.builder import is_known
from raydqn.kernels.compiler.ir import INT, LEAST, MOST, Operand
from raydqn.kernels.compiler.lowering import forms
from raydqn.kernels.compiler.lowering.context import Context, Uncatchable
from raydqn.kernels.compiler.values import (
    GIVEN_TO_STATE,
    TYPES,
    WIDE_KINDS,
    Spoiled,
    Static,
    Union,
    Unsupported,
    Value,
    is_static,
    scalar,
)

RAISED = (ArithmeticError, LookupError, ValueError)  # faults, as a branch may never reach them
MUTABLE = (list, dict, set, np.ndarray)
_MOST_COMBINATIONS = 2**17
_LONGEST_CHAIN = 4  # of selects; beyond it, a table is quicker


def choose(cx: Context, index: Any, operands: Sequence[Any], of: ir.Type) -> Any:
    """`operands[index]`, for an index that is in bounds."""
    if is_known(index):
        return operands[index]
    if len(operands) > 2 and of is not ir.POINTER and all(map(is_known, operands)):
        if len(set(map(repr, operands))) == 1:
            return operands[0]
        if of is INT and len(steps := {b - a for a, b in itertools.pairwise(operands)}) == 1:
            stepped = cx.op("wrapping_add", cx.op("wrapping_mul", index, steps.pop()), operands[0])
            return cx.assume(stepped, min(operands), max(operands))
        if of is ir.BOOL and len(operands) < 64:
            bits = sum(bool(bit) << place for place, bit in enumerate(operands))
            return cx.op("ne", cx.op("and", cx.op("shift_right", bits, index), 1), 0)
        return lookup(cx, index, np.array(operands, of.value))
    chosen = operands[0]
    for place, operand in enumerate(operands[1:], 1):
        chosen = cx.select(cx.op("eq", index, place), operand, chosen, of)
    return chosen


def lookup(cx: Context, index: Operand, table: np.ndarray) -> Any:
    within = (int(table.min()), int(table.max())) if table.dtype.kind in "iu" else None
    for narrow in (np.int8, np.int16, np.int32) if within else ():  # so that more stays in cache
        if np.array_equal(table.astype(narrow), table):
            table = table.astype(narrow)
            break
    view = cx.program.constant(table)
    return cx.load(view.stored, view.pointer, cx.add(view.offset, index), within)


def pick(cx: Context, index: Any, objects: Sequence[Any]) -> Value:
    """`objects[index]`, for an index that is in bounds."""
    if is_known(index):
        return Static(objects[index])
    kinds = set(map(type, objects))
    if kinds <= set(TYPES) and (len(kinds) == 1 or kinds <= set(WIDE_KINDS)):
        kind = kinds.pop()
        vague = cx.strict and bool(kinds)
        for other in kinds:
            kind = forms.widest(kind, other)
        if kind is int and not LEAST <= min(objects) <= max(objects) <= MOST:
            raise Unsupported("this table holds an integer that does not fit 64 bits")
        operands = np.array(objects, TYPES[kind].value).tolist()
        return scalar(choose(cx, index, operands, TYPES[kind]), kind, vague)
    if (
        all(map(forms.is_numeric_array, objects))
        and len({(a.shape, a.dtype) for a in objects}) == 1
    ):
        frozen = cx.program.frozen
        sites = frozenset(frozen[id(array)] for array in objects if id(array) in frozen)
        view = cx.program.constant(np.stack(objects), sites)
        offset = cx.add(view.offset, cx.mul(index, view.strides[0]))
        return view.but(offset=offset, shape=view.shape[1:], strides=view.strides[1:])
    options = [Static(item) for item in objects]
    places = {option: place for place, option in enumerate(dict.fromkeys(options))}
    if len(places) == 1:
        return options[0]
    if 2 * len(places) > len(options):
        return Union(index, tuple(options))
    return Union(choose(cx, index, [places[option] for option in options], INT), tuple(places))


def selector(cx: Context, items: Sequence[Value]) -> Callable[[Operand], Value]:
    """A function that gives `items[index]`. Its cost does not grow with the number of items."""
    if all(type(item) is Static and not item.path for item in items):
        return lambda index: pick(cx, index, [item.object for item in items])  # type: ignore[attr-defined]
    form = forms.join(cx, map(forms.form_of, items))
    holes = forms.leaves(form, forms.Hole)
    columns = list(zip(*(forms.fit(cx, item, form) for item in items), strict=True))
    spilled: dict[int, Operand] = {}
    for place, (hole, column) in enumerate(zip(holes, columns, strict=True)):
        if len(set(column)) > _LONGEST_CHAIN and not all(map(is_known, column)):
            spilled[place] = cx.allocate(8 * len(items)).target
            for row, operand in enumerate(column):
                cx.store(hole.type.value, spilled[place], row, operand)

    def select(index: Operand) -> Value:
        operands = iter(
            cx.load(hole.type.value, spilled[place], index, (hole.low, hole.high))
            if place in spilled
            else choose(cx, index, column, hole.type)
            for place, (hole, column) in enumerate(zip(holes, columns, strict=True))
        )
        value: Value = forms.filled(form, lambda hole: as_variable(cx, next(operands), hole))
        return value

    return select


def as_variable(cx: Context, operand: Operand, hole: Any) -> Operand:
    if not is_known(operand):
        return operand
    target = ir.Var(hole.type, hole.low, hole.high)
    cx.assign(target, operand)
    return target


def objects_of(value: Value) -> tuple[Operand, list[Any]]:
    """For a value that `is_static`: what it can be, and which of those it is."""
    if type(value) is Union:
        return value.tag, [option.object for option in value.options]  # type: ignore[attr-defined]
    assert type(value) is Static
    return 0, [value.object]


def fold(
    cx: Context, function: Callable[..., Any], values: Sequence[Value], fresh: bool = True
) -> Value | None:
    """`function(*values)` if they are all constants. If `fresh`, a list or an array that it gives
    is a new one, which stays a constant until something tries to change it.
    """
    if not all(map(is_static, values)):
        return None
    index: Any = 0
    choices = [objects_of(value) for value in values]
    if math.prod(len(objects) for _, objects in choices) > _MOST_COMBINATIONS:
        return None
    results: list[Any] = []
    errors: dict[int, Exception] = {}
    with warnings.catch_warnings(action="ignore"):
        for arguments in itertools.product(*(objects for _, objects in choices)):
            try:
                results.append(function(*arguments))
            except Exception as error:
                errors[len(results)] = error
                results.append(None)
    if len(errors) == len(results):
        if not isinstance(errors[0], RAISED):
            raise Unsupported(f"{type(errors[0]).__name__}: {errors[0]}")
        raise cx.fail(f"{type(errors[0]).__name__}: {errors[0]}", _kind_of(errors))
    if fresh and any(map(_is_mutable, results)):
        return freeze(cx, results[0]) if len(results) == 1 else None
    for tag, objects in choices:
        index = cx.add(cx.mul(index, len(objects)), tag)
    if errors:
        first = next(iter(errors.values()))
        sound = [place not in errors for place in range(len(results))]
        problem = f"{type(first).__name__}: {first}"
        cx.check(choose(cx, index, sound, ir.BOOL), problem, _kind_of(errors))
        stand_in = results[sound.index(True)]
        results = [item if fine else stand_in for item, fine in zip(results, sound, strict=True)]
    return pick(cx, index, results)


def _kind_of(errors: dict[int, Exception]) -> type:
    kinds = set(map(type, errors.values()))
    return kinds.pop() if len(kinds) == 1 else Uncatchable


def _is_mutable(item: Any) -> bool:
    return isinstance(item, MUTABLE) or (isinstance(item, tuple) and any(map(_is_mutable, item)))


def freeze(cx: Context, item: Any) -> Value | None:
    """A new list, dict, set or array as a constant, unless it is known to be changed later."""
    program, site = cx.program, cx.site()
    if site in program.thawed:
        return None
    # Layouts outlive a pass, so each pass must find the very same object.
    if site not in program.folded or not _equal(program.folded[site], item):
        program.folded[site] = item
    item = program.folded[site]
    program.memo["frozen", id(item)] = item
    waiting = [item]
    while waiting:
        if isinstance(part := waiting.pop(), MUTABLE):
            program.frozen.setdefault(id(part), site)
        if isinstance(part, list | tuple):
            waiting += part
    return Static(item)


def _equal(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, np.ndarray):
        return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
    if isinstance(a, Mapping):
        return _equal(list(a.items()), list(b.items()))
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_equal, a, b))
    return bool(a == b if isinstance(a, set) else Static(a) == Static(b))


def thaw(cx: Context, value: Value) -> Exception:
    """The error to raise at an attempt to change a constant."""
    sites = set(getattr(value, "frozen", None) or ())
    if sites >= GIVEN_TO_STATE:
        return Unsupported(
            "state took a copy of this, and would miss the change; change the state itself, or "
            "assign .copy() to it"
        )
    if is_static(value):
        frozen = cx.program.frozen
        sites = {frozen[id(item)] for item in objects_of(value)[1] if id(item) in frozen}
    if sites:
        cx.program.thawed |= sites
        return Spoiled()
    kind = type(objects_of(value)[1][0]).__name__ if is_static(value) else ""
    example = f"{kind}[int], 20" if kind in ("list", "set", "deque") else ""
    advice = f"declare it with state({example})"
    if kind in ("dict", "defaultdict", "Counter"):
        advice = "keep its values in state, as an array or a dataclass"
    return Unsupported(f"this cannot change; {advice}, or use a local variable")


def flatten(cx: Context, index: Operand, rows: list[Any]) -> tuple[Any, Any, list[Any]]:
    """Where row `index` starts among the items of all rows, its length, and those items."""
    lengths = [len(row) for row in rows]
    length = choose(cx, index, lengths, INT)
    if is_known(length):
        start = cx.mul(index, length)
    else:
        start = choose(cx, index, [0, *itertools.accumulate(lengths)][:-1], INT)
    return start, length, [item for row in rows for item in row]
