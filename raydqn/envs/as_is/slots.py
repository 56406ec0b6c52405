"""Keeps any value from one step to the next, in a game's words of state.

A slot learns what it must hold from each value that is saved in it. Its size and its code are
right only once it has stopped learning.
"""

import math
from collections import Counter, deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np

from raydqn.envs.as_is.keyed import KeyedDict, keyed_dict
from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.builder import high, is_known, low
from raydqn.kernels.compiler.library import dictionaries
from raydqn.kernels.compiler.lowering import (
    arrays,
    flow,
    forms,
    gathering,
    instances,
    iteration,
    lists,
    objects,
    text,
)
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.values import (
    NONE,
    Closure,
    Iterator,
    List,
    Object,
    Static,
    Tuple,
    Union,
    Unsupported,
    Value,
    View,
    describe,
)
from raydqn.kernels.words import FIRST

CONTAINERS = (list, deque, set, dict, np.ndarray)
_MORE_ROOM = "; raise --options.longest-list"
_DEEPEST = 8  # containers within containers
_MOST_SPELLED_OUT = 2048  # items of a constant list that are stored one by one
_MOST_LISTS = 32  # in a list whose length varies, if theirs vary too
_MOST_GROWTHS = 3  # of an array's room, before it is taken to grow as a list does
_LEAST_BYTES_IN_PLACE = 256  # a smaller array is quicker in registers


class Unkept(Exception):
    """Not an `Unsupported`, which in one option of a union would become a fault at run time."""


@dataclass
class SlotPool:
    """What all slots of a game share."""

    owned: dict[int, Any]  # the objects that the environment was made with, by their ids
    capacity: int  # of a list whose length varies
    lessons: int = 0  # grows whenever a slot learns something
    homes: Counter[type] = field(default_factory=Counter)  # how many boxes each class has
    # While a step or a reset is lowered, for each linked class:
    loaded: dict[type, List] = field(default_factory=dict)  # its objects so far
    saved: dict[type, Any] = field(default_factory=dict)  # their number so far

    def linked(self) -> list[type]:
        """The classes that several slots hold, so that one object may be in two places."""
        return [kind for kind, count in self.homes.items() if count > 1]

    def begin(self, cx: Context) -> None:
        self.loaded = {kind: lists.new(cx, 0) for kind in self.linked()}
        self.saved = {kind: cx.variable(0) for kind in self.loaded}


class Box(Protocol):
    """The room for one kind of value. `place` is the address of its first word."""

    def words(self) -> int: ...

    def load(self, cx: Context, place: ir.Operand) -> Value: ...

    def save(self, cx: Context, place: ir.Operand, value: Any) -> None: ...


