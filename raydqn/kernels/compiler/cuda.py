"""Prints a kernel in CUDA C, line by line, and builds it with CuPy."""

import logging
import math
import struct
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import cache
from importlib import resources
from itertools import accumulate
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import torch

from raydqn.base.errors import CompileError
from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.ir import BOOL, INT, POINTER, SINGLE, Operand, Type, Var
from raydqn.kernels.intrinsics import MOST_THREADS

T = TypeVar("T")
_log = logging.getLogger("raydqn")
PATIENCE_SECONDS = 45.0  # for each attempt to build a kernel
# A card sets a kernel's stack aside for all threads that it could run, some 270,000 on an H100.
# What is over this size therefore goes to a buffer, with room for the threads of one launch.
MOST_STACK_BYTES, _MOST_BUFFER_BYTES = 2**14, 2**30
_OPTIONS = ("--fmad=false",)  # fused multiply-adds would round differently from the CPU
_SYMBOLS = {
    **{"add": "+", "sub": "-", "mul": "*", "quotient": "/", "rest": "%", "shift_right": ">>"},
    **{"fadd": "+", "fsub": "-", "fmul": "*", "fdiv": "/", "offset": "+"},
    **{"and": "&", "or": "|", "xor": "^", "both": "&", "either": "|", "differ": "!="},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "feq": "==", "fne": "!=", "flt": "<"},
    "fle": "<=",
}
_TEMPLATES = {
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in _SYMBOLS.items()},
    **dict.fromkeys(("copy", "count", "real", "truncate", "narrow", "widen"), "{0}"),
    "wrapping_add": "uint64({0}) + uint64({1})",
    "wrapping_sub": "uint64({0}) - uint64({1})",
    "wrapping_mul": "uint64({0}) * uint64({1})",
    "shift_left": "uint64({0}) << {1}",
    "below": "uint64({0}) < uint64({1})",
    "min": "{1} < {0} ? {1} : {0}",
    "max": "{1} > {0} ? {1} : {0}",
    "bit_count": "__popcll({0})",
    "leading_zeros": "__clzll({0})",
    "fneg": "-{0}",
    "not": "!{0}",
    "select": "{0} ? {1} : {2}",
    "address": "int64({0})",
    "nanoseconds": "nanoseconds()",
    "thread": "threadIdx.x % 32",
    "shuffle": "__shfl_sync(~0u, {0}, {1})",
}


class EntryPoint(NamedTuple):
    """What a launch must know about a kernel."""

    name: str
    warp: int  # threads for each index
    together: int  # the fewest threads that a block may have
    room: int  # bytes of a buffer for each thread


def entry_of(kernel: ir.Kernel) -> EntryPoint:
    code = (item for function in kernel.functions for item in function.code)
    together = max([kernel.warp, *(item.threads for item in code if type(item) is ir.Barrier)])
    return EntryPoint(kernel.functions[-1].name, kernel.warp, together, buffered_bytes(kernel))


