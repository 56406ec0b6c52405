"""Prints a lowered program as LLVM's assembly language, as `cuda` prints it as CUDA."""

import ast
import struct
from importlib import resources
from itertools import count
from typing import NamedTuple

from raydqn.kernels.compiler.program import annotation
from raydqn.kernels.intrinsics import ATOMICS

RUNTIME = resources.files(__package__).joinpath("runtime.ll").read_text()

_TYPES = {
    **{f"{sign}int{bits}": f"i{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{"bool": "i1", "int": "i64", "float": "double", "float32": "float", "float64": "double"},
}
# For integers, and for floats.
_INSTRUCTIONS: dict[type, tuple[str, ...]] = {
    **{ast.Add: ("add", "fadd"), ast.Sub: ("sub", "fsub"), ast.Mult: ("mul", "fmul")},
    **{ast.Div: ("", "fdiv"), ast.BitAnd: ("and",), ast.BitOr: ("or",), ast.BitXor: ("xor",)},
    **{ast.Eq: ("icmp eq", "fcmp oeq"), ast.NotEq: ("icmp ne", "fcmp une")},
    **{ast.Lt: ("icmp slt", "fcmp olt"), ast.LtE: ("icmp sle", "fcmp ole")},
    **{ast.Gt: ("icmp sgt", "fcmp ogt"), ast.GtE: ("icmp sge", "fcmp oge")},
}
_CALLED: dict[type, str] = {
    **{ast.FloorDiv: "floor_divide", ast.Mod: "modulo"},
    **{ast.LShift: "shift_left", ast.RShift: "shift_right"},
}
_PREDICATES = ("isfinite", "isnan", "isinf")
_ATOMICS = tuple(function.__name__ for function in ATOMICS)


class _Value(NamedTuple):
    kind: str  # a key of `_TYPES`, or a pointer such as "float32*"
    code: str

    def __str__(self) -> str:
        return f"{_type(self.kind)} {self.code}"

    @property
    def is_float(self) -> bool:
        return self.kind.startswith("float")


def source(definitions: tuple[str, ...], entry: str, types: tuple[str, ...]) -> str:
    declared = "".join(f", a{index}: {kind!r}" for index, kind in enumerate(types))
    passed = "".join(f", a{index}" for index in range(len(types)))
    launch = (
        f"def launch(start: 'int', stop: 'int'{declared}) -> '':\n"
        f"    for index in range(start, stop, 1):\n        {entry}(index{passed})\n    return"
    )
    results: dict[str, list[str]] = {}
    lines = [RUNTIME]
    for definition in (*definitions, launch):
        tree = ast.parse(definition).body[0]
        assert isinstance(tree, ast.FunctionDef)
        results[tree.name] = annotation(tree.returns).split()
        lines += _Function(results).define(tree)
    return "\n".join(lines)


def has_atomics(definitions: tuple[str, ...]) -> bool:
    return any(f"{name}(" in definition for name in _ATOMICS for definition in definitions)


def _type(kind: str) -> str:
    return "ptr" if kind.endswith("*") else _TYPES[kind]


def _structure(kinds: list[str]) -> str:
    return f"{{{', '.join(map(_type, kinds))}}}"


class _Function:
    """Each variable gets a place on the stack, and LLVM moves it to a register."""

    def __init__(self, results: dict[str, list[str]]) -> None:
        self.results = results  # the kinds that each lowered function returns
        self.arguments: dict[str, _Value] = {}  # which lowered code never assigns to
        self.variables: dict[str, str] = {}
        self.lines: list[str] = []
        self._numbers = count()
        self._loops: list[dict[type, str]] = []  # where `continue` and `break` lead

    def define(self, tree: ast.FunctionDef) -> list[str]:
        self.arguments = {
            a.arg: _Value(annotation(a.annotation), f"%{a.arg}") for a in tree.args.args
        }
        self.returned = _structure(self.results[tree.name])
        self.block(tree.body)
        linkage = "" if tree.name == "launch" else "internal"
        declared = ", ".join(map(str, self.arguments.values()))
        return [
            f"define {linkage} {self.returned} @{tree.name}({declared}) nounwind alwaysinline {{",
            *(f"%{name} = alloca {_type(kind)}" for name, kind in self.variables.items()),
            *self.lines,
            "unreachable\n}",
        ]

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.statement(statement)

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.AnnAssign(ast.Name(name) as target, ast.Name(kind), ast.expr() as value):
                self.variables[name] = kind
                self.store(target, self.expression(value))
            case ast.Assign([target], ast.Call(ast.Name(name)) as call) if name in self.results:
                whole, kinds = self.expression(call).code, self.results[name]
                for index, part in enumerate(getattr(target, "elts", [target])):
                    extract = f"extractvalue {_structure(kinds)} {whole}, {index}"
                    self.store(part, self.compute(kinds[index], extract))
            case ast.Assign([target], value):
                self.store(target, self.expression(value))
            case ast.If(test, then, otherwise):
                yes, no, after = self.labels(3)
                self.lines.append(f"br {self.expression(test)}, label %{yes}, label %{no}\n{yes}:")
                self.block(then)
                self.jump(after, no)
                self.block(otherwise)
                self.jump(after, after)
            case ast.While(_, body):
                again, after = self.labels(2)
                self.jump(again, again)
                self.loop(body, again, after)
                self.jump(again, after)
            case ast.For(ast.Name() as index, ast.Call(_, bounds), body):
                self.counted_loop(index, *bounds, body=body)
            case ast.Return(result):
                whole = "undef"
                for index, part in enumerate(getattr(result, "elts", [result] if result else [])):
                    insert = f"insertvalue {self.returned} {whole}, {self.expression(part)}"
                    whole = self.compute("", f"{insert}, {index}").code
                self.lines.append(f"ret {self.returned} {whole}\n{self.labels(1)[0]}:")
            case ast.Break() | ast.Continue():
                self.jump(self._loops[-1][type(node)], *self.labels(1))
            case ast.Expr(call):
                self.expression(call)
            case _:
                assert isinstance(node, ast.Pass)

    def counted_loop(self, index: ast.Name, *bounds: ast.expr, body: list[ast.stmt]) -> None:
        start, stop, step = bounds
        look, inside, again, after = self.labels(4)
        self.variables[index.id] = "int"
        self.store(index, self.expression(start))
        self.jump(look, look)
        going = ast.Compare(index, [ast.Gt() if ast.literal_eval(step) < 0 else ast.Lt()], [stop])
        self.lines.append(
            f"br {self.expression(going)}, label %{inside}, label %{after}\n{inside}:"
        )
        self.loop(body, again, after)
        self.jump(again, again)
        self.store(index, self.expression(ast.BinOp(index, ast.Add(), step)))
        self.jump(look, after)

    def loop(self, body: list[ast.stmt], again: str, after: str) -> None:
        self._loops.append({ast.Continue: again, ast.Break: after})
        self.block(body)
        self._loops.pop()

    def labels(self, many: int) -> list[str]:
        return [f"b.{next(self._numbers)}" for _ in range(many)]

    def jump(self, target: str, following: str) -> None:
        self.lines.append(f"br label %{target}\n{following}:")

    def compute(self, kind: str, instruction: str) -> _Value:
        value = _Value(kind, f"%r.{next(self._numbers)}")
        self.lines.append(f"{value.code} = {instruction}")
        return value

    def address(self, node: ast.expr) -> tuple[str, str]:
        """The kind of a variable or an array's element, and where it is."""
        if isinstance(node, ast.Name):
            return self.variables[node.id], f"%{node.id}"
        assert isinstance(node, ast.Subscript)
        array, index = self.expression(node.value), self.expression(node.slice)
        kind = array.kind.removesuffix("*")
        return kind, self.compute("", f"getelementptr {_type(kind)}, {array}, {index}").code

    def store(self, target: ast.expr, value: _Value) -> None:
        kind, address = self.address(target)
        self.lines.append(f"store {self.convert(value, kind)}, ptr {address}")

    def expression(self, node: ast.expr) -> _Value:
        match node:
            case ast.Name(name) if name in self.arguments:
                return self.arguments[name]
            case ast.Name("INF" | "NAN" as name):
                return self.expression(ast.Constant(float(name)))
            case ast.Name() | ast.Subscript():
                kind, address = self.address(node)
                return self.compute(kind, f"load {_type(kind)}, ptr {address}")
            case ast.Constant(float(number)):
                return _Value("float", f"0x{struct.pack('>d', number).hex()}")
            case ast.Constant(int(number)):
                return _Value(type(number).__name__, str(int(number)))
            case ast.UnaryOp(ast.Not(), operand):
                return self.compute("bool", f"xor {self.expression(operand)}, 1")
            case ast.UnaryOp(ast.USub(), operand):
                x = self.expression(operand)
                return self.compute(x.kind, f"fneg {x}" if x.is_float else f"mul {x}, -1")
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self.operate(type(op), self.expression(left), self.expression(right))
            case ast.Call(ast.Name(name), [array, index, value]) if name in _ATOMICS:
                return self.update(name, ast.Subscript(array, index), self.expression(value))
            case ast.Call(ast.Name(name), arguments):
                return self.call(name, *map(self.expression, arguments))
        raise AssertionError(ast.unparse(node))

    def operate(self, op: type, a: _Value, b: _Value) -> _Value:
        if op in _CALLED:
            return self.call(_CALLED[op], a, b)
        instruction = _INSTRUCTIONS[op][a.is_float]
        kind = "bool" if issubclass(op, ast.cmpop) else a.kind
        return self.compute(kind, f"{instruction} {a}, {self.convert(b, a.kind).code}")

    def update(self, name: str, element: ast.Subscript, value: _Value) -> _Value:
        """One thread runs a launch that has atomics, so a plain update is atomic."""
        old = self.expression(element)
        if name == "atomic_add":
            value = self.operate(ast.Add, old, value)
        elif name == "atomic_max":
            value = self.call("larger", self.convert(old, "int"), self.convert(value, "int"))
        self.store(element, value)
        return old

    def call(self, name: str, *arguments: _Value) -> _Value:
        passed = ", ".join(map(str, arguments))
        if name in self.results:
            return self.compute("", f"call {_structure(self.results[name])} @{name}({passed})")
        first = arguments[0]
        if name in _TYPES:
            return self.convert(first, name)
        kind = "bool" if name in _PREDICATES else first.kind
        if f"@{name}(" not in RUNTIME:  # it has a version for each type
            name += f".{_type(first.kind)}"
        return self.compute(kind, f"call {_type(kind)} @{name}({passed})")

    def convert(self, value: _Value, kind: str) -> _Value:
        source, target = _type(value.kind), _type(kind)
        signed = value.kind.startswith("int")
        if source == target:
            return _Value(kind, value.code)
        if value.is_float and not kind.startswith("float"):
            # Without `freeze`, LLVM may assume that the number fits.
            return self.compute(kind, f"freeze {self.compute(kind, f'fptosi {value} to {target}')}")
        if value.is_float:
            instruction = "fpext" if target == "double" else "fptrunc"
        elif kind.startswith("float"):
            instruction = "sitofp" if signed else "uitofp"
        elif int(source[1:]) > int(target[1:]):
            instruction = "trunc"
        else:
            instruction = "sext" if signed else "zext"
        return self.compute(kind, f"{instruction} {value} to {target}")