class Slot:
    """A box for each kind of value that it has held, after a word that tells which is in use."""

    def __init__(self, pool: SlotPool, depth: int = 0) -> None:
        self.pool, self.depth = pool, depth
        self.boxes: dict[Hashable, Box] = {}

    def inner(self) -> "Slot":
        return Slot(self.pool, self.depth + 1)

    def words(self) -> int:
        return (len(self.boxes) > 1) + sum(box.words() for box in self.boxes.values())

    def grows(self) -> bool:
        """Whether it holds a list or an array that has no bound of its own."""
        return any(isinstance(box, _List | _Array) and box.grows() for box in self.boxes.values())

    def is_pointed_into(self) -> bool:
        return any(isinstance(box, _Array) and box.in_place for box in self.boxes.values())

    def load(self, cx: Context, place: ir.Operand) -> Value:
        def load_from(tag: int) -> Value:
            def this() -> Value:
                with cx.apart((self, tag)):
                    return boxes[tag].load(cx, self._place_of(cx, place, tag))

            if tag == len(boxes) - 1:
                return this()
            is_this = cx.op("eq", cx.load("int64", place, 0), tag)
            return flow.branch(cx, is_this, this, lambda: load_from(tag + 1))

        if not (boxes := list(self.boxes.values())):
            raise cx.fail("IndexError: the list is empty")  # nothing was ever put in it
        return load_from(0)

    def save(self, cx: Context, place: ir.Operand, value: Value) -> None:
        if type(value) is Union and not self._is_plain(cx, value):
            flow.distribute(cx, [value], partial(self.save, cx, place))
            return
        if self.depth > _DEEPEST:
            raise Unkept("objects lead to one another in a ring, or too deep; keep an index")
        if forms.contains(value, (Closure, Iterator)):
            raise Unkept("a generator or a nested function cannot be kept between steps")
        if type(value) is Static and not self._is_plain(cx, value) and not self._is_owned(value):
            with cx.apart((self, value)):
                value = changeable(cx, value.object)
        key, box = self._box_for(cx, value)
        if key not in self.boxes:
            self.boxes[key] = box
            self.pool.lessons += 1
            if type(value) is Object and _may_be_linked(value.kind):
                self.pool.homes[value.kind] += 1
        tag = list(self.boxes).index(key)
        if len(self.boxes) > 1:
            cx.store("int64", place, 0, tag)
        self.boxes[key].save(cx, self._place_of(cx, place, tag), value)

    def _box_for(self, cx: Context, value: Value) -> tuple[Hashable, Box]:
        match value:
            case _ if self._is_plain(cx, value):
                return "plain", _Plain(self.pool)
            case Static():
                return value, _Plain(self.pool)
            case View(shape=shape):
                dtype, least = np.dtype(value.kind), [max(low(length), 0) for length in shape]
                return (dtype, len(shape)), _Array(self, dtype, least, list(least))
            case Tuple(items, kind):
                return (kind, len(items)), _Tuple(kind, [self.inner() for _ in items])
            case List(kind=kind, maxlen=maxlen):
                return (List, kind, maxlen), _List(kind, maxlen, self.inner())
            case Object(kind=kind):
                return kind, _Object(kind, self)
        raise Unkept(f"{describe(value)} cannot be kept between steps")

    def _place_of(self, cx: Context, place: ir.Operand, tag: int) -> ir.Operand:
        before = list(self.boxes.values())[:tag]
        return after(cx, place, (len(self.boxes) > 1) + sum(box.words() for box in before))

    def _is_owned(self, value: Static) -> bool:
        return isinstance(value.object, np.ndarray) and id(value.object) in self.pool.owned

    def _is_plain(self, cx: Context, value: Value) -> bool:
        """Whether numbers and constants are all that it is made of."""
        match value:
            case Static(object=tuple() as items):
                return all(self._is_plain(cx, Static(item)) for item in items)
            case Static(object=item):
                is_new = id(item) in cx.program.frozen and id(item) not in self.pool.owned
                return not (is_new or forms.is_numeric_array(item))
            case Tuple(parts) | Union(_, parts):
                return all(self._is_plain(cx, part) for part in parts)
        return not forms.contains(value, (View, List, Object))


def _may_be_linked(kind: type) -> bool:
    """Linked objects share a layout, which would not suit the compiler's own classes."""
    return issubclass(kind, KeyedDict) or not kind.__module__.startswith("raydqn.")


def after(cx: Context, place: ir.Operand, words: ir.Operand) -> Any:
    return cx.op("offset", place, cx.mul(words, 8))


def changeable(cx: Context, item: Any) -> Value:
    """A copy of a constant that compiled code can change. Other objects in it stay as they are."""
    if forms.is_numeric_array(item):
        return gathering.gather(cx, Static(item)) if item.ndim else Static(item[()])
    if text.are_letters(item):
        return text.as_letters(cx, item)
    if type(item) is dict and all(type(key) is str for key in item) and item:
        return keyed_dict(cx, {key: changeable(cx, part) for key, part in item.items()}) or NONE
    if isinstance(item, dict) and type(item).__module__ in ("builtins", "collections"):
        made = objects.instance(
            cx, dictionaries.Tally if type(item) is Counter else dictionaries.Dict
        )
        objects.set_field(cx, made, "_keys", changeable(cx, list(item)))
        objects.set_field(cx, made, "_values", changeable(cx, list(item.values())))
        objects.set_field(cx, made, "_factory", Static(getattr(item, "default_factory", None)))
        return made
    if type(item) not in (list, deque, set) and not isinstance(item, tuple):
        return Static(item)
    if len(item) > _MOST_SPELLED_OUT:
        raise Unsupported(f"a {type(item).__name__} of {len(item):,} items cannot change")
    parts = [changeable(cx, part) for part in item]
    if isinstance(item, tuple):
        return Tuple(tuple(parts), type(item))
    items = lists.new(cx, len(parts), type(item), getattr(item, "maxlen", None))
    for index, part in enumerate(parts):
        lists.put(cx, items, index, part)
    return items


@dataclass
class _Plain:
    pool: SlotPool
    form: Any = None

    def words(self) -> int:
        return lists.words(self.form)

    def load(self, cx: Context, place: ir.Operand) -> Value:
        return lists.load(cx, place, 0, self.form)

    def save(self, cx: Context, place: ir.Operand, value: Value) -> None:
        given = forms.loosened(forms.form_of(value))
        form = forms.loosened(forms.join(cx, (self.form or given, given)))
        self.pool.lessons += form != self.form
        self.form = form
        lists.store(cx, place, 0, form, value)


