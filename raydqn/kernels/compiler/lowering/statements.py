"""Lowers statements. After one is refused the rest go on, so that one run reports them all."""

import ast
import copy
import importlib
from contextlib import suppress
from typing import Any

import numpy as np

from raydqn.kernels.compiler import ir, source
from raydqn.kernels.compiler.builder import high
from raydqn.kernels.compiler.lowering import (
    calls,
    errors,
    expressions,
    flow,
    indexing,
    iteration,
    lists,
    objects,
    operators,
    patterns,
)
from raydqn.kernels.compiler.lowering.context import Context, Key, Target
from raydqn.kernels.compiler.values import (
    NONE,
    SPOILED,
    UNBOUND,
    Dead,
    List,
    Refusal,
    Row,
    Spoiled,
    Static,
    Unsupported,
    Value,
)

_REFUSED = (Unsupported, TypeError, ValueError, LookupError, AttributeError, ArithmeticError)
_ADVICE = {
    ast.With: "`with` does not compile; remove it",
    ast.ClassDef: "a class cannot be made in a step; move it to the top of the file",
}


def block(cx: Context, statements: list[Any]) -> None:
    frame = cx.frame
    # The line to show is the user's own, or failing that, the package's.
    recovers = frame.is_user or not (frame.strict or frame.is_library)
    for statement in statements:
        cx.at(statement)
        if not recovers:
            _statement(cx, statement)
            continue
        undo = cx.checkpoint()
        try:
            _statement(cx, statement)
        except (*_REFUSED, Refusal, Spoiled) as error:
            if not isinstance(error, Spoiled):
                refusal = str(error) if isinstance(error, Refusal) else cx.refusal(str(error))
                cx.program.refusals.append(refusal)
            undo()
            _recover(cx, statement)


def _recover(cx: Context, statement: Any) -> None:
    """Look inside a statement that was refused, and mark what it would have assigned."""
    cx.program.refusals.append("")
    spoiled = dict.fromkeys(keys(cx, statement), SPOILED)
    inner = [getattr(statement, name, []) for name in ("body", "orelse", "finalbody")]
    inner += [part.body for name in ("cases", "handlers") for part in getattr(statement, name, ())]
    for body in inner if not isinstance(statement, ast.FunctionDef | ast.ClassDef) else ():
        undo = cx.checkpoint()
        cx.variables.update(spoiled)
        cx.frame.loops.append((Target(), Target()))
        with suppress(Dead):
            block(cx, body)
        cx.frame.loops.pop()
        undo()
    cx.variables.update(spoiled)
    if any(isinstance(node, ast.Return) for node in ast.walk(statement)):
        ended = flow.jump(cx, cx.frame.returns, SPOILED)
        if isinstance(statement, ast.Return):
            raise ended


def keys(cx: Context, *nodes: ast.AST) -> tuple[Key, ...]:
    """The variables that this code assigns."""
    homes = ((cx.frame.home(name), name) for name in source.assigned(*nodes))
    return tuple((home, name) for home, name in homes if home)


