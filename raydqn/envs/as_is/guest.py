"""Lowers methods of objects that keep their state in ordinary attributes.

An attribute is a constant until the code assigns to it or changes what it holds. From then on it
is a variable, which a slot keeps between steps. Lowering is repeated until nothing more is found.
"""

import inspect
from collections import OrderedDict
from functools import partial
from types import FunctionType
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import seeding

from raydqn.envs.as_is import draws, logs, stand_ins, unknowns
from raydqn.envs.as_is.contents import contents, has_attributes, place_of
from raydqn.envs.as_is.dataframes import with_stand_ins
from raydqn.envs.as_is.keyed import is_plain_dictionary, keyed_dict, named_items
from raydqn.envs.as_is.series import Numbers
from raydqn.envs.as_is.slots import (
    CONTAINERS,
    KeptArray,
    Slot,
    SlotPool,
    Unkept,
    changeable,
    places,
)
from raydqn.envs.as_is.variables import Stale, Variable, another_pass
from raydqn.envs.gym_reader import mask_method
from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.builder import distance
from raydqn.kernels.compiler.library import dictionaries
from raydqn.kernels.compiler.lowering import (
    arrays,
    calls,
    flow,
    foreign,
    objects,
    text,
)
from raydqn.kernels.compiler.lowering.context import CallFrame, Context, Key
from raydqn.kernels.compiler.values import (
    NONE,
    SPOILED,
    UNBOUND,
    Method,
    Refusal,
    Scalar,
    Spoiled,
    Static,
    Tuple,
    Union,
    Unsupported,
    Value,
    View,
    is_static,
    scalar,
)

_DRAWS = "the count of draws"
_RANDOM_NAMES = ("np_random", "_np_random")