@cache
def build(code: str, entry: EntryPoint, card: int, members: int = 1) -> Callable[..., None]:
    """A function of (count, *arguments) that launches `count` indices on torch's stream."""
    import cupy

    def built(options: tuple[str, ...]) -> Any:
        made = cupy.RawKernel(code, f"launch_{entry.name}", options)
        cupy.cuda.Device(card).use()
        made.compile()
        return made

    raw = in_time(built)
    multiprocessors = torch.cuda.get_device_properties(card).multi_processor_count

    def launch(count: int, *arguments: float) -> None:
        # Few threads are spread over the whole card, or they would queue for one cache.
        for_each = (count * entry.warp * members - 1) // multiprocessors
        block = min(max(1 << for_each.bit_length(), entry.together), MOST_THREADS)
        blocks = -(-count * entry.warp // block)
        if per_block := entry.room * block * members:
            blocks = min(blocks, -(-_MOST_BUFFER_BYTES // per_block))
            # Past torch's dispatch, since a pack would make one for each member.
            buffer = torch.UntypedStorage(blocks * per_block, device=torch.device("cuda", card))
            arguments += (buffer.data_ptr(),)
        # CuPy passes a Python int as 64 bits, which serves for addresses too.
        with cupy.cuda.Device(card), _stream(torch.cuda.current_stream(card)):
            raw((blocks, members), (block,), (count, *arguments))

    return launch


def compile_for(architecture: str, code: str, *options: str) -> bytes:
    """Machine code for a card such as "sm_90", or PTX for "compute_90". It needs no GPU."""
    from cupy.cuda import nvrtc

    def built(own: tuple[str, ...]) -> bytes:
        program = nvrtc.createProgram(code, "kernel.cu", (), ())
        try:
            nvrtc.compileProgram(program, [f"--gpu-architecture={architecture}", *own, *options])
            is_virtual = architecture.startswith("compute")
            return bytes(nvrtc.getPTX(program) if is_virtual else nvrtc.getCUBIN(program))
        except nvrtc.NVRTCError as error:
            raise RuntimeError(nvrtc.getProgramLog(program)) from error
        finally:
            nvrtc.destroyProgram(program)

    return in_time(built)


def in_time(make: Callable[[tuple[str, ...]], T]) -> T:
    """`make(options)`, and if that takes too long, again with less optimization.

    At its usual level, the ptxas of CUDA 13 never finishes with some loops. Nothing can interrupt
    it, so each attempt has a thread of its own, which is then left behind.
    """

    def attempt(result: "Future[T]", options: tuple[str, ...]) -> None:
        try:
            result.set_result(make(options))
        except Exception as error:
            result.set_exception(error)

    slow = f"NVIDIA's compiler has not built a kernel in {PATIENCE_SECONDS:g} s"
    for options in (_OPTIONS, (*_OPTIONS, "--ptxas-options=-O1")):
        if options is not _OPTIONS:
            _log.warning("%s, so it is built again with less optimization", slow)
        result: Future[T] = Future()
        threading.Thread(target=attempt, args=(result, options), daemon=True).start()
        if wait([result], PATIENCE_SECONDS).done:
            return result.result()
    raise CompileError(f"{slow}, even with less optimization; use --device cpu")


def source(kernel: ir.Kernel) -> str:
    declared = [f"{p.type.value} p{index}" for index, p in enumerate(kernel.parameters)]
    return _source(kernel, declared, "")


def pack_source(kernel: ir.Kernel) -> str:
    """The grid's second axis is the member, and each parameter comes with a second one.

    For an address, that is the bytes between members. For a number, it is the address of a value
    for each member, or null.
    """
    declared, own = [], ""
    for index, parameter in enumerate(kernel.parameters):
        kind, name = parameter.type.value, f"p{index}"
        if parameter.type is POINTER:
            declared.append(f"pointer {name}, int64 {name}_stride")
            own += f"  {name} += blockIdx.y * {name}_stride;\n"
        else:
            declared.append(f"{kind} {name}, {kind}* {name}_table")
            own += f"  if ({name}_table) {name} = {name}_table[blockIdx.y];\n"
    return _source(kernel, declared, own)


def _source(kernel: ir.Kernel, declared: list[str], preamble: str) -> str:
    names = {parameter: f"p{index}" for index, parameter in enumerate(kernel.parameters)}
    lines, buffered = [_runtime()], _buffered(kernel)
    for function in kernel.functions:
        lines += _Printer(function, dict(names), buffered).lines
    entry = kernel.functions[-1]
    passed = "".join(f", {names[p]}" for p in entry.parameters)
    body = f"if (index < count) {entry.name}(index{passed});"
    if buffered:
        declared = [*declared, "pointer room"]
        owner = f"thread - thread % {kernel.warp}" if kernel.common else "thread"
        body = (
            "int64 threads = int64(gridDim.x) * blockDim.x;\n"
            f"  room += (blockIdx.y * threads + {owner}) * {buffered_bytes(kernel)};\n"
            f"  for (; index < count; index += threads / {kernel.warp})"
            f" {entry.name}(room, index{passed});"
        )
    return "\n".join(lines) + (
        f'\nextern "C" __global__ void __launch_bounds__({MOST_THREADS})\n'
        f"launch_{entry.name}(int64 count, {', '.join(declared)}) {{\n{preamble}"
        "  uint64 thread = uint64(blockIdx.x) * blockDim.x + threadIdx.x;\n"
        f"  int64 index = thread / {kernel.warp};\n  {body}\n}}\n"
    )


def _buffered(kernel: ir.Kernel) -> dict[ir.Reserve, int]:
    """The largest objects, until the stack is small enough, each with its place in the buffer."""
    if kernel.common:
        starts = accumulate((item.size for item in kernel.common), initial=0)
        return dict(zip(kernel.common, starts, strict=False))
    code = [item for function in kernel.functions for item in function.code]
    reserves = sorted((i for i in code if type(i) is ir.Reserve), key=lambda i: -i.size)
    places, start, excess = {}, 0, sum(item.size for item in reserves) - MOST_STACK_BYTES
    for item in reserves:
        if start < excess:
            places[item], start = start, start + item.size
    return places


def buffered_bytes(kernel: ir.Kernel) -> int:
    """For each thread."""
    total = sum(item.size for item in _buffered(kernel))
    return -(-total // kernel.warp) if kernel.common else total


@cache
def _runtime() -> str:
    shifts = f"#define PLACE_SHIFT {ir.PLACE_SHIFT}\n#define SEED_SHIFT {ir.SEED_SHIFT}\n"
    return shifts + resources.files(__package__).joinpath("runtime.cuh").read_text()


@cache
def _stream(stream: torch.cuda.Stream) -> Any:
    import cupy

    protocol = SimpleNamespace(__cuda_stream__=lambda: (0, stream.cuda_stream))
    return cupy.cuda.Stream.from_external(protocol)


def _pointer_joins(function: ir.Function) -> set[Var]:
    """The pointers that get different values on different paths."""
    sources: defaultdict[Var, set[Operand]] = defaultdict(set)
    for item in function.code:
        for target, value in item.pairs if isinstance(item, ir.Move) else ():
            if target.type is POINTER:
                sources[target].add(value)
    return {target for target, values in sources.items() if len(values) > 1}


def _opaque(code: str, is_join: bool) -> str:
    return f"opaque({code})" if is_join else code


class _Printer:
    """All variables are declared at the top, so that `goto` skips none. Results are references."""

    def __init__(
        self, function: ir.Function, names: dict[Var, str], buffered: dict[ir.Reserve, int]
    ) -> None:
        self._names, self._buffered = names, buffered
        self._labels: dict[ir.Label, str] = {}
        self._declared: list[str] = []
        names.update({item: f"x{index}" for index, item in enumerate(function.inputs)})
        taken = ["pointer room"] if buffered else []
        taken += [f"{v.type.value} {names[v]}" for v in (*function.inputs, *function.parameters)]
        taken += [f"{kind.value}& r{index}" for index, kind in enumerate(function.results)]
        self._joins = _pointer_joins(function)
        returns = sum(isinstance(item, ir.Return) for item in function.code)
        self._joins_results = returns > 1
        self._results = function.results
        body = [self._instruction(instruction) for instruction in function.code]
        header = f"{'INLINED' if function.inlined else 'APART'} void {function.name}"
        self.lines = [f"{header}({', '.join(taken)}) {{", *self._declared, *body, "}"]

    def _instruction(self, item: ir.Instruction) -> str:
        match item:
            case ir.Compute(target):
                return f"{self._name(target)} = {self._compute(item)};"
            case ir.Load(target, stored, pointer, index):
                return f"{self._name(target)} = {self._element(stored, pointer, index)};"
            case ir.Store(ir.BIT, pointer, index, value):
                place = f"{self._code(pointer, POINTER)}, {self._code(index)}"
                return f"store_bit({place}, {self._code(value, BOOL)});"
            case ir.Rejoin():
                return "__syncwarp();"
            case ir.Store(stored, pointer, index, value):
                code = self._code(value, ir.STORED[stored][1])
                return f"{self._element(stored, pointer, index)} = {code};"
            case ir.Move(pairs):
                reads = [
                    f"{to.type.value} m{place} = {self._code(source, to.type)};"
                    for place, (to, source) in enumerate(pairs)
                ]
                writes = [
                    f"{self._name(to)} = {_opaque(f'm{place}', to in self._joins)};"
                    for place, (to, _) in enumerate(pairs)
                ]
                return f"{{ {' '.join(reads + writes)} }}"
            case ir.Barrier():
                return "barrier();"
            case ir.Label():
                return f"{self._label(item)}:;"
            case ir.Jump(label):
                return f"goto {self._label(label)};"
            case ir.JumpUnless(condition, label):
                return f"if (!{self._code(condition, BOOL)}) goto {self._label(label)};"
            case ir.Check(False, fault):
                return f"fail({self._fault(fault)}); __builtin_unreachable();"
            case ir.Check(condition, fault):
                return f"if (!{self._code(condition, BOOL)}) fail({self._fault(fault)});"
            case ir.Position(target, index, length, fault):
                passed = f"{self._code(index)}, {self._code(length)}, {self._fault(fault)}"
                return f"{self._name(target)} = position({passed});"
            case ir.Call(targets, callee):
                pairs_ = zip(ir.reads(item), (*callee.inputs, *callee.parameters), strict=True)
                codes = ["room"] if self._buffered else []
                codes += [self._code(argument, taken.type) for argument, taken in pairs_]
                return f"{callee.name}({', '.join([*codes, *map(self._name, targets)])});"
            case ir.Return(values):
                joins = [self._joins_results and kind is POINTER for kind in self._results]
                results = (
                    f"r{index} = {_opaque(self._code(value), joins[index])}; "
                    for index, value in enumerate(values)
                )
                return f"{''.join(results)}return;"
            case ir.Reserve(target) if item in self._buffered:
                return f"{self._name(target)} = room + {self._buffered[item]};"
            case ir.Reserve(target, size):
                name = self._name(target)
                self._declared.append(f"int64 {name}_words[{size // 8}];")
                return f"{name} = pointer({name}_words);"
        assert isinstance(item, ir.Atomic)
        store = item.store
        element = self._element(store.stored, store.pointer, store.index)
        code = f"{store.stored}({self._code(store.value, item.target.type)})"
        return f"{self._name(item.target)} = {item.operation}(&{element}, {code});"

    def _compute(self, item: ir.Compute) -> str:
        name, takes = item.operation, ir.SIGNATURES[item.operation].takes
        codes = [
            self._code(a, to or item.type) for a, to in zip(item.arguments, takes, strict=True)
        ]
        if name in ir.C_MATH:
            return f"{name}{'f' if item.type is SINGLE else ''}({', '.join(codes)})"
        return _opaque(_TEMPLATES[name].format(*codes), name == "select" and item.type is POINTER)

    def _element(self, stored: str, pointer: Operand, index: Operand) -> str:
        kind = "uint8" if stored == "bool" else stored
        return f"(({kind}*){self._code(pointer, POINTER)})[{self._code(index)}]"

    def _fault(self, fault: ir.Fault) -> str:
        return ", ".join(["p0", *map(self._code, fault)])

    def _code(self, operand: Operand, kind: Type = INT) -> str:
        if isinstance(operand, Var):
            return self._name(operand)
        if kind is INT:
            return "(-9223372036854775807LL - 1)" if operand == ir.LEAST else f"({int(operand)}LL)"
        if kind in (BOOL, POINTER):
            return f"{kind.value}({int(operand)})"
        if math.isfinite(operand):
            return f"{kind.value}({float(operand)!r})"
        bits = struct.unpack("q", struct.pack("d", operand))[0]
        return f"{kind.value}(__longlong_as_double({bits}LL))"

    def _name(self, variable: Var) -> str:
        if variable not in self._names:
            self._names[variable] = f"v{len(self._declared)}"
            self._declared.append(f"{variable.type.value} {self._names[variable]};")
        return self._names[variable]

    def _label(self, label: ir.Label) -> str:
        return self._labels.setdefault(label, f"b{len(self._labels)}")
