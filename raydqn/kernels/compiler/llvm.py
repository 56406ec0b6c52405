"""Prints a kernel in LLVM's assembly language, as `cuda` prints it in CUDA C.

Each function returns whether it ended without a fault, and then its results.
"""

import struct
import time
from itertools import count

import numpy as np

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.ir import BOOL, FLOAT, INT, POINTER, SINGLE, Operand, Type, Var

TYPES = {BOOL: "i1", INT: "i64", SINGLE: "float", FLOAT: "double", POINTER: "ptr"}
_BINARY = {
    **{name: name for name in ("add", "sub", "mul", "and", "or", "xor")},
    **{name: name for name in ("fadd", "fsub", "fmul", "fdiv")},
    **{"wrapping_add": "add", "wrapping_sub": "sub", "wrapping_mul": "mul"},
    **{"shift_left": "shl", "shift_right": "ashr"},
    **{"quotient": "sdiv", "rest": "srem", "both": "and", "either": "or", "differ": "xor"},
    **{"eq": "icmp eq", "ne": "icmp ne", "lt": "icmp slt", "le": "icmp sle", "below": "icmp ult"},
    **{"feq": "fcmp oeq", "fne": "fcmp une", "flt": "fcmp olt", "fle": "fcmp ole"},
}
# Arguments come with their types, and {type} is that of the result.
_TEMPLATES = {
    "min": "call i64 @llvm.smin.i64({0}, {1})",
    "max": "call i64 @llvm.smax.i64({0}, {1})",
    "bit_count": "call i64 @llvm.ctpop.i64({0})",
    "leading_zeros": "call i64 @llvm.ctlz.i64({0}, i1 false)",
    "copy": "add {0}, 0",
    "fneg": "fneg {0}",
    "not": "xor {0}, true",
    "select": "select {0}, {1}, {2}",
    "count": "zext {0} to i64",
    "real": "sitofp {0} to {type}",
    "truncate": "fptosi {0} to i64",
    "narrow": "fptrunc {0} to float",
    "widen": "fpext {0} to double",
    "offset": "getelementptr i8, {0}, {1}",
    "address": "ptrtoint {0} to i64",
    "nanoseconds": "call i64 @nanoseconds()",
    "add_product": "call i1 @add_product({0}, {1}, {2}, {3}, {4}, {5}, {6})",
}
_RUNTIME = f"""\
attributes #0 = {{ nounwind willreturn memory(none) }} ; nobody reads errno
!0 = !{{!"branch_weights", i32 2000, i32 1}}
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)
declare i64 @llvm.ctpop.i64(i64)
declare i64 @llvm.ctlz.i64(i64, i1)
declare i32 @clock_gettime(i32, ptr)

define internal i64 @nanoseconds() noinline cold {{
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 {getattr(time, "CLOCK_MONOTONIC", 1)}, ptr %time)
  %second = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %rest = load i64, ptr %second
  %whole = mul i64 %seconds, 1000000000
  %result = add i64 %whole, %rest
  ret i64 %result
}}
define internal void @report(ptr %word, i64 %message, i64 %place, i64 %seed) noinline cold {{
  %fits = icmp ult i64 %seed, {2 ** (63 - ir.SEED_SHIFT) - 1}
  %next = add i64 %seed, 1
  %known = select i1 %fits, i64 %next, i64 0
  %high = shl i64 %known, {ir.SEED_SHIFT}
  %middle = shl i64 %place, {ir.PLACE_SHIFT}
  %upper = or i64 %high, %middle
  %all = or i64 %upper, %message
  cmpxchg ptr %word, i64 0, i64 %all monotonic monotonic
  ret void
}}"""


def source(kernel: ir.Kernel) -> str:
    """A module with `launch(start, stop, *parameters)`, which ends at the first fault."""
    declarations: dict[str, None] = {}
    names = {parameter: f"%p{index}" for index, parameter in enumerate(kernel.parameters)}
    lines = [_RUNTIME]
    for function in kernel.functions:
        lines += _Printer(function, dict(names), declarations).lines
    entry = kernel.functions[-1]
    declared = "".join(f", {TYPES[p.type]} {names[p]}" for p in kernel.parameters)
    passed = "".join(f", {TYPES[p.type]} {names[p]}" for p in entry.parameters)
    launch = f"""\
define void @launch(i64 %start, i64 %stop{declared}) nounwind {{
begin:
  %earlier = load i64, ptr %p0
  %sound = icmp eq i64 %earlier, 0
  br i1 %sound, label %look, label %done
look:
  %index = phi i64 [%start, %begin], [%next, %run]
  %more = icmp slt i64 %index, %stop
  br i1 %more, label %run, label %done
run:
  %result = call {{i1}} @{entry.name}(i64 %index{passed})
  %fine = extractvalue {{i1}} %result, 0
  %next = add i64 %index, 1
  br i1 %fine, label %look, label %done, !prof !0
done:
  ret void
}}"""
    return "\n".join([*lines, *declarations, launch])