@dataclass
class _Array:
    """The lengths that vary, and then room for the elements of its greatest shape."""

    slot: Slot
    dtype: np.dtype[Any]
    least: list[int]  # along each axis
    most: list[int]
    growths: Counter[int] = field(default_factory=Counter)  # of `most`, by axis
    is_used: bool = False

    @property
    def in_place(self) -> bool:
        return not self.slot.depth and self._bytes() >= _LEAST_BYTES_IN_PLACE

    def grows(self) -> bool:
        return any(count > _MOST_GROWTHS for count in self.growths.values())

    def words(self) -> int:
        return len(self._varying()) + -(-self._bytes() // 8)

    def load(self, cx: Context, place: ir.Operand) -> Value:
        shape: list[Any] = self._room()
        for word, axis in enumerate(self._varying()):
            shape[axis] = cx.load("int64", place, word, (self.least[axis], shape[axis]))
        view = self._view(cx, place, tuple(shape))
        return view if self.in_place else arrays.copy(cx, view)

    def save(self, cx: Context, place: ir.Operand, value: View) -> None:
        if self.is_used and not self._varying() and not all(map(is_known, value.shape[1:])):
            value = self._as_before(cx, value)
        self.is_used, before = True, (self.least, self._room())
        self.least = [max(min(n, low(m)), 0) for n, m in zip(self.least, value.shape, strict=True)]
        for axis, length in enumerate(value.shape):
            grows = high(length) > self.most[axis] and self.growths[axis] <= _MOST_GROWTHS
            self.most[axis] = high(length) if grows else self.most[axis]
            self.growths[axis] += grows
        self.slot.pool.lessons += (self.least, self._room()) != before
        for word, axis in enumerate(self._varying()):
            problem = f"an array has grown past {self._room()[axis]} items{_MORE_ROOM}"
            cx.check(cx.op("le", value.shape[axis], self._room()[axis]), problem)
            cx.store("int64", place, word, value.shape[axis])
        arrays.assign(cx, self._view(cx, place, value.shape), value)

    def _as_before(self, cx: Context, value: View) -> View:
        """Rows that are put together in a step, as of a board, mostly have the length they had."""
        for lengths in zip(value.shape, self.most, strict=True):
            cx.check(cx.op("eq", *lengths), "an array that had one shape has taken another")
        return value.but(shape=tuple(self.most))

    def _room(self) -> list[int]:
        capacity = self.slot.pool.capacity
        return [
            max(most, capacity) if self.growths[axis] > _MOST_GROWTHS else most
            for axis, most in enumerate(self.most)
        ]

    def _bytes(self) -> int:
        return math.prod(self._room()) * self.dtype.itemsize

    def _varying(self) -> list[int]:
        return [axis for axis, most in enumerate(self._room()) if most != self.least[axis]]

    def _view(self, cx: Context, place: ir.Operand, shape: tuple[Any, ...]) -> View:
        strides = tuple(math.prod(self._room()[axis + 1 :]) for axis in range(len(shape)))
        start, origin = after(cx, place, len(self._varying())), KeptArray(id(self))
        return View(start, 0, shape, strides, self.dtype.name, self.dtype.type, origin)


@dataclass(frozen=True)
class KeptArray:
    """The origin of a view into a slot."""

    box: int


@dataclass
class _Tuple:
    kind: type
    slots: list[Slot]

    def words(self) -> int:
        return sum(slot.words() for slot in self.slots)

    def load(self, cx: Context, place: ir.Operand) -> Value:
        placed = zip(self.slots, places(cx, place, self.slots), strict=True)
        return Tuple(tuple(slot.load(cx, start) for slot, start in placed), self.kind)

    def save(self, cx: Context, place: ir.Operand, value: Tuple) -> None:
        for slot, start, item in zip(
            self.slots, places(cx, place, self.slots), value.items, strict=True
        ):
            slot.save(cx, start, item)


@dataclass
class _List:
    """Its length, and then its items."""

    kind: type
    maxlen: int | None
    item: Slot
    lengths: set[int | None] = field(default_factory=set)  # None if it can be any

    def words(self) -> int:
        return 1 + self._capacity() * self.item.words()

    def load(self, cx: Context, place: ir.Operand) -> Value:
        length: Any = self._capacity()
        if self.lengths != {length}:
            length = cx.load("int64", place, 0, (0, length))
        made = lists.new(cx, length, self.kind, self.maxlen)
        if self.item.boxes:
            flow.count(
                cx,
                length,
                lambda i: lists.put(cx, made, i, self.item.load(cx, self._at(cx, place, i))),
            )
        return made

    def save(self, cx: Context, place: ir.Operand, value: List) -> None:
        length = iteration.length(cx, value)
        known = length if is_known(length) else None
        self.item.pool.lessons += known not in self.lengths
        self.lengths.add(known)
        problem = f"a list has grown past {self._capacity()} items"
        problem += "" if self.item.grows() else _MORE_ROOM
        cx.check(cx.op("le", length, self._capacity()), problem)
        cx.store("int64", place, 0, length)
        if lists.item_form(value):
            flow.count(
                cx,
                length,
                lambda i: self.item.save(cx, self._at(cx, place, i), lists.get(cx, value, i)),
            )

    def _capacity(self) -> int:
        room = _MOST_LISTS if self.item.grows() else self.item.pool.capacity
        varying = (self.maxlen or room) if None in self.lengths else 0
        return max([varying, *filter(None, self.lengths)])

    def grows(self) -> bool:
        return None in self.lengths and not self.maxlen

    def _at(self, cx: Context, place: ir.Operand, index: ir.Operand) -> ir.Operand:
        return after(cx, place, cx.add(cx.mul(index, self.item.words()), 1))


@dataclass
class _Object:
    """For each field, a word that tells whether it is set. Then come their values.

    If its class is linked, a last word may say that it is an object which was saved earlier.
    """

    kind: type
    parent: Slot
    slots: dict[str, Slot] = field(default_factory=dict)

    def words(self) -> int:
        is_linked = self.kind in self.parent.pool.linked()
        return is_linked + sum(1 + slot.words() for slot in self.slots.values())

    def load(self, cx: Context, place: ir.Operand) -> Value:
        if (earlier := self.parent.pool.loaded.get(self.kind)) is None:
            return self._load_new(cx, place, None)
        link = cx.load("int64", place, self.words() - 1)
        return flow.branch(
            cx,
            cx.op("eq", link, FIRST),
            lambda: self._load_new(cx, place, earlier),
            lambda: lists.get(cx, earlier, cx.sub(link, 1)),
        )

    def save(self, cx: Context, place: ir.Operand, value: Object) -> None:
        fields = [name for name in value.layout.root().forms if name != instances.LINK]
        self.slots |= {name: self.parent.inner() for name in fields if name not in self.slots}
        link = FIRST
        if (count := self.parent.pool.saved.get(self.kind)) is not None:
            link = instances.numbered(cx, value, count)
            cx.store("int64", place, self.words() - 1, link)
        flow.branch(cx, cx.op("eq", link, FIRST), lambda: self._save_new(cx, place, value))

    def _load_new(self, cx: Context, place: ir.Operand, earlier: List | None) -> Value:
        def load_field(name: str, start: ir.Operand) -> None:
            objects.set_field(cx, made, name, self.slots[name].load(cx, start))

        made = objects.instance(cx, self.kind)
        if earlier:
            lists.append(cx, earlier, made)
        for index, (name, start) in enumerate(self._placed(cx, place)):
            is_set = cx.op("ne", cx.load("int64", place, index), 0)
            flow.branch(cx, is_set, partial(load_field, name, start))
        return made

    def _save_new(self, cx: Context, place: ir.Operand, value: Object) -> None:
        def save_field(name: str, start: ir.Operand) -> None:
            self.slots[name].save(cx, start, objects.get_field(cx, value, name))

        for index, (name, start) in enumerate(self._placed(cx, place)):
            is_set = name in value.layout.root().forms and objects.has_field(cx, value, name)
            cx.store("int64", place, index, cx.op("count", is_set))
            flow.branch(cx, is_set, partial(save_field, name, start))

    def _placed(self, cx: Context, place: ir.Operand) -> list[tuple[str, ir.Operand]]:
        starts = places(cx, after(cx, place, len(self.slots)), list(self.slots.values()))
        return list(zip(self.slots, starts, strict=True))


def places(cx: Context, place: ir.Operand, slots: list[Slot]) -> list[ir.Operand]:
    """Where each slot starts, when they lie one after another."""
    sizes = [slot.words() for slot in slots]
    return [after(cx, place, sum(sizes[:index])) for index in range(len(slots))]