def _statement(cx: Context, node: ast.stmt) -> None:
    evaluate = expressions.evaluate
    match node:
        case ast.Assign([target], given):
            assign(cx, target, evaluate(cx, given))
        case ast.Assign(targets, given):
            shared = cx.frame, "the value of a chain"  # which an assignment to state freezes
            cx.variables[shared] = evaluate(cx, given)
            for target in targets:
                assign(cx, target, flow.resolve(cx, cx.variables[shared]))
        case ast.Expr(given):
            evaluate(cx, given)
        case ast.If(test, then, otherwise):
            holds = expressions.condition(cx, test)
            flow.branch(cx, holds, lambda: block(cx, then), lambda: block(cx, otherwise))
        case ast.Return(returned):
            raise flow.jump(cx, cx.frame.returns, evaluate(cx, returned) if returned else NONE)
        case ast.AugAssign():
            _augment(cx, node)
        case ast.For():
            _for(cx, node)
        case ast.While():
            _while(cx, node)
        case ast.Continue() | ast.Break():
            following, after = cx.frame.loops[-1]
            raise flow.jump(cx, after if isinstance(node, ast.Break) else following)
        case ast.AnnAssign(target, _, ast.expr() as given):
            assign(cx, target, evaluate(cx, given))
        case ast.Raise(exception):
            raise errors.raised(cx, exception)
        case ast.Assert(test, message):
            holds = expressions.condition(cx, test)
            cx.at(node)
            cx.check(holds, f"AssertionError: {errors.message_text(message or test)}")
        case ast.FunctionDef(name, decorator_list=decorators):
            wrappers = [evaluate(cx, decorator) for decorator in decorators]
            value: Value = expressions.closure(cx, node)
            for wrapper in reversed(wrappers):
                value = calls.call(cx, wrapper, [value])
            bind(cx, name, value)
        case ast.With([ast.withitem(context, None)], body) if _only_quiets(evaluate(cx, context)):
            block(cx, body)
        case ast.Try():
            errors.attempt(cx, node)
        case ast.Match():
            patterns.match(cx, node)
        case ast.Delete(targets):
            for target in targets:
                _delete(cx, target)
        case ast.Import() | ast.ImportFrom(level=0):
            _import(cx, node)
        case ast.Pass() | ast.AnnAssign() | ast.Nonlocal():
            pass
        case ast.Global(names) if not any(map(cx.frame.home, names)):
            pass
        case _:
            raise Unsupported(_ADVICE.get(type(node), "this statement does not compile"))


def _only_quiets(context: Value) -> bool:
    """`np.errstate` can silence warnings, which compiled code does not give."""
    if not isinstance(settings := getattr(context, "object", None), np.errstate):
        return False
    with copy.copy(settings):
        return "raise" not in np.geterr().values()


def bind(cx: Context, name: str, value: Value) -> None:
    if not (home := cx.frame.home(name)):
        raise Unsupported("a global cannot change; declare it with state()")
    cx.variables[home, name] = value


def assign(cx: Context, target: ast.expr, value: Value) -> None:
    match target:
        case ast.Name(name):
            bind(cx, name, value)
        case ast.Attribute(owner, name):
            holder = expressions.evaluate(cx, owner)
            cx.at(target)
            objects.set_attribute(cx, holder, expressions.mangled(cx, name), value)
        case ast.Subscript(container, index):
            whole, part = expressions.evaluate(cx, container), expressions.evaluate(cx, index)
            cx.at(target)
            indexing.put(cx, whole, part, value)
        case ast.Tuple(targets) | ast.List(targets):
            cx.at(target)
            stars = [place for place, each in enumerate(targets) if type(each) is ast.Starred]
            if stars:
                items = unpack_around(cx, value, stars[0], len(targets) - stars[0] - 1)
            else:
                items = iteration.unpacked(cx, value, len(targets))
            for each, item in zip(targets, items, strict=True):
                assign(cx, each.value if type(each) is ast.Starred else each, item)


def unpack_around(cx: Context, value: Value, before: int, after: int) -> list[Value]:
    """So many first items, a list of those in the middle, and so many last ones."""
    items = iteration.indexed(cx, iteration.sequence(cx, value))
    count = items.length()
    cx.require(cx.op("le", before + after, count), "ValueError: too few values to unpack")
    spare = cx.assume(cx.sub(count, before + after), 0, ir.MOST)
    middle = lists.generate(cx, spare, lambda index: items.item(cx.add(index, before)))
    last = [items.item(cx.sub(count, place)) for place in range(after, 0, -1)]
    return [*map(items.item, range(before)), middle, *last]


def _delete(cx: Context, target: ast.expr) -> None:
    match target:
        case ast.Name(name):
            bind(cx, name, UNBOUND)
        case ast.Subscript(container, index):
            whole, part = expressions.evaluate(cx, container), expressions.evaluate(cx, index)
            cx.at(target)
            indexing.delete(cx, whole, part)
        case _:
            raise Unsupported("`del` takes only a name or an item")


