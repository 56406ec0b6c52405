"""Lowers expressions."""

import ast
import functools
import operator
from functools import cache
from typing import Any

from raydqn.kernels.compiler import source
from raydqn.kernels.compiler.library import containers, iterables
from raydqn.kernels.compiler.lowering import (
    calls,
    comprehensions,
    flow,
    foreign,
    forms,
    indexing,
    iteration,
    lists,
    mappings,
    numbers,
    objects,
    operators,
    statements,
    tables,
    text,
)
from raydqn.kernels.compiler.lowering.context import Context, Target
from raydqn.kernels.compiler.values import (
    NONE,
    Closure,
    Scalar,
    Slice,
    Static,
    Tuple,
    Union,
    Unsupported,
    Value,
    scalar,
    tuple_of,
)

OPERATORS: dict[type, Any] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Pow: operator.pow},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor},
    **{ast.LShift: operator.lshift, ast.RShift: operator.rshift, ast.MatMult: operator.matmul},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert},
}


def evaluate(cx: Context, node: ast.expr) -> Value:
    match node:
        case ast.Name(name):
            return _name(cx, name)
        case ast.Constant(constant):
            return Static(constant)
        case ast.BinOp(left, op, right):
            a, b = evaluate(cx, left), evaluate(cx, right)
            cx.at(node)
            if type(op) is ast.Pow and _is_negated(right) and type(b) is Scalar:
                a = (
                    calls.call(cx, Static(float), [a])
                    if objects.class_of(a) is b.kind is int
                    else a
                )
            return operators.binary(cx, OPERATORS[type(op)], a, b)
        case ast.Attribute(owner, name):
            holder = evaluate(cx, owner)
            cx.at(node)
            return objects.attribute(cx, holder, mangled(cx, name))
        case ast.Subscript(container, index):
            whole, part = evaluate(cx, container), evaluate(cx, index)
            cx.at(node)
            return indexing.get(cx, whole, part)
        case ast.Call():
            return _call(cx, node)
        case ast.Tuple(items):
            return tuple_of(_items(cx, items))
        case ast.Compare(left, ops, rights):
            return _compare(cx, evaluate(cx, left), ops, rights)
        case ast.UnaryOp(ast.Not(), operand):
            return scalar(cx.op("not", condition(cx, operand)), bool)
        case ast.UnaryOp(op, operand):
            value = evaluate(cx, operand)
            cx.at(node)
            return operators.unary(cx, OPERATORS[type(op)], value)
        case ast.BoolOp(op, operands):
            return _short_circuit(cx, isinstance(op, ast.And), operands)
        case ast.IfExp(test, then, otherwise):
            chosen = condition(cx, test)
            return flow.branch(
                cx, chosen, lambda: evaluate(cx, then), lambda: evaluate(cx, otherwise)
            )
        case ast.Slice(start, stop, step):
            parts = [evaluate(cx, part) if part else NONE for part in (start, stop, step)]
            known = all(type(part) is Static for part in parts)
            return Static(slice(*(part.object for part in parts))) if known else Slice(tuple(parts))  # type: ignore[attr-defined]
        case ast.NamedExpr(target, given):
            statements.assign(cx, target, value := evaluate(cx, given))
            return value
        case ast.Lambda():
            return _factory(cx, node) or closure(cx, node)
        case ast.List() | ast.Set():
            return _display(cx, node)
        case ast.Dict():
            return _dictionary(cx, node)
        case ast.GeneratorExp() | ast.ListComp() | ast.SetComp() | ast.DictComp():
            return comprehensions.evaluate(cx, node)
        case ast.Yield() | ast.YieldFrom():
            return _yield(cx, node)
        case ast.JoinedStr(pieces):
            return _text(cx, [evaluate(cx, piece) for piece in pieces], _joined)
        case ast.FormattedValue(given, conversion, spec):
            parts = [evaluate(cx, given), evaluate(cx, spec) if spec else Static("")]
            field = "{0" + (f"!{chr(conversion)}" if conversion > 0 else "") + ":{1}}"
            return _text(cx, parts, field.format)
    raise Unsupported(f"`{ast.unparse(node)}` does not compile; simplify it")


