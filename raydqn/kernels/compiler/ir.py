"""The compiler's middle form: functions that are flat lists of typed instructions.

Nothing of Python is left in it, so each device needs only a printer.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, TypeAlias

LEAST, MOST = -(2**63), 2**63 - 1
PLACE_SHIFT, SEED_SHIFT = 13, 29  # a fault is one word: its message, its place, and its seed + 1


class Type(Enum):
    BOOL = "bool"
    INT = "int64"
    SINGLE = "float32"
    FLOAT = "float64"
    POINTER = "pointer"


BOOL, INT, SINGLE, FLOAT, POINTER = Type
ANY = None  # in a signature: the type that the instruction itself names

# How an element is stored in memory: its size in bytes, and its type once it is loaded.
STORED = {
    **{f"{sign}int{8 * size}": (size, INT) for sign in ("", "u") for size in (1, 2, 4)},
    **{"bool": (1, BOOL), "int64": (8, INT), "pointer": (8, POINTER)},
    **{"float32": (4, SINGLE), "float64": (8, FLOAT)},
}
BIT = "bit"  # only a GPU can store one, and it leaves the others to any other thread


class Var:
    """A value at run time. An integer lies in `low..high`, and may be known as `base + shift`."""

    __slots__ = ("base", "high", "is_parameter", "low", "shift", "type")

    def __init__(self, type: Type, low: int = LEAST, high: int = MOST) -> None:
        self.type, self.low, self.high = type, low, high
        self.base: Var | None = None
        self.shift = 0
        self.is_parameter = False  # of the launch, and so the same in every function


Operand: TypeAlias = Var | bool | int | float


class Signature(NamedTuple):
    takes: tuple[Type | None, ...]
    gives: Type | None


def _each(names: str, takes: tuple[Type | None, ...], gives: Type | None) -> dict[str, Signature]:
    return dict.fromkeys(names.split(), Signature(takes, gives))


# Functions that both devices' C libraries have under these names.
C_MATH = {
    **_each("sqrt cbrt exp exp2 expm1 log log2 log10 log1p logb erf erfc tgamma", (ANY,), ANY),
    **_each("lgamma sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh", (ANY,), ANY),
    **_each("fabs floor ceil trunc rint", (ANY,), ANY),
    **_each("atan2 hypot pow fmod remainder copysign nextafter", (ANY, ANY), ANY),
    **_each("fma", (ANY, ANY, ANY), ANY),
    **_each("scalbln", (ANY, INT), ANY),
}
SIGNATURES = {
    **C_MATH,
    # add, sub and mul must not overflow, a divisor is not 0 or -1, and a shift is from 0 to 63.
    **_each("add sub mul wrapping_add wrapping_sub wrapping_mul quotient rest", (INT, INT), INT),
    **_each("and or xor shift_left shift_right min max", (INT, INT), INT),
    **_each("bit_count leading_zeros copy", (INT,), INT),
    **_each("eq ne lt le below", (INT, INT), BOOL),  # below compares without signs
    **_each("fadd fsub fmul fdiv", (ANY, ANY), ANY),
    **_each("fneg", (ANY,), ANY),
    **_each("feq fne flt fle", (ANY, ANY), BOOL),
    **_each("both either differ", (BOOL, BOOL), BOOL),
    "not": Signature((BOOL,), BOOL),
    "select": Signature((BOOL, ANY, ANY), ANY),
    "count": Signature((BOOL,), INT),
    "real": Signature((INT,), ANY),
    "truncate": Signature((ANY,), INT),
    "narrow": Signature((FLOAT,), SINGLE),
    "widen": Signature((SINGLE,), FLOAT),
    "offset": Signature((POINTER, INT), POINTER),  # by so many bytes
    "address": Signature((POINTER,), INT),
    "nanoseconds": Signature((), INT),
    "thread": Signature((), INT),  # its number in a warp; only a GPU has these two
    "shuffle": Signature((ANY, INT), ANY),  # the value that this other thread has
    # Only a CPU has this. It writes to its first matrix, and product.py names the integers.
    "add_product": Signature((POINTER,) * 3 + (INT,) * 4, BOOL),
}


class Fault(NamedTuple):
    """What a failing thread reports: numbers in the program's tables, and its game's seed."""

    message: int
    place: Operand
    seed: Operand


@dataclass(eq=False, slots=True)
class Compute:
    target: Var
    operation: str
    arguments: tuple[Operand, ...]
    type: Type  # what ANY stands for


@dataclass(eq=False, slots=True)
class Load:
    target: Var
    stored: str
    pointer: Operand
    index: Operand


@dataclass(eq=False, slots=True)
class Store:
    stored: str
    pointer: Operand
    index: Operand
    value: Operand


@dataclass(eq=False, slots=True)
class Atomic:
    target: Var  # what was there before
    operation: str
    store: Store


@dataclass(eq=False, slots=True)
class Barrier:
    """Each group of so many neighbouring threads waits here for all of its own. It needs a GPU."""

    threads: int


@dataclass(eq=False, slots=True)
class Move:
    """Reads all of its sources, and then writes all of its targets."""

    pairs: list[tuple[Var, Operand]] = field(default_factory=list)


class Counting(NamedTuple):
    """`counter` moves by `step` at the end of each turn, and lies in `least..most` within one."""

    counter: Var
    step: int
    least: int
    most: int

    @property
    def turns(self) -> int:
        """At most."""
        return max((self.most - self.least) // abs(self.step) + 1, 0)


@dataclass(eq=False, slots=True)
class Label:
    counting: Counting | None = None  # if it heads such a loop


class Rejoin:
    """The threads of a warp wait for each other, and then see what each has stored."""


@dataclass(eq=False, slots=True)
class Jump:
    """`code` and `move` run first. They are filled in once the other paths to `label` are known."""

    label: Label
    code: list["Instruction"] = field(default_factory=list)
    move: Move = field(default_factory=Move)


@dataclass(eq=False, slots=True)
class JumpUnless:
    condition: Operand
    label: Label


@dataclass(eq=False, slots=True)
class Check:
    """Reports the fault and ends the thread, unless the condition holds."""

    condition: Operand
    fault: Fault


@dataclass(eq=False, slots=True)
class Position:
    """An index, counted from the end if it is negative. Out of bounds, it is a fault."""

    target: Var
    index: Operand
    length: Operand
    fault: Fault


@dataclass(eq=False, slots=True)
class Call:
    targets: list[Var]
    function: "Function"
    arguments: list[Operand]


@dataclass(eq=False, slots=True)
class Return:
    values: list[Operand]


@dataclass(eq=False, slots=True)
class Reserve:
    """Bytes on the thread's stack, which are the same ones each time."""

    target: Var
    size: int