class Guest:
    """It takes the environment apart, so that must be an instance which nothing else uses."""

    # With no __dict__, it is not searched for helpers that declare state.
    __slots__ = (
        "_frame",
        "_homes",
        "_is_step",
        "_loaded",
        "_seed",
        "_slots",
        "doubts",
        "env",
        "mask_method",
        "namespaces",
        "pool",
        "variables",
    )
    advice = "; --options.compile false runs the environment in Python"

    def __init__(self, env: gymnasium.Env[Any, Any], longest_list: int) -> None:
        self.env, self.mask_method = env, mask_method(env)
        self.pool = SlotPool({id(env): env}, longest_list)
        self.variables: dict[tuple[int, str], Variable] = {}
        self.namespaces: dict[int, dict[str, Any]] = {}  # the globals of its functions
        self._homes: dict[int, list[tuple[Any, str]]] = {}  # the attributes that hold a container
        self.doubts: list[str] = []
        for holder, name, item in list(contents(env)):
            if vars(holder)[name] is item:
                vars(holder)[name] = twin = stand_ins.for_count(with_stand_ins(item))
                self.pool.owned[id(twin)] = twin
            self.pool.owned[id(item)] = item
            if isinstance(item, CONTAINERS):
                self._homes.setdefault(id(item), []).append((holder, name))
        self._frame: CallFrame
        self._seed: Value
        self._loaded: dict[Key, Any]  # as the step or the reset found them
        self._slots: dict[Variable, Slot]  # likewise
        self._is_step: bool

    def words(self) -> int:
        return sum(variable.slot.words() for variable in self.variables.values())

    def run(
        self, cx: Context, game: Value, function: Value, arguments: list[Value], is_new: ir.Operand
    ) -> Value:
        """`function(game, env, seed, *arguments)`, between loading and saving all variables."""
        self._find_changed_containers(cx)
        kept = objects.attribute(cx, game, "kept")
        assert isinstance(kept, View)
        # They are loaded in the order in which they are saved, since links count on that.
        variables = sorted(self.variables.values(), key=lambda each: each.slot.is_pointed_into())
        shared = cx.shared
        self.pool.begin(cx)
        self._frame, self._seed = cx.frame, objects.attribute(cx, game, "seed")
        cx.variables[self._frame, _DRAWS] = objects.attribute(cx, game, "_draws")
        cx.frame.seed, cx.program.guest = self._seed.operand, self  # type: ignore[attr-defined]
        try:
            starts = places(cx, kept.pointer, [variable.slot for variable in variables])
            flow.branch(
                cx,
                is_new,
                partial(self._load, cx, variables, [None] * len(starts)),
                partial(self._load, cx, variables, starts),
            )
            self._slots = {variable: variable.slot for variable in variables}
            self._loaded, self._is_step = cx.variables.copy(), is_new is False
            cx.shared += ((self._frame, _DRAWS), *map(self._key, variables))
            result = calls.call(cx, function, [game, Static(self.env), self._seed, *arguments])
            cx.shared = shared
            self._save(cx, variables, starts)
            objects.set_attribute(cx, game, "_draws", flow.read(cx, (self._frame, _DRAWS)))
            return result
        finally:
            cx.shared, cx.program.guest = shared, None

    def _load(self, cx: Context, variables: list[Variable], starts: list[Any]) -> None:
        for variable, start in zip(variables, starts, strict=True):
            with cx.apart((variable, start is None)):
                if start is not None and variable.slot.boxes:
                    value = variable.slot.load(cx, start)
                elif variable.first is UNBOUND or not variable.is_read:
                    value = UNBOUND
                else:
                    value = self._held(cx, variable, changeable(cx, variable.first))
            cx.variables[self._key(variable)] = value

    def _save(self, cx: Context, variables: list[Variable], starts: list[Any]) -> None:
        """Slots that nothing points into come first. For the others, what does is copied before."""
        changed = []
        for variable, start in zip(variables, starts, strict=True):
            value: Any = flow.resolve(cx, cx.variables[key := self._key(variable)])
            is_kept = (type(value) is Scalar or _is_kept(value)) and value is self._loaded.get(key)
            is_void = value is SPOILED or variable.slot is not self._slots[variable]
            if not is_void and not (is_kept and self._is_step and variable.slot.boxes):
                changed.append((variable, start, value if variable.is_read else UNBOUND))
        late = []
        for variable, start, value in changed:
            with cx.apart((variable, "saved")):
                if variable.slot.is_pointed_into():
                    value = flow.distribute(cx, [value], partial(_apart, cx))
                    late.append((variable, start, value))
                else:
                    self._save_one(cx, variable, start, value)
        for variable, start, value in late:
            with cx.apart((variable, "saved late")):
                self._save_one(cx, variable, start, value)

    def _save_one(self, cx: Context, variable: Variable, start: Any, value: Value) -> None:
        try:
            variable.slot.save(cx, start, value)
        except Unkept as error:
            raise Refusal(f"{place_of(self.env)}: in {variable.name}, {error}") from None

    def _held(self, cx: Context, variable: Variable, value: Value) -> Value:
        """What the variable holds once it has been given this value."""
        if variable.is_log and variable.is_read:
            kinds = {objects.class_of(option) for option in getattr(value, "options", [value])}
            if "append within" in variable.uses:
                if is_plain_dictionary(value):
                    return calls.call(cx, Static(logs.Keys), [value])
            elif kinds == {list}:
                return calls.call(cx, Static(logs.End), [value, Static(variable)])
            if value != NONE:
                variable.reach_back(cx, None)
        return value

    def _find_changed_containers(self, cx: Context) -> None:
        """Lowering reports an attempt to change a constant by the site that it is given here."""
        for identity, homes in self._homes.items():
            if (site := (Guest, identity)) in cx.program.thawed:
                for holder, name in homes:
                    self._variable(holder, name)
            else:
                cx.program.frozen[identity] = site

    def _variable(self, holder: Any, name: str) -> Variable:
        if (key := (id(holder), name)) not in self.variables:
            first = getattr(holder, name, UNBOUND)
            self.variables[key] = Variable(holder, name, first, Slot(self.pool))
            self.pool.lessons += 1
            object.__setattr__(holder, name, Stale())
        return self.variables[key]

    def _key(self, variable: Variable) -> Key:
        return self._frame, f"{variable.name} of {id(variable.holder)}"

    def _value(self, cx: Context, variable: Variable) -> Value:
        if not variable.is_read:
            variable.is_read = True
            self.pool.lessons += 1
            if variable.is_log:
                raise variable.forget(cx)
        self._check_scope(cx)
        if self._key(variable) not in cx.variables:
            raise another_pass(cx)  # it was found in this very one
        held = cx.variables[key := self._key(variable)]
        if held is self._loaded.get(key) or (self._is_step and type(held) is flow.Phi):
            variable.is_carried = True
        value: Value = flow.resolve(cx, held)
        if value is SPOILED:
            raise Spoiled
        return value

    def _check_scope(self, cx: Context) -> None:
        if (self._frame, _DRAWS) not in cx.variables:
            raise Unsupported("a function that is passed on like this cannot use the game's state")

    # Lowering calls the public methods below.

    def only_reports(self, callee: Value) -> bool:
        return stand_ins.only_reports(getattr(callee, "function", getattr(callee, "object", None)))

    def attribute(self, cx: Context, owner: Value, name: str) -> Value | None:
        if type(owner) is Union and is_static(owner):
            if any(self._takes(option.object, name) for option in owner.options):  # type: ignore[attr-defined]
                return flow.distribute(cx, [owner], lambda one: objects.attribute(cx, one, name))
            return None
        is_generator = type(owner) is Static and isinstance(owner.object, draws.STAND_INS)
        if is_generator and not hasattr(owner.object, name):  # type: ignore[attr-defined]
            raise Unsupported(f"a random generator's {name} does not compile")
        if type(owner) is not Static or not self._takes(holder := owner.object, name):
            return None
        if name in _RANDOM_NAMES:
            return Static(draws.GENERATOR)
        if variable := self.variables.get((id(holder), name)):
            within = next(f.definition for f in cx.frame.callers() if f.definition)
            use = logs.uses_in(within).get(cx.frame.node)
            variable.note(cx, use)
            if use in ("append", "append within") and not variable.is_read:
                return Static(logs.UNREAD)
            value = _bound(cx, self._value(cx, variable), name)
            return Static(unknowns.UNKNOWN) if use == "shown" and variable.is_log else value
        return calls.call(cx, Method(getattr(type(holder), name).fget, owner), [])

    def _takes(self, holder: Any, name: str) -> bool:
        if name in _RANDOM_NAMES and isinstance(holder, gymnasium.Env | gymnasium.Space):
            return True
        found = inspect.getattr_static(type(holder), name, None)
        is_property = isinstance(found, property) and foreign.compiles(found.fget)
        if is_property or (id(holder), name) in self.variables:
            return True
        if hasattr(type(holder), "__getattr__") and type(getattr(holder, name, None)) is Stale:
            raise Unsupported(f"{name} is state that is reached through __getattr__")
        return False

    def _is_own(self, holder: Any) -> bool:
        """Whether each game has this object for itself."""
        return id(holder) in self.pool.owned and has_attributes(holder)

    def set_attribute(self, cx: Context, owner: Value, name: str, value: Value) -> Value | None:
        if type(owner) is not Static:
            return None
        if not self._is_own(owner.object):
            raise Unsupported(f"{name} belongs to no one game, so it cannot change")
        if name in _RANDOM_NAMES:
            if value != Static(draws.GENERATOR):
                raise Unsupported(f"{name} can only be a generator with the episode's seed")
            return NONE
        self._check_scope(cx)
        variable = self._variable(owner.object, name)
        cx.variables[self._key(variable)] = self._held(cx, variable, value)
        return NONE

    def call(
        self, cx: Context, function: Any, arguments: list[Value], keywords: dict[str, Value]
    ) -> Value | None:
        given = [*arguments, *keywords.values()]
        twin = stand_ins.stand_in_for(getattr(function, "__self__", None))
        if twin and function.__name__ != "seed":
            if not hasattr(twin, function.__name__):
                raise Unsupported(f"the random function {function.__name__}() does not compile")
            return calls.call(cx, Static(getattr(twin, function.__name__)), arguments, keywords)
        if twin or function in stand_ins.SEEDERS or function in _METHODS_THAT_SEED:
            seeds = [value for name, value in keywords.items() if name != "options"]
            seeds += arguments[1:] if function in _METHODS_THAT_SEED else arguments
            is_space = function is gymnasium.Space.seed
            if not all(self._varies_by_episode(seed, is_space) for seed in seeds):
                raise Unsupported("only the episode's own seed can be given to a generator")
            made = Static(stand_ins.SEEDERS.get(function))
            return Tuple((made, self._seed)) if function is seeding.np_random else made
        if function is draws.next_draw:
            return self._draw(cx)
        if function is draws.is_order_open:
            return Static(bool(self.doubts))
        if function in foreign.MAKE_TEXT and not _is_known_text(cx, given):
            return Static(unknowns.UNKNOWN)
        if function in unknowns.CLOCKS:
            return Static(unknowns.UNKNOWN)
        if function in stand_ins.REPLACED:
            return calls.call(cx, Static(stand_ins.REPLACED[function]), arguments, keywords)
        if hasattr(function, "registry") and hasattr(function, "dispatch") and arguments:
            chosen = function.dispatch(objects.class_of(arguments[0]))  # by `singledispatch`
            return calls.call(cx, Static(chosen), arguments, keywords)
        if str(getattr(function, "__module__", "")).startswith("numpy.random"):
            raise Unsupported(f"the random function {function.__name__}() does not compile")
        if isinstance(function, np.ufunc) and issubclass(objects.class_of(arguments[0]), Numbers):
            operands = [arguments[0], Static(function), *arguments[1:]]
            return calls.call(cx, Static(Numbers.mapped), operands, keywords)
        if function is OrderedDict:
            return calls.call(cx, Static(dict), arguments, keywords)
        if function in (dict, dictionaries.new_dict) and len(arguments) <= 1:
            items = named_items(cx, arguments[0]) if arguments else {}
            return None if items is None else keyed_dict(cx, items | keywords)
        if function is hasattr or (function is getattr and len(arguments) == 3):
            return self._optional(cx, *arguments)
        if type(function) is FunctionType and foreign.compiles(function):
            self.namespaces[id(function.__globals__)] = function.__globals__
        return None

    def _varies_by_episode(self, seed: Any, is_space: bool) -> bool:
        """None, or the episode's seed plus a constant. A space may also get a drawn one."""
        if type(seed) is not Scalar:
            return bool(seed == NONE)
        return is_space or distance(self._seed.operand, seed.operand) is not None  # type: ignore[attr-defined]

    def _draw(self, cx: Context) -> Value:
        self._check_scope(cx)
        before: Any = flow.read(cx, key := (self._frame, _DRAWS))
        cx.variables[key] = count = scalar(cx.op("wrapping_add", before.operand, 1), int)
        return calls.call(cx, Static(draws.uniform), [self._seed, count])

    def _optional(self, cx: Context, owner: Any, name: Any, default: Any = None) -> Value | None:
        """`hasattr`, or `getattr` with a default, of a variable that may not have been set."""
        if type(owner) is not Static or type(name) is not Static:
            return None
        if not (variable := self.variables.get((id(owner.object), name.object))):
            return None

        if default is not None:
            variable.reach_back(cx, None)

        def answer(value: Value) -> Value:
            if default is None:
                return Static(value is not UNBOUND)
            return default if value is UNBOUND else value

        result: Value = flow.distribute(cx, [self._value(cx, variable)], answer)
        return result


_METHODS_THAT_SEED = (gymnasium.Env.reset, gymnasium.Space.seed)


def _bound(cx: Context, value: Value, name: str) -> Value:
    message = f"AttributeError: {name!r} has not been set"
    if value is UNBOUND:
        raise cx.fail(message)
    if type(value) is Union and UNBOUND in value.options:
        return flow.without(cx, value, value.options.index(UNBOUND), message)
    return value


def _is_known_text(cx: Context, parts: list[Value]) -> bool:
    options = [option for part in parts for option in getattr(part, "options", [part])]
    is_known = all(map(is_static, parts)) and text.as_few_constants(cx, parts) is not None
    return is_known and Static(unknowns.UNKNOWN) not in options


def _is_kept(value: Value) -> bool:
    return type(value) is View and isinstance(value.origin, KeptArray)


def _apart(cx: Context, value: Value) -> Value:
    may_be_kept = _is_kept(value) or (type(value) is View and value.origin is None)
    return arrays.copy(cx, value) if may_be_kept else value  # type: ignore[arg-type]
