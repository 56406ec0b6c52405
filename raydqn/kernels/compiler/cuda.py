"""Builds a lowered program with CuPy. Lowered code maps to CUDA line by line."""

import ast
from collections.abc import Callable, Iterator
from functools import cache
from importlib import resources
from types import SimpleNamespace
from typing import Any

import torch

from raydqn.kernels.compiler.program import annotation

_THREADS = 128
_OPTIONS = ("--fmad=false",)  # fused multiply-adds would round differently from the CPU
_TYPES = {"int": "int64", "float": "float64"}
_CALLED = {ast.FloorDiv: "floor_divide", ast.Mod: "modulo", ast.LShift: "shift_left"}
_SYMBOLS: dict[Any, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.RShift: ">>"},
    **{ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.Not: "!", ast.USub: "-"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
}


@cache
def build(definitions: tuple[str, ...], entry: str, types: tuple[str, ...]) -> Callable[..., None]:
    """A function of (count, *arguments) that launches `count` threads on torch's stream."""
    import cupy

    raw = cupy.RawKernel(source(definitions, entry, types), f"launch_{entry}", _OPTIONS)
    raw.compile()

    def launch(count: int, *arguments: float) -> None:
        # CuPy passes a Python int as 64 bits, which serves for addresses too.
        with cupy.cuda.Device(torch.cuda.current_device()), _stream(torch.cuda.current_stream()):
            raw((-(-count // _THREADS),), (_THREADS,), (count, *arguments))

    return launch


def compile_for(architecture: str, code: str) -> bytes:
    """Machine code for an architecture such as "sm_90". It needs NVRTC, but no GPU."""
    from cupy.cuda import nvrtc

    program = nvrtc.createProgram(code, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, [f"--gpu-architecture={architecture}", *_OPTIONS])
        return bytes(nvrtc.getCUBIN(program))
    except nvrtc.NVRTCError as error:
        raise RuntimeError(nvrtc.getProgramLog(program)) from error
    finally:
        nvrtc.destroyProgram(program)


def source(definitions: tuple[str, ...], entry: str, types: tuple[str, ...]) -> str:
    lines = [resources.files(__package__).joinpath("runtime.cuh").read_text()]
    for definition in definitions:
        lines += _statement(ast.parse(definition).body[0])
    declared = "".join(f", {_type(name)} a{index}" for index, name in enumerate(types))
    passed = "".join(f", a{index}" for index in range(len(types)))
    return "\n".join(lines) + (
        f'\nextern "C" __global__ void __launch_bounds__({_THREADS})\n'
        f"launch_{entry}(int64 count{declared}) {{\n"
        "  int64 index = int64(blockIdx.x) * blockDim.x + threadIdx.x;\n"
        f"  if (index < count) {entry}(index{passed});\n}}\n"
    )


@cache
def _stream(stream: torch.cuda.Stream) -> Any:
    import cupy

    protocol = SimpleNamespace(__cuda_stream__=lambda: (0, stream.cuda_stream))
    return cupy.cuda.Stream.from_external(protocol)


def _type(name: str) -> str:
    return _TYPES.get(name, name)


def _block(header: str, statements: list[ast.stmt]) -> Iterator[str]:
    yield f"{header} {{"
    yield from (f"  {line}" for statement in statements for line in _statement(statement))
    yield "}"


def _statement(node: ast.stmt) -> Iterator[str]:
    match node:
        case ast.FunctionDef(name, arguments, body, _, returns):
            results = [_type(kind) for kind in annotation(returns).split()] or ["void"]
            if len(results) > 1:
                fields = " ".join(f"{kind} r{index};" for index, kind in enumerate(results))
                yield f"struct {name}_result {{ {fields} }};"
                results = [f"{name}_result"]
            declared = (f"{_type(annotation(a.annotation))} {a.arg}" for a in arguments.args)
            yield from _block(f"FUNCTION {results[0]} {name}({', '.join(declared)})", body)
        case ast.AnnAssign(ast.Name(name), ast.Name(kind)):
            yield f"{_type(kind)} {name} = 0;"
        case ast.Assign([ast.Tuple(targets)], call):
            copies = (f"{_expression(name)} = all.r{i};" for i, name in enumerate(targets))
            yield f"{{ auto all = {_expression(call)}; {' '.join(copies)} }}"
        case ast.Assign([target], value):
            yield f"{_expression(target)} = {_expression(value)};"
        case ast.If(test, then, otherwise):
            yield from _block(f"if ({_expression(test)})", then)
            if otherwise:
                yield from _block("else", otherwise)
        case ast.While(_, body):
            yield from _block("while (true)", body)
        case ast.For(ast.Name(index), ast.Call(_, bounds), body):
            start, stop, step = map(_expression, bounds)
            going = f"{index} {'>' if '-' in step else '<'} {stop}"
            yield from _block(f"for (int64 {index} = {start}; {going}; {index} += {step})", body)
        case ast.Return(result):
            yield f"return {_expression(result)};" if result else "return;"
        case ast.Expr(call):
            yield f"{_expression(call)};"
        case ast.Break() | ast.Continue():
            yield f"{ast.unparse(node)};"
        case _:
            assert isinstance(node, ast.Pass)


def _expression(node: ast.expr) -> str:
    match node:
        case ast.Constant(bool(truth)):
            return str(truth).lower()
        case ast.Constant(int(number)):
            return f"{number}LL"
        case ast.BinOp(left, op, right) if type(op) in _CALLED:
            return f"{_CALLED[type(op)]}({_expression(left)}, {_expression(right)})"
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return f"({_expression(left)} {_SYMBOLS[type(op)]} {_expression(right)})"
        case ast.UnaryOp(sign, operand):
            return f"({_SYMBOLS[type(sign)]}{_expression(operand)})"
        case ast.Call(ast.Name(name), arguments):
            return f"{name}({', '.join(map(_expression, arguments))})"
        case ast.Subscript(ast.Name(name), index):
            return f"{name}[{_expression(index)}]"
        case ast.Tuple(items):
            return f"{{{', '.join(map(_expression, items))}}}"
    return ast.unparse(node)  # a name or a float
