"""Lowers expressions: names, attributes, operators and calls."""

import ast
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from raydqn.kernels import intrinsics
from raydqn.kernels.compiler import operators, reductions
from raydqn.kernels.compiler.body import Body
from raydqn.kernels.compiler.program import Function
from raydqn.kernels.compiler.values import (
    Method,
    Row,
    Scalar,
    Static,
    Unsupported,
    Value,
    View,
    describe,
    is_constant,
    join,
    scalar,
    split,
)

Lower = Callable[[Callable[..., Any], tuple[Value, ...]], Function]
_ADVICE = {
    (ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp): "write a for loop",
    (ast.List, ast.Dict, ast.Set): "use a tuple, or an array declared with state()",
    (ast.Slice,): "loop over the indices; only `array[:] = ...` takes a slice",
    (ast.Lambda,): "write a function at the top of the file, or a method",
}


def local(name: str) -> str:
    """A user's name in ASCII, where it cannot clash with a generated name or a C keyword."""
    return "v_" + name.encode("ascii", "backslashreplace").decode().replace("\\", "_")


class Expressions:
    def __init__(self, body: Body, scope: Mapping[str, Any], lower: Lower) -> None:
        self.body = body
        self.scope = scope
        self.lower = lower

    def __call__(self, node: ast.expr) -> Value:
        return self.body.load(self.place(node))

    def place(self, node: ast.expr) -> Value:
        """The value of `node`, except that an array's element is not loaded yet."""
        match node:
            case ast.Constant(value):
                return Static(value)
            case ast.Name(name) if local(name) in self.body.forms:
                return self.body.read(local(name))
            case ast.Name(name) if name in self.scope:
                return self.body.program.lift(self.scope[name], None)
            case ast.Name(name):
                raise Unsupported(f"{name!r} is not defined")
            case ast.Tuple(items) | ast.List([_, *_] as items):
                return tuple(self(item) for item in items)
            case ast.Attribute(owner, name):
                return self._attribute(self(owner), name)
            case ast.Subscript(container, ast.Slice(ast.Constant(int(start)), None, None)) if (
                isinstance(whole := self(container), tuple)
            ):
                return whole[start:]
            case ast.Subscript(container, index):
                return self.body.place(self(container), self(index))
            case ast.UnaryOp(op, operand):
                return operators.unary(op, self(operand))
            case ast.BinOp(left, op, right):
                return operators.binary(op, self(left), self(right))
            case ast.Compare(left, ops, rights):
                return self._compare(self(left), ops, rights)
            case ast.BoolOp(op, operands):
                return self._short_circuit(isinstance(op, ast.And), operands)
            case ast.IfExp(test, then, otherwise):
                return self._choose(self(test), lambda: self(then), lambda: self(otherwise))
            case ast.Call(function, arguments, keywords):
                callee = self(function)
                if isinstance(callee, Static) and callee.object is print:
                    raise Unsupported("print() does not compile; debug with raydqn.play(env)")
                positional = [self(argument) for argument in arguments]
                return self.call(callee, positional, {str(k.arg): self(k.value) for k in keywords})
        advice = next((text for kinds, text in _ADVICE.items() if isinstance(node, kinds)), "")
        raise Unsupported(f"`{ast.unparse(node)}` is not supported; {advice or 'simplify it'}")

    def _choose(self, test: Value, then: Callable[[], Value], other: Callable[[], Value]) -> Value:
        if isinstance(test, Static):
            return then() if test.object else other()
        name = self.body.fresh_name()
        for header, branch in ((f"if {scalar(test).to(bool)}", then), ("else", other)):
            with self.body.block(header):
                self.body.write(name, branch())
        return self.body.read(name)

    def _short_circuit(self, is_and: bool, operands: list[ast.expr]) -> Value:
        first = self(operands[0])
        if len(operands) == 1:
            return first
        branches = (lambda: self._short_circuit(is_and, operands[1:]), lambda: first)
        return self._choose(first, *(branches if is_and else branches[::-1]))

    def _compare(self, left: Value, ops: list[ast.cmpop], rights: list[ast.expr]) -> Value:
        right = self(rights[0])
        if isinstance(ops[0], ast.In | ast.NotIn):
            result = self.call(Static(reductions.contains), [right, left], {})
            if isinstance(ops[0], ast.NotIn):
                result = operators.unary(ast.Not(), result)
        else:
            result = operators.binary(ops[0], left, right)
        if len(ops) == 1:
            return result
        return self._choose(
            result, lambda: self._compare(right, ops[1:], rights[1:]), lambda: Static(False)
        )

    def _attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, Row):
            if isinstance(getattr(owner.table.object, name, None), torch.Tensor):
                return self.body.place(self._attribute(owner.table, name), owner.offset)
            return self._member(self._member(owner.table, "_prototype", owner), name, owner)
        if isinstance(owner, Scalar) and name in ("bit_count", "bit_length"):
            return Method(getattr(int, name), owner)
        if isinstance(owner, View) and name == "ndim":
            return Static(len(owner.shape))
        if isinstance(owner, View) and name == "shape":
            return (self.body.length(owner), *map(Static, owner.shape[1:]))
        if isinstance(owner, View) and name == "fill":
            return Method(reductions.assign, owner)
        if isinstance(owner, View) and name in ("sum", "min", "max", "any", "all"):
            return Method(getattr(reductions, f"_{name}"), owner)
        return self._member(owner, name, owner)

    def _member(self, holder: Value, name: str, this: Value) -> Value:
        if not isinstance(holder, Static):
            raise Unsupported(f"{describe(holder)} has no attribute {name!r} in a kernel")
        member = inspect.getattr_static(holder.object, name, None)
        if isinstance(member, property) and member.fget and isinstance(this, Row):
            return self.call(Method(member.fget, this), [], {})
        if not hasattr(holder.object, name):
            raise Unsupported(f"there is no attribute {name!r}; declare it with state()")
        item = getattr(holder.object, name)
        if inspect.ismethod(item) and item.__self__ is holder.object:
            return Method(item.__func__, this)
        return self.body.program.lift(item, holder.path and f"{holder.path}.{name}")

    def call(self, callee: Value, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        if isinstance(callee, Method):
            return self.call(Static(callee.function), [callee.owner, *arguments], keywords)
        if not isinstance(callee, Static) or not callable(callee.object):
            raise Unsupported(f"{describe(callee)} cannot be called")
        function = callee.object
        name = getattr(function, "__qualname__", type(function).__name__)
        if function is super:
            raise Unsupported("super() is not supported; write Base.method(self, ...)")
        if function is round and len(arguments) > 1:
            raise Unsupported("round() takes one argument; write round(x * 100) / 100")
        if function is len:
            return self.body.length(*arguments)
        if function is isinstance and arguments[1] == Static(float):  # "is it a number?"
            return Static(isinstance(arguments[0], Scalar) or is_constant(arguments[0]))
        if function is isinstance and arguments[1] == Static(tuple):
            return Static(isinstance(arguments[0], tuple))
        if function is intrinsics.attributes and isinstance(names := arguments[1], Static):
            return tuple(self.body.load(self._attribute(arguments[0], n)) for n in names.object)
        if function in intrinsics.ATOMICS:
            return self._atomic(name, *arguments)
        if function in reductions.BUILTINS and (len(arguments) == 1 or function is divmod):
            function = reductions.BUILTINS[function]
        if function in operators.FUNCTIONS and not keywords:
            if all(map(is_constant, arguments)):
                return Static(function(*(a.object for a in arguments if isinstance(a, Static))))
            return operators.FUNCTIONS[function](*map(scalar, arguments))
        module = getattr(function, "__module__", None) or type(function).__module__
        if module.startswith(("random", "numpy.random")) or name.startswith(
            ("Random", "Generator")
        ):
            raise Unsupported("use self.random(), self.randint(low, high) or self.normal()")
        if not inspect.isfunction(function) or module.partition(".")[0] in ("numpy", "torch"):
            raise Unsupported(
                f"{name}() does not compile; use scalars, loops and math, and declare arrays "
                "with state()"
            )
        return self._invoke(function, arguments, keywords)

    def _invoke(self, function: Any, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        signature = inspect.signature(function)
        given = signature.bind(*arguments, **keywords).arguments
        values = tuple(given.get(n, Static(p.default)) for n, p in signature.parameters.items())
        form, parts = split(values)
        typed = join(form, [replace(part, code="") for part in parts])
        assert isinstance(typed, tuple)
        lowered = self.lower(function, typed)
        codes = [part.code for part in parts]
        code = f"{lowered.name}({', '.join([*codes, *lowered.parameters])})"
        result_form, results = split(lowered.result)
        slots = [Scalar(f"{self.body.fresh_name()}_0", result.kind) for result in results]
        self.body.kinds.update({slot.code: slot.kind for slot in slots})
        self.body.emit(f"{', '.join(slot.code for slot in slots)} = {code}" if slots else code)
        return join(result_form, slots)

    def _atomic(self, name: str, array: Value, index: Value, value: Value) -> Value:
        view, converted = self.body.element(self.body.place(array, index), value)
        code = f"{name}({view.array}, int64({view.offset.code}), {converted})"
        if name == "atomic_exchange":
            return self.body.hold(Scalar(f"int64({code})", int))
        self.body.emit(code)
        return Static(None)