def condition(cx: Context, node: ast.expr) -> Any:
    """The truth of an expression, which is cheaper than its value."""
    if type(node) is not ast.BoolOp:
        return operators.truth(cx, evaluate(cx, node))
    is_and, after = isinstance(node.op, ast.And), Target()

    def all_hold() -> Value:
        for operand in node.values[:-1]:
            holds = condition(cx, operand)
            flow.leave_unless(
                cx, holds if is_and else cx.op("not", holds), after, Static(not is_and)
            )
        return scalar(condition(cx, node.values[-1]), bool)

    flow.run_to(cx, after, all_hold)
    return numbers.as_it_is(flow.arrive(cx, after)).operand


def _is_negated(node: ast.expr) -> bool:
    """`2 ** -n` is meant as a fraction, though for an `n` of 0 or less Python gives an integer."""
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)


def mangled(cx: Context, name: str) -> str:
    is_private = name.startswith("__") and not name.endswith("__") and cx.frame.owner
    return f"_{cx.frame.owner.lstrip('_')}{name}" if is_private else name


def _name(cx: Context, name: str) -> Value:
    if home := cx.frame.home(name):
        return flow.read(cx, (home, name))
    if name not in cx.frame.namespace:
        raise Unsupported(f"{name!r} is not defined")
    return cx.program.lift(cx.frame.namespace[name])


def _items(cx: Context, nodes: list[ast.expr]) -> list[Value]:
    items = []
    for node in nodes:
        if type(node) is ast.Starred:
            value = evaluate(cx, node.value)
            cx.at(node)
            items += iteration.unpacked(cx, value)
        else:
            items.append(evaluate(cx, node))
    return items


def _call(cx: Context, node: ast.Call) -> Value:
    callee, keywords = evaluate(cx, node.func), {}
    if cx.program.guest and cx.program.guest.only_reports(callee):
        for argument in filter(_may_change_something, node.args):
            evaluate(cx, argument)
        return NONE
    if callee == Static(zip) and list(map(type, node.args)) == [ast.Starred] and not node.keywords:
        return _unzip(cx, node)
    takes_tuples = type(callee) is Static and foreign.is_numpy_function(callee.object)
    arguments = _items(cx, list(map(_as_tuple, node.args)) if takes_tuples else node.args)
    for keyword in node.keywords:
        value: Any = evaluate(cx, keyword.value)
        if keyword.arg:
            keywords[keyword.arg] = value
        elif (known := mappings.known_items(cx, value)) is not None:
            keywords |= known
        else:
            raise Unsupported("** takes only a constant dictionary; name the arguments")
    cx.at(node)
    return calls.call(cx, callee, arguments, keywords)


def _unzip(cx: Context, node: Any) -> Value:
    """`zip(*rows)`, which alone among calls may have a varying number of arguments."""
    rows = evaluate(cx, node.args[0].value)
    cx.at(node)
    if iteration.known_length(cx, rows) is not None or type(rows) is Union:
        return calls.call(cx, Static(zip), iteration.unpacked(cx, rows))
    return calls.call(cx, Static(iterables.transposed), [lists.collect(cx, rows)])


def _may_change_something(node: ast.expr) -> bool:
    """Whether it assigns, or calls a method of `self`, or one such as `pop`."""

    def changes(part: ast.AST) -> bool:
        match part:
            case ast.Call(ast.Attribute(owner, name)):
                return ast.unparse(owner) == "self" or bool(foreign.CHANGING.fullmatch(name))
        return type(part) is ast.NamedExpr

    return any(map(changes, ast.walk(node)))


@cache
def _as_tuple(node: ast.expr) -> ast.expr:
    """NumPy reads `[a, b]` as it reads `(a, b)`, which needs no memory, and keeps their types."""
    if type(node) is not ast.List or any(type(item) is ast.Starred for item in node.elts):
        return node
    return ast.copy_location(ast.Tuple(list(map(_as_tuple, node.elts))), node)


def _compare(cx: Context, left: Value, ops: list[ast.cmpop], rights: list[ast.expr]) -> Value:
    op, right = type(ops[0]), evaluate(cx, rights[0])
    cx.at(ast.copy_location(_marker(rights[0]), rights[0]))
    if op in (ast.In, ast.NotIn):
        result = operators.contains(cx, right, left)
    elif op in (ast.Is, ast.IsNot):
        result = operators.is_same(cx, left, right)
    else:
        result = operators.binary(cx, OPERATORS[op], left, right)
    if op in (ast.NotIn, ast.IsNot):
        result = operators.negated(cx, result)
    if len(ops) == 1:
        return result
    holds = operators.truth(cx, result)
    return flow.branch(cx, holds, lambda: _compare(cx, right, ops[1:], rights[1:]), lambda: result)


