"""Lowers functions, statement by statement, to flat and fully typed Python."""

import ast
import builtins
import inspect
import textwrap
from collections import ChainMap
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from raydqn.base.errors import CompileError
from raydqn.kernels.compiler import operators, reductions
from raydqn.kernels.compiler.body import Body
from raydqn.kernels.compiler.expressions import Expressions, local
from raydqn.kernels.compiler.program import Function, Program
from raydqn.kernels.compiler.values import (
    Kind,
    Scalar,
    Static,
    Unsupported,
    Value,
    View,
    describe,
    join,
    scalar,
    split,
)

_RESULT = "result"


def lower(program: Program, function: Callable[..., Any], arguments: tuple[Value, ...]) -> Function:
    """Add `function`, specialised for these arguments, to the program."""
    key = (function, arguments)
    if key in program.functions:
        if known := program.functions[key]:
            return known
        raise Unsupported("recursion is not supported; write a loop")
    program.functions[key] = None
    form, holes = split(arguments)
    inputs = [Scalar(f"x{index}", hole.kind) for index, hole in enumerate(holes)]

    kinds: dict[str, Kind] = {}
    while True:  # again until no variable widens, as `total = 0` does at `total += 0.5`
        body = Body(program, kinds)
        _Statements(body, function).run(join(form, inputs))
        if not body.widened:
            break

    result = body.read(_RESULT)
    results = split(result)[1]
    returned = ", ".join(part.code for part in results)
    lines = [f"    {name}: {kind.__name__} = {kind()}" for name, kind in kinds.items()]
    lines += [f"{line} {returned}" if line.endswith(" return") else line for line in body.lines]
    code = "\n".join(lines)
    used = program.used_parameters(code)
    header = [f"{part.code}: {part.kind.__name__!r}" for part in inputs]
    header += [f"{name}: {parameter.type!r}" for name, parameter in used.items()]
    name = f"f{len(program.definitions)}_{local(function.__name__)[2:]}"
    gives = " ".join(part.kind.__name__ for part in results)
    program.definitions.append(f"def {name}({', '.join(header)}) -> {gives!r}:\n{code}\n")
    program.functions[key] = lowered = Function(name, list(used), result)
    return lowered


@cache
def _parse(function: Callable[..., Any]) -> ast.FunctionDef:
    try:
        lines, first = inspect.getsourcelines(function)
    except OSError as error:
        raise Unsupported(f"{function.__name__}() has no source; put it in a file") from error
    if function.__name__ == "<lambda>":
        raise Unsupported("a lambda is not supported; write a function or a method")
    tree = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1).body[0]
    assert isinstance(tree, ast.FunctionDef)
    return tree