@dataclass(eq=False, slots=True)
class Loop:
    head: Label
    entry: Jump
    most: int | None  # turns, where that is known
    site: object  # the same in each pass over the source


@dataclass(eq=False, slots=True)
class Allocate:
    """Memory for a new object. `storage.plan` replaces it with a `Reserve`."""

    target: Var
    size: int
    loops: tuple[Loop, ...]
    exhausted: Fault


@dataclass(eq=False, slots=True)
class Detach:
    """State at `pointer` is about to be replaced, so whatever refers to it turns to `snapshot`.

    `code` computes both. `storage.plan` keeps it only where something does refer to that state.
    """

    code: list["Instruction"]
    pointer: Var
    snapshot: Var
    refusal: str


Instruction: TypeAlias = (
    Compute | Load | Store | Atomic | Move | Label | Jump | JumpUnless | Check | Position | Call
    | Return | Reserve | Allocate | Detach | Barrier | Rejoin
)  # fmt: skip


@dataclass(eq=False)
class Function:
    name: str
    inputs: list[Var]
    results: list[Type]
    code: list[Instruction]
    parameters: list[Var]  # those of the launch that it or its callees use, passed after `inputs`
    size: int  # in instructions, with its callees inlined
    stack: int  # in bytes, with its callees'
    inlined: bool = True


@dataclass(eq=False)
class Kernel:
    """`functions` has callees first. The last takes an index, and then `parameters`."""

    functions: list[Function]
    parameters: list[Var]  # the first points to the word in which faults are reported
    warp: int = 1  # threads for each index
    common: list[Reserve] = field(default_factory=list)  # of which those threads have one together

    @property
    def has_atomics(self) -> bool:
        return any(type(item) is Atomic for function in self.functions for item in function.code)

    @property
    def has_products(self) -> bool:
        code = (item for function in self.functions for item in function.code)
        return any(type(item) is Compute and item.operation == "add_product" for item in code)


def flattened(code: list[Instruction]) -> Iterator[Instruction]:
    """The code, with what each jump carries set ahead of it."""
    for instruction in code:
        if type(instruction) is Jump:
            yield from flattened(instruction.code)
            if instruction.move.pairs:
                yield instruction.move
        yield instruction


def reads(instruction: Instruction) -> tuple[Operand, ...]:
    match instruction:
        case Compute():
            return instruction.arguments
        case Load():
            return instruction.pointer, instruction.index
        case Store():
            return instruction.pointer, instruction.index, instruction.value
        case Move():
            return tuple(source for _, source in instruction.pairs)
        case JumpUnless():
            return (instruction.condition,)
        case Check():
            return instruction.condition, *instruction.fault
        case Position():
            return instruction.index, instruction.length, *instruction.fault
        case Call():
            return *instruction.arguments, *instruction.function.parameters
        case Return():
            return tuple(instruction.values)
        case Atomic():
            return reads(instruction.store)
    return ()


def writes(instruction: Instruction) -> list[Var]:
    match instruction:
        case Compute() | Load() | Atomic() | Position() | Reserve() | Allocate():
            return [instruction.target]
        case Move():
            return [target for target, _ in instruction.pairs]
        case Call():
            return instruction.targets
    return []