def _augment(cx: Context, node: ast.AugAssign) -> None:
    target, function = node.target, expressions.OPERATORS[type(node.op)]
    holder: Value = NONE
    part: Value = NONE
    if isinstance(target, ast.Name):
        before = expressions.evaluate(cx, target)
    elif isinstance(target, ast.Attribute):
        holder, name = expressions.evaluate(cx, target.value), expressions.mangled(cx, target.attr)
        cx.at(target)
        before = objects.attribute(cx, holder, name)
    else:
        holder, part = (expressions.evaluate(cx, each) for each in (target.value, target.slice))
        cx.at(target)
        before = indexing.get(cx, holder, part)
    operand = expressions.evaluate(cx, node.value)
    cx.at(node)
    value = operators.in_place(cx, function, before, operand)
    value = value or operators.binary(cx, function, before, operand)
    if isinstance(target, ast.Name):
        bind(cx, target.id, value)
    elif isinstance(target, ast.Subscript):
        indexing.put(cx, holder, part, value)
    elif not (value is before and type(holder) is Row):
        objects.set_attribute(cx, holder, name, value)


def _body(cx: Context, statements: list[ast.stmt], after: Target) -> None:
    following, frame = Target(), cx.frame
    frame.loops.append((following, after))
    try:
        flow.run_to(cx, following, lambda: block(cx, statements))
    finally:
        frame.loops.pop()
    flow.arrive(cx, following)


def _for(cx: Context, node: ast.For) -> None:
    items, after = expressions.evaluate(cx, node.iter), Target()

    def turn(item: Value) -> None:
        assign(cx, node.target, item)
        _body(cx, node.body, after)

    def whole() -> None:
        cx.at(node)
        iteration.iterate(cx, items, turn, (*keys(cx, node), *cx.frame.changed))
        block(cx, node.orelse)

    flow.run_to(cx, after, whole)
    flow.arrive(cx, after)


def _while(cx: Context, node: ast.While) -> None:
    after, ended, most = Target(), Target(), _drained(cx, node)
    cx.at(node)
    watch = flow.watchdog(cx) if not cx.frame.is_library else None

    def turn() -> None:
        flow.leave_unless(cx, expressions.condition(cx, node.test), ended)
        if watch:
            watch()
        _body(cx, node.body, after)

    def otherwise() -> None:
        flow.arrive(cx, ended)
        block(cx, node.orelse)

    flow.loop(cx, turn, keys(cx, node), most)
    flow.run_to(cx, after, otherwise)
    flow.arrive(cx, after)


def _drained(cx: Context, node: ast.While) -> int | None:
    """For `while items:` that first pops an item, and adds none: the most turns that it takes."""
    if not isinstance(test := node.test, ast.Name) or test.id in source.assigned(node):
        return None

    def uses(statements: list[ast.stmt]) -> list[ast.AST]:
        inside = [part for statement in statements for part in ast.walk(statement)]
        return [n for n in inside if any(_is_name(c, test.id) for c in ast.iter_child_nodes(n))]

    def pops(use: ast.AST) -> bool:
        is_its = isinstance(use, ast.Attribute) and _is_name(use.value, test.id)
        return is_its and getattr(use, "attr", "") in ("pop", "popleft")

    only_reads = (ast.Subscript, ast.BoolOp, ast.If, ast.UnaryOp, ast.IfExp)
    if not pops(getattr(getattr(node.body[0], "value", None), "func", node)):
        return None
    if not all(pops(use) or isinstance(use, only_reads) for use in uses(node.body)):
        return None
    items = expressions.evaluate(cx, test)
    is_local = type(items) is List and not items.layout.declared
    return high(lists.length(cx, items)) if is_local else None  # type: ignore[arg-type]


def _is_name(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def _import(cx: Context, node: Any) -> None:
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            item = getattr(importlib.import_module(str(node.module)), alias.name)
        else:
            item = importlib.import_module(alias.name) if alias.asname else __import__(alias.name)
        bind(cx, alias.asname or alias.name.partition(".")[0], Static(item))