class _Statements:
    def __init__(self, body: Body, function: Any) -> None:
        self.body = body
        self.function = function
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        closure = {name: cell.cell_contents for name, cell in cells}
        scope = ChainMap(closure, function.__globals__, vars(builtins))
        self.evaluate = Expressions(body, scope, partial(lower, body.program))

    def run(self, arguments: Value) -> None:
        tree = _parse(self.function)
        assert isinstance(arguments, tuple)
        for name, value in zip(inspect.signature(self.function).parameters, arguments, strict=True):
            self.body.write(local(name), value)
        if not self.block(tree.body):
            if self.body.forms.get(_RESULT, Static(None)) != Static(None):
                self.body.fail(f"{tree.name}() ended without returning a value")
            self.body.emit("return")
        self.body.forms.setdefault(_RESULT, Static(None))

    def block(self, statements: list[ast.stmt]) -> bool:
        """Lower statements until one always leaves the block, and say whether one did."""
        for statement in statements:
            location = f"{self.function.__code__.co_filename}:{statement.lineno}"
            self.body.location = location
            try:
                if self.statement(statement):
                    return True
            except (Unsupported, TypeError, LookupError, ArithmeticError, ValueError) as error:
                if self.function.__module__ == reductions.__name__:
                    raise  # the caller's line is the useful one
                raise CompileError(f"{location}: {error}") from error
        return False

    def statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Expr(value):
                self.evaluate(value)
            case ast.Assign(targets, expression):
                result = self.evaluate(expression)
                if len(targets) > 1 or isinstance(result, tuple):
                    result = self.body.hold(result)
                for target in targets:
                    self.assign(target, result)
            case ast.AnnAssign(target, _, ast.expr() as expression):
                self.assign(target, self.evaluate(expression))
            case ast.AugAssign(ast.Name() as target, op, operand):
                before = self.evaluate(target)
                self.assign(target, operators.binary(op, before, self.evaluate(operand)))
            case ast.AugAssign(target, op, operand):
                place = self.evaluate.place(target)
                before = self.body.load(place)
                self.body.store(place, operators.binary(op, before, self.evaluate(operand)))
            case ast.If(test, then, otherwise):
                return self.branch(self.evaluate(test), then, otherwise)
            case ast.While(test, statements, []):
                with self.body.block("while True"):
                    self.branch(self.evaluate(test), [], [ast.copy_location(ast.Break(), node)])
                    self.block(statements)
            case ast.For(target, iterable, statements, []):
                self.loop(target, iterable, statements)
            case ast.Return(returned):
                self.body.write(_RESULT, self.evaluate(returned) if returned else Static(None))
                self.body.emit("return")
                return True
            case ast.Break() | ast.Continue():
                self.body.emit(ast.unparse(node))
                return True
            case ast.Raise(ast.expr() as exception):
                self.body.fail(_exception_text(exception))
                self.body.emit("return")
                return True
            case ast.Assert(test, message):
                text = ast.Constant(ast.unparse(test))
                failure = ast.Raise(ast.Call(ast.Name("AssertionError"), [message or text], []))
                return self.branch(self.evaluate(test), [], [ast.copy_location(failure, node)])
            case ast.Pass() | ast.AnnAssign():
                pass
            case _:
                first_line = ast.unparse(node).splitlines()[0]
                raise Unsupported(
                    f"`{first_line}` is not supported; use assignments, if, for and while"
                )
        return False

    def branch(self, test: Value, then: list[ast.stmt], otherwise: list[ast.stmt]) -> bool:
        if isinstance(test, Static):
            return self.block(then if test.object else otherwise)
        with self.body.block(f"if {scalar(test).to(bool)}"):
            leaves = self.block(then)
        if not otherwise:
            return False
        with self.body.block("else"):
            return self.block(otherwise) and leaves

    def assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self.body.write(local(name), value)
            case ast.Tuple(targets):
                length = self.body.length(value)
                if not isinstance(length, Static) or length.object != len(targets):
                    raise Unsupported(f"{describe(value)} cannot fill {len(targets)} names")
                items = [self.body.item(value, Static(index)) for index in range(len(targets))]
                for part, item in zip(targets, items, strict=True):
                    self.assign(part, item)
            case ast.Subscript(array, ast.Slice(None, None, None)):
                self.fill(self.evaluate(array), value)
            case _:
                self.body.store(self.evaluate.place(target), value)

    def fill(self, array: Value, source: Value) -> None:
        if isinstance(source, tuple | View):
            match self.body.length(source), self.body.length(array):
                case Static(given), Static(wanted) if given != wanted:
                    raise Unsupported(f"{given} values cannot fill an array of {wanted}")
        self.evaluate.call(Static(reductions.assign), [array, source], {})

    def loop(self, target: ast.expr, iterable: ast.expr, statements: list[ast.stmt]) -> None:
        index = Scalar(self.body.fresh_name(), int)
        sequences: list[Value] = []
        wrapper = ""
        match iterable:
            case ast.Call(ast.Name("range"), arguments, []):
                bounds = [self.evaluate(argument) for argument in arguments]
            case ast.Call(ast.Name(name), arguments, []) if name in ("enumerate", "zip"):
                wrapper = name
                sequences = [self.body.hold(self.evaluate(argument)) for argument in arguments]
            case _:
                sequences = [self.body.hold(self.evaluate(iterable))]
        if sequences:
            lengths = [self.body.length(sequence) for sequence in sequences]
            bounds = [self.evaluate.call(Static(min), [lengths[0], *lengths], {})]
        start, stop, step = (*[Static(0)] * (len(bounds) == 1), *bounds, Static(1))[:3]
        if not isinstance(step, Static) or not step.object:
            raise Unsupported("the step of a range must be a constant; use a while loop")
        if float in (scalar(start).kind, scalar(stop).kind):
            raise Unsupported("range() needs integers; use // or int()")
        limits = f"{scalar(start).to(int)}, {scalar(self.body.hold(stop)).to(int)}, {step.object}"
        with self.body.block(f"for {index.code} in range({limits})"):
            items = tuple(self.body.item(sequence, index) for sequence in sequences) or (index,)
            if wrapper == "enumerate":
                items = (index, *items)
            self.assign(target, items if wrapper else items[0])
            self.block(statements)


def _exception_text(exception: ast.expr) -> str:
    match exception:
        case ast.Call(kind, [ast.Constant(str(message))]):
            return f"{ast.unparse(kind)}: {message}"
    return ast.unparse(exception)