def _marker(node: Any) -> ast.AST:
    """A node for a comparison with `node`, whose sites must differ from those of `node` itself."""
    marker: ast.AST = vars(node).setdefault("comparison", ast.Pass())
    return marker


def _short_circuit(cx: Context, is_and: bool, operands: list[ast.expr]) -> Value:
    first = evaluate(cx, operands[0])
    if len(operands) == 1:
        return first
    holds = operators.truth(cx, first)
    goes_on = holds if is_and else cx.op("not", holds)
    return flow.branch(cx, goes_on, lambda: _short_circuit(cx, is_and, operands[1:]), lambda: first)


def closure(cx: Context, node: source.Definition) -> Closure:
    defaults = [*node.args.defaults, *filter(None, node.args.kw_defaults)]
    cx.frame.capture()
    return Closure(node, cx.frame, tuple(evaluate(cx, default) for default in defaults))


def _factory(cx: Context, node: ast.Lambda) -> Value | None:
    """As in `defaultdict(lambda: 0)`. One that sees no variable is a constant, and can be kept."""
    frame = cx.frame
    if not frame.is_user or source.scope_of(node).parameters:
        return None
    enclosed, module, _ = frame.namespace.maps  # type: ignore[attr-defined]
    names = [part.id for part in ast.walk(node) if isinstance(part, ast.Name)]
    if any(frame.home(name) or name in enclosed for name in names):
        return None
    if (made := vars(node).get("function")) is None or made.__globals__ is not module:
        made = vars(node)["function"] = eval(
            compile(ast.Expression(node), frame.file, "eval"), module
        )
    return Static(made)


def _dictionary(cx: Context, node: ast.Dict) -> Value:
    parts = []
    for key, value in zip(node.keys, node.values, strict=True):
        if key:
            parts.append(tuple_of([tuple_of([evaluate(cx, key), evaluate(cx, value)])]))
        else:
            parts.append(mappings.spread(cx, evaluate(cx, value)))
    cx.at(node)
    return mappings.display(cx, parts)


def _display(cx: Context, node: ast.List | ast.Set) -> Value:
    is_list = isinstance(node, ast.List)
    if any(type(item) is ast.Starred for item in node.elts):
        return _starred_display(cx, node)
    items = _items(cx, node.elts)
    cx.at(node)
    whole, kind = tuple_of(items), list if is_list else set
    if items and type(whole) is Static and (frozen := tables.freeze(cx, kind(whole.object))):
        return frozen
    if not is_list:
        return calls.call(cx, Static(containers.new_set), [whole])
    # Memory cannot hold a nested function, and a list that cannot change needs none.
    return Tuple(tuple(items), list) if forms.contains(whole, (Closure,)) else lists.of(cx, items)


def _starred_display(cx: Context, node: ast.List | ast.Set) -> Value:
    is_list = isinstance(node, ast.List)
    add_one, add_all = (list.append, list.extend) if is_list else (set.add, set.update)
    cx.at(node)
    made = lists.of(cx, [], list if is_list else set)
    for place, item in enumerate(node.elts):
        part = evaluate(cx, item.value if isinstance(item, ast.Starred) else item)
        cx.at(node)
        with cx.turn(place):
            calls.call(cx, Static(add_all if type(item) is ast.Starred else add_one), [made, part])
    return made


def _yield(cx: Context, node: ast.Yield | ast.YieldFrom) -> Value:
    value, frame = evaluate(cx, node.value) if node.value else NONE, cx.frame
    assert frame.consumer
    cx.at(node)
    if type(node) is ast.Yield:
        frame.consumer(value)
    else:
        iteration.iterate(cx, value, frame.consumer, frame.changed)
    return NONE


def _joined(*pieces: Any) -> Any:
    return functools.reduce(operator.add, pieces, "")


def _text(cx: Context, parts: list[Value], build: Any) -> Value:
    if (few := text.as_few_constants(cx, parts)) is None:
        return calls.call(cx, Static(str.format), [Static("{}" * len(parts)), *parts])  # refused
    return tables.fold(cx, build, few) or NONE