def _returned(function: ir.Function) -> str:
    return f"{{{', '.join(['i1', *(TYPES[kind] for kind in function.results)])}}}"


def _element(stored: str) -> str:
    size, kind = ir.STORED[stored]
    return f"i{8 * size}" if kind in (BOOL, INT) else TYPES[kind]


class _Printer:
    """A variable that moves write to gets a place on the stack, which LLVM makes a register."""

    def __init__(
        self, function: ir.Function, names: dict[Var, str], declarations: dict[str, None]
    ) -> None:
        self._names, self._declarations = names, declarations
        self._returned = _returned(function)
        self._numbers = count()
        self._labels: dict[ir.Label, str] = {}
        self._slots: dict[Var, str] = {}
        self._stack: list[str] = []
        self.lines: list[str] = []
        names.update({item: f"%x{index}" for index, item in enumerate(function.inputs)})
        for move in function.code:
            for target in ir.writes(move) if type(move) is ir.Move else ():
                if target not in self._slots:
                    self._slots[target] = self._alloca(TYPES[target.type])
        for instruction in function.code:
            self._instruction(instruction)
        taken = (*function.inputs, *function.parameters)
        declared = ", ".join(f"{TYPES[item.type]} {names[item]}" for item in taken)
        inlining = "alwaysinline" if function.inlined else "noinline"
        header = f"define internal {self._returned} @{function.name}({declared}) {inlining} {{"
        ending = f"unreachable\nfailed:\nret {self._returned} zeroinitializer\n}}"
        self.lines = [header, *self._stack, *self.lines, ending]

    def _instruction(self, item: ir.Instruction) -> None:
        match item:
            case ir.Compute():
                self._define(item.target, self._compute(item))
            case ir.Load(target, stored, pointer, index):
                self._define(target, self._load(stored, self._address(stored, pointer, index)))
            case ir.Store(stored, pointer, index, value):
                code = self._code(value, ir.STORED[stored][1])
                self._store(stored, self._address(stored, pointer, index), code)
            case ir.Move(pairs):
                for target, code in [(to, self._code(source, to.type)) for to, source in pairs]:
                    self._define(target, code)
            case ir.Label():
                self.lines.append(f"br label %{self._label(item)}\n{self._label(item)}:")
            case ir.Jump(label):
                self._end_block(f"br label %{self._label(label)}")
            case ir.JumpUnless(condition, label):
                self._go_on_if(self._code(condition, BOOL), self._label(label))
            case ir.Check(condition, fault):
                self._check(self._code(condition, BOOL), fault)
                if condition is False:
                    self._end_block("unreachable")
            case ir.Position():
                self._position(item)
            case ir.Call():
                self._call(item)
            case ir.Return():
                self._return(item)
            case ir.Reserve(target, size):
                self._define(target, self._alloca(f"[{size} x i8], align 8"))
            case ir.Atomic():
                self._atomic(item)

    def _compute(self, item: ir.Compute) -> str:
        name, gives = item.operation, TYPES[item.target.type]
        takes = [kind or item.type for kind in ir.SIGNATURES[name].takes]
        codes = [self._code(*pair) for pair in zip(item.arguments, takes, strict=True)]
        typed = [f"{TYPES[kind]} {code}" for kind, code in zip(takes, codes, strict=True)]
        if name.startswith("shift"):  # as the processor does, so that no count gives poison
            codes[1] = self._value(f"and {typed[1]}, 63")
        if name in _BINARY:
            return self._value(f"{_BINARY[name]} {typed[0]}, {codes[1]}")
        if name in ir.C_MATH:
            called = f"{gives} @{name}{'f' if item.type is SINGLE else ''}"
            self._declarations[f"declare {called}({', '.join(map(TYPES.get, takes))}) #0"] = None  # type: ignore[arg-type]
            return self._value(f"call {called}({', '.join(typed)})")
        result = self._value(_TEMPLATES[name].format(*typed, type=gives))
        # Without `freeze`, LLVM may assume that a truncated number fits.
        return self._value(f"freeze i64 {result}") if name == "truncate" else result

    def _address(self, stored: str, pointer: Operand, index: Operand) -> str:
        base, place = self._typed(pointer, POINTER), self._typed(index, INT)
        return self._value(f"getelementptr {_element(stored)}, {base}, {place}")

    def _load(self, stored: str, address: str) -> str:
        element = _element(stored)
        code = self._value(f"load {element}, ptr {address}")
        if stored == "bool":
            return self._value(f"icmp ne i8 {code}, 0")
        if element in ("i8", "i16", "i32"):
            return self._value(f"{'z' if stored[0] == 'u' else 's'}ext {element} {code} to i64")
        return code

    def _store(self, stored: str, address: str, code: str) -> None:
        element = _element(stored)
        if stored == "bool":
            code = self._value(f"zext i1 {code} to i8")
        elif element in ("i8", "i16", "i32"):
            code = self._value(f"trunc i64 {code} to {element}")
        self.lines.append(f"store {element} {code}, ptr {address}")

    def _atomic(self, item: ir.Atomic) -> None:
        """One thread runs a launch that has atomics, so a plain update is atomic."""
        store, kind = item.store, item.target.type
        address = self._address(store.stored, store.pointer, store.index)
        old, code = self._load(store.stored, address), self._code(store.value, kind)
        if item.operation == "atomic_add":
            code = self._value(f"{'add' if kind is INT else 'fadd'} {TYPES[kind]} {old}, {code}")
        elif item.operation == "atomic_max":
            code = self._value(f"call i64 @llvm.smax.i64(i64 {old}, i64 {code})")
        self._store(store.stored, address, code)
        self._define(item.target, old)

    def _check(self, condition: str, fault: ir.Fault) -> None:
        good, bad = self._fresh_label(), self._fresh_label()
        self.lines.append(f"br i1 {condition}, label %{good}, label %{bad}, !prof !0\n{bad}:")
        details = ", ".join([self._typed(part, INT) for part in fault])
        self.lines.append(f"call void @report(ptr %p0, {details})\nbr label %failed\n{good}:")

    def _position(self, item: ir.Position) -> None:
        index, length = self._code(item.index, INT), self._code(item.length, INT)
        slot, plain, other = self._alloca("i64"), self._fresh_label(), self._fresh_label()
        self.lines.append(f"store i64 {index}, ptr {slot}")
        inside = self._value(f"icmp ult i64 {index}, {length}")
        self.lines.append(f"br i1 {inside}, label %{plain}, label %{other}, !prof !0\n{other}:")
        wrapped = self._value(f"add i64 {index}, {length}")
        self._check(self._value(f"icmp ult i64 {wrapped}, {length}"), item.fault)
        self.lines.append(f"store i64 {wrapped}, ptr {slot}\nbr label %{plain}\n{plain}:")
        self._define(item.target, self._value(f"load i64, ptr {slot}"))

    def _call(self, item: ir.Call) -> None:
        callee, returned = item.function, _returned(item.function)
        pairs = zip(ir.reads(item), (*callee.inputs, *callee.parameters), strict=True)
        passed = ", ".join([self._typed(argument, taken.type) for argument, taken in pairs])
        whole = self._value(f"call {returned} @{callee.name}({passed})")
        self._go_on_if(self._value(f"extractvalue {returned} {whole}, 0"), "failed")
        for index, target in enumerate(item.targets, 1):
            self._define(target, self._value(f"extractvalue {returned} {whole}, {index}"))

    def _return(self, item: ir.Return) -> None:
        whole = self._value(f"insertvalue {self._returned} undef, i1 true, 0")
        for index, value in enumerate(item.values, 1):
            assert isinstance(value, Var)
            part = self._typed(value, value.type)
            whole = self._value(f"insertvalue {self._returned} {whole}, {part}, {index}")
        self._end_block(f"ret {self._returned} {whole}")

    def _code(self, operand: Operand, kind: Type) -> str:
        if type(operand) is Var:
            if operand in self._slots:
                return self._value(f"load {TYPES[kind]}, ptr {self._slots[operand]}")
            return self._names[operand]
        assert not isinstance(operand, Var)
        if kind in (SINGLE, FLOAT):
            with np.errstate(over="ignore"):
                number = np.float32(operand) if kind is SINGLE else operand
            return f"0x{struct.pack('>d', number).hex()}"
        return "null" if kind is POINTER else str(int(operand))

    def _typed(self, operand: Operand, kind: Type) -> str:
        return f"{TYPES[kind]} {self._code(operand, kind)}"

    def _define(self, target: Var, code: str) -> None:
        if target in self._slots:
            self.lines.append(f"store {TYPES[target.type]} {code}, ptr {self._slots[target]}")
        else:
            self._names[target] = code

    def _value(self, instruction: str) -> str:
        name = f"%r{next(self._numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def _alloca(self, what: str) -> str:
        name = f"%s{next(self._numbers)}"
        self._stack.append(f"{name} = alloca {what}")
        return name

    def _fresh_label(self) -> str:
        return f"b{next(self._numbers)}"

    def _label(self, label: ir.Label) -> str:
        return self._labels.get(label) or self._labels.setdefault(label, self._fresh_label())

    def _go_on_if(self, condition: str, otherwise: str) -> None:
        after = self._fresh_label()
        self.lines.append(f"br i1 {condition}, label %{after}, label %{otherwise}\n{after}:")

    def _end_block(self, instruction: str) -> None:
        self.lines.append(f"{instruction}\n{self._fresh_label()}:")
