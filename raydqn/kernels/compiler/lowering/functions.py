"""A Python function is lowered once for each form of its arguments, or else where it is called."""

import ast
import builtins
import re
from collections import ChainMap
from contextlib import suppress
from typing import Any, NamedTuple

from raydqn.kernels.compiler import ir, source, storage
from raydqn.kernels.compiler.builder import is_known
from raydqn.kernels.compiler.library import containers
from raydqn.kernels.compiler.lowering import (
    errors,
    expressions,
    flow,
    forms,
    instances,
    mappings,
    rows,
    statements,
)
from raydqn.kernels.compiler.lowering.context import CallFrame, Context, Target
from raydqn.kernels.compiler.values import (
    NONE,
    SPOILED,
    Body,
    Closure,
    Dead,
    Iterator,
    List,
    Object,
    Row,
    Spoiled,
    Static,
    Unsupported,
    Value,
    tuple_of,
)

_PACKAGE, _LIBRARY = "raydqn.", containers.__name__.rpartition(".")[0]
_DEEPEST = 200  # calls within calls
_DEEPEST_RECURSION = 12
_LARGEST_INLINED = 5000  # instructions; were all inlined, code could grow as a power of its source
_LARGEST_SEEN = 200  # inlined for `sharing`, which needs the ranges of a helper's indices


class _Outlined(NamedTuple):
    function: ir.Function
    result: Value | None  # its form; None if it never returns
    refusals: list[str]


def _bind(
    name: str, node: Any, defaults: Any, arguments: list[Value], keywords: dict[str, Value]
) -> dict[str, Value]:
    """`defaults` has a value or None for each positional parameter, and then each keyword one."""
    taken = node.args
    positional = [each.arg for each in (*taken.posonlyargs, *taken.args)]
    names = [*positional, *(each.arg for each in taken.kwonlyargs)]
    if len(arguments) > len(positional) and not taken.vararg:
        raise Unsupported(f"{name}() takes {len(positional)} arguments, not {len(arguments)}")
    bound = dict(zip(positional, arguments, strict=False))
    spare = {}
    for keyword, value in keywords.items():
        if keyword in names and keyword not in bound:
            bound[keyword] = value
        elif taken.kwarg and keyword not in names:
            spare[keyword] = value
        else:
            raise Unsupported(f"{name}() does not take {keyword}= here")
    for parameter, default in zip(names, defaults, strict=True):
        if parameter not in bound and not default:
            raise Unsupported(f"{name}() needs the argument {parameter!r}")
        bound.setdefault(parameter, default)
    if taken.vararg:
        bound[taken.vararg.arg] = tuple_of(arguments[len(positional) :])
    if taken.kwarg:
        bound[taken.kwarg.arg] = mappings.fixed(spare)
    return bound


def _aligned(node: Any, positional: list[Value], by_keyword: list[Value | None]) -> list[Any]:
    count = len(node.args.posonlyargs) + len(node.args.args)
    return [*[None] * (count - len(positional)), *positional, *by_keyword]


def new_frame(cx: Context, function: Any, node: source.Definition) -> CallFrame:
    caller, module = cx.frame, function.__globals__.get("__name__", "")
    closure = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            closure[name] = cell.cell_contents
    namespace = ChainMap(closure, function.__globals__, vars(builtins))
    scope = source.scope_of(node)
    frame = CallFrame(
        function.__name__,
        function.__code__.co_filename,
        namespace,
        scope.names,
        caller,
        cx.site(),
        node,
    )
    frame.is_user, frame.is_library = not module.startswith(_PACKAGE), module.startswith(_LIBRARY)
    frame.strict, frame.seed = frame.is_user or caller.strict, caller.seed
    frame.single = getattr(function, "in_float32", False) or (frame.is_library and caller.single)
    frame.definition = node
    frame.first = next(iter(scope.parameters), "")
    frame.owner = function.__qualname__.rpartition(".")[0].rpartition(".")[2]
    if frame.is_library or (caller.strict and not frame.is_user):
        frame.place = cx.place()
    return frame


def nested_frame(cx: Context, outer: CallFrame, node: Any, names: Any) -> CallFrame:
    """For a nested function or a comprehension, which is written inside `outer`."""
    frame = CallFrame(outer.name, outer.file, outer.namespace, names, cx.frame, cx.site(), node)
    for setting in ("is_user", "is_library", "strict", "single", "place", "seed", "owner"):
        setattr(frame, setting, getattr(outer, setting))
    frame.outer = outer
    return frame


def call_closure(
    cx: Context, closure: Closure, arguments: list[Value], keywords: dict[str, Value]
) -> Value:
    node, split = closure.node, len(closure.node.args.defaults)
    given = iter(closure.defaults[split:])
    by_keyword = [next(given) if default else None for default in node.args.kw_defaults]
    defaults = _aligned(node, list(closure.defaults[:split]), by_keyword)
    bound = _bind(getattr(node, "name", "lambda"), node, defaults, arguments, keywords)
    frame = nested_frame(cx, closure.frame, node, source.scope_of(node).names)
    frame.definition = node
    return _inline(cx, frame, bound)


def invoke(
    cx: Context, function: Any, arguments: list[Value], keywords: dict[str, Value], name: str = ""
) -> Value:
    node = source.definition(function.__code__, function.__globals__)
    named = {name: Static(item) for name, item in (function.__kwdefaults__ or {}).items()}
    by_keyword: Any = [named.get(each.arg) for each in node.args.kwonlyargs]
    defaults = _aligned(node, [Static(item) for item in function.__defaults__ or ()], by_keyword)
    bound = _bind(name or function.__name__, node, defaults, arguments, keywords)
    frame = new_frame(cx, function, node)
    if arguments and frame.is_user and is_known(frame.seed):
        frame.seed = rows.seed_of(cx, arguments[0])
    game = arguments[0] if arguments else NONE
    frame.is_game_method = frame.is_user and type(game) is Row and rows.is_game(game)
    before = cx.any_order
    cx.any_order = getattr(function, "any_order", before and frame.is_library)
    cx.any_order &= bound.get("key", NONE) == NONE
    try:
        if frame.is_game_method and node in cx.program.thawed and not cx.instances:
            return instances.around(cx, frame, game, lambda: _inline(cx, frame, bound))  # type: ignore[arg-type]
        if (
            source.scope_of(node).is_generator
            or forms.contains(tuple(bound.values()), (List, Object, Closure, Iterator))
            or cx.catch
            or (cx.instances and forms.contains(tuple(bound.values()), (Row,)))
            or (cx.program.guest and not frame.is_library)
        ):
            return _inline(cx, frame, bound)
        return _call_outlined(cx, function, frame, bound)
    finally:
        cx.any_order = before


def _check_depth(frame: CallFrame) -> None:
    callers = list(frame.callers())
    again = sum(caller.definition is frame.definition for caller in callers)
    if again > _DEEPEST_RECURSION or len(callers) > _DEEPEST:
        raise _Recursion


class _Recursion(Exception):
    """It passes by the inner calls, to be refused once, at the outermost."""


def _inline(cx: Context, frame: CallFrame, bound: dict[str, Value]) -> Value:
    _check_depth(frame)
    if not source.scope_of(frame.definition).is_generator:
        return _run(cx, frame, bound)

    def run(body: Body, changed: Any) -> None:
        consumer, catch = cx.frame, cx.catch

        def consume(item: Value) -> None:
            # The loop's body is lowered once for each `yield`.
            with cx.turn(cx.site()), cx.inside(consumer), errors.caught_by(cx, catch):
                body(item)

        frame.consumer, frame.changed = consume, changed
        _run(cx, frame, bound)

    return Iterator(run, len(cx.loops))


def _run(cx: Context, frame: CallFrame, bound: dict[str, Value]) -> Value:
    scope, shared = source.scope_of(frame.definition), cx.shared
    cx.variables.update({(frame, name): value for name, value in bound.items()})
    cx.shared += tuple((frame, name) for name in scope.shared)
    frame.returns = Target()
    try:
        with cx.inside(frame):
            if isinstance(frame.definition, ast.Lambda):
                flow.run_to(cx, frame.returns, lambda: expressions.evaluate(cx, scope.body[0]))
            else:
                flow.run_to(cx, frame.returns, lambda: statements.block(cx, scope.body))
            result = flow.arrive(cx, frame.returns)
    except _Recursion:
        if any(caller.definition is frame.definition for caller in list(frame.callers())[1:]):
            raise
        with cx.inside(frame):
            cx.program.refusals.append(cx.refusal("recursion does not compile; write a loop"))
        raise Spoiled from None
    finally:
        cx.shared = cx.shared if frame.captured else shared
    if not frame.captured:
        for name in scope.names:
            cx.variables.pop((frame, name), None)
    if result is SPOILED:
        raise Spoiled
    return result


def _call_outlined(cx: Context, function: Any, frame: CallFrame, bound: dict[str, Value]) -> Value:
    program, values = cx.program, tuple(bound.values())
    form = forms.loosened(forms.form_of(values))
    hidden: list[Any] = [frame.seed] * frame.strict + [frame.place] * (frame.place is not None)
    key = (function, tuple(bound), form, frame.strict, frame.single, len(hidden), cx.any_order)
    if key not in program.functions and key not in program.inlined:
        _check_depth(frame)
        outlined = outline(cx, frame, tuple(bound), form)
        if outlined and not (program.shares_loops and outlined.function.size <= _LARGEST_SEEN):
            program.functions[key] = outlined
        else:
            program.inlined.add(key)
            frame.node = frame.definition
    if key in program.inlined:
        return _inline(cx, frame, bound)
    callee, result_form, refusals = program.functions[key]
    program.refusals += dict.fromkeys(refusals)
    if result_form is SPOILED:
        raise Spoiled
    result, targets = forms.fresh(result_form)
    cx.emit(ir.Call(targets, callee, [*forms.leaves(values, ir.Var), *hidden]))
    if result is None:
        raise cx.fail("")  # never reached
    return result


def outline(
    cx: Context, frame: CallFrame, names: tuple[str, ...], form: Any, is_entry: bool = False
) -> _Outlined | None:
    """A function of the middle form, unless it hands its caller memory, or replaces state."""
    inner, seed, place = Context(cx.program, cx.frame), frame.seed, frame.place
    inner.any_order, earlier = cx.any_order, len(cx.program.refusals)
    values, inputs = forms.fresh(form)
    if frame.strict and not is_entry:
        inputs.append(seed_input := ir.Var(ir.INT))
        frame.seed = seed_input
    elif not is_known(seed):
        frame.seed = -1
    if place is not None:
        inputs.append(place_input := ir.Var(ir.INT))
        frame.place = place_input
    result: Value | None
    try:
        result = _run(inner, frame, dict(zip(names, values, strict=True)))
    except Dead:
        result = None
    except Spoiled:
        result = SPOILED
        cx.program.refusals.append("")
    except Unsupported:
        if not frame.is_library:
            raise
        del cx.program.refusals[earlier:]
        return None  # where it is called, the ranges of its arguments may bound its arrays
    finally:
        frame.seed, frame.place = seed, place
    refusals = cx.program.refusals[earlier:]
    returned = [] if is_entry else forms.leaves(result, ir.Var)
    if not is_entry and (
        inner.detaches
        or forms.contains(result, (Closure, Iterator))
        or any(variable.type is ir.POINTER for variable in returned)
    ):
        del cx.program.refusals[earlier:]
        return None
    if refusals:
        inner.code.clear()
    elif result is not None:
        inner.emit(ir.Return(returned))
    return _Outlined(_finish(inner, frame, inputs, returned), forms.form_of(result), refusals)


def _finish(cx: Context, frame: CallFrame, inputs: list[Any], returned: list[Any]) -> ir.Function:
    program = cx.program
    code = storage.plan(cx.code, program.most_items)
    used, size, stack = {program.fault_word}, len(code), 0
    for item in code:
        used.update(each for each in ir.reads(item) if type(each) is ir.Var and each.is_parameter)
        if type(item) is ir.Call:
            size += item.function.size if item.function.inlined else 0
            stack += item.function.stack
        elif type(item) is ir.Reserve:
            stack += item.size
    program.outlined += 1
    name = f"f{program.outlined}_{re.sub('[^A-Za-z0-9_]', '', frame.name)}"
    parameters = [each for each in program.parameters.values() if each in used]
    results = [variable.type for variable in returned]
    inlined = size <= _LARGEST_INLINED or not frame.strict
    return ir.Function(name, inputs, results, code, parameters, size, stack, inlined)
