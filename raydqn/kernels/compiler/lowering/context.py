"""Where lowering stands: the function that is being built, and the calls that led there."""

import ast
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from raydqn.kernels.compiler import ir, source
from raydqn.kernels.compiler.builder import Builder
from raydqn.kernels.compiler.ir import Operand, Var
from raydqn.kernels.compiler.program import Program
from raydqn.kernels.compiler.values import Dead, Unsupported, Value

MOST_OBJECT_BYTES = 2**18  # of one local array or list
MORE_ITEMS = "set `max_items` in the environment's class to allow more"
Key = tuple["CallFrame", str]  # of a variable
# Takes a check's condition, message and kind of error, and says whether a `try` has taken it over.
Catch = Callable[[Operand, str, type | None], bool]


class Uncatchable:
    """The kind of a check that may fail where Python would go on, so that no `try` hides it."""


@dataclass(eq=False)
class Target:
    """A place that several paths lead to. Each brings its jump, its variables and its value."""

    label: ir.Label = field(default_factory=ir.Label)
    paths: list[tuple[ir.Jump, dict[Key, Any], Value]] = field(default_factory=list)


@dataclass(eq=False)
class CallFrame:
    """One call of a Python function, or one comprehension.

    Code is *strict* if it is the user's, or is called from the user's: it raises where Python
    does, and follows NumPy's narrow types. The package's own kernels let a NaN or an infinity
    flow on to where they look for it, and compute in 64 bits.
    """

    name: str
    file: str
    namespace: Mapping[str, Any]
    names: Any  # of its local variables
    caller: "CallFrame | None"
    site: int
    node: Any  # that is being lowered
    is_user: bool = False
    is_library: bool = False
    is_game_method: bool = False
    strict: bool = False
    single: bool = False
    outer: "CallFrame | None" = None  # whose variables it sees
    place: Operand | None = None  # the caller's, where that is the line to report
    seed: Operand = -1
    first: str = ""  # its first parameter, for super()
    owner: str = ""  # the name of its class
    definition: Any = None
    captured: bool = False  # whether its variables outlive the call
    returns: Target = field(default_factory=Target)
    loops: list[tuple[Target, Target]] = field(default_factory=list)  # for continue, and break
    consumer: Callable[[Value], None] | None = None  # of what it yields
    changed: tuple[Key, ...] = ()  # by its consumer
    handled: type | None = None  # the error of the `except` that is being lowered
    uses: int = 0  # of sites, at this node

    @property
    def package(self) -> str:
        return str(self.namespace.get("__name__", "")).partition(".")[0]

    def callers(self) -> Iterator["CallFrame"]:
        frame: CallFrame | None = self
        while frame:
            yield frame
            frame = frame.caller

    def capture(self) -> None:
        """A closure or a generator sees its variables, and those that it sees itself."""
        self.captured = True
        if self.outer:
            self.outer.capture()

    def home(self, name: str) -> "CallFrame | None":
        frame: CallFrame | None = self
        while frame and name not in frame.names:
            frame = frame.outer
        return frame


class Context(Builder):
    """Builds one function of the middle form. Calls that are inlined share it."""

    def __init__(self, program: Program, frame: CallFrame) -> None:
        super().__init__()
        self.program = program
        self.frame = frame
        self.variables: dict[Key, Any] = {}
        self.shared: tuple[Key, ...] = ()  # variables that any call may change
        self.loops: list[ir.Loop] = []
        self.jumps: list[Target] = []  # in the order in which they were made
        self.any_order = False  # whether the result is the same for any order of a set
        self._turn: Hashable = ()  # tells apart the copies of code that is lowered more than once
        self.detaches = False
        self.in_cached = False  # whether a function under `functools.cache` is being lowered
        self.catch: Catch | None = None  # of the innermost `try`
        self.being_made: set[Var] = set()  # the pointers of objects in their `__init__`
        self.instances: Any = None  # of the dataclasses in state, while a method changes them
        self.new_lists: set[Var] = set()  # the pointers that they were made with

    @property
    def strict(self) -> bool:
        return self.frame.strict

    def at(self, node: ast.AST) -> None:
        self.frame.node, self.frame.uses = node, 0

    def site(self) -> int:
        """A number for this place in the source and in the calls, which each pass finds again."""
        frame, sites = self.frame, self.program.sites
        frame.uses += 1
        return sites.setdefault((frame.site, frame.node, self._turn, frame.uses), len(sites))

    @contextmanager
    def inside(self, frame: CallFrame) -> Iterator[None]:
        before, self.frame = self.frame, frame
        try:
            yield
        finally:
            self.frame = before

    @contextmanager
    def turn(self, number: Hashable) -> Iterator[None]:
        before, self._turn = self._turn, (self._turn, number)
        try:
            yield
        finally:
            self._turn = before

    @contextmanager
    def apart(self, key: Hashable) -> Iterator[None]:
        """A turn whose sites stay the same, however many the code before it takes in a pass."""
        frame, uses = self.frame, self.frame.uses
        frame.uses = 0
        try:
            with self.turn(key):
                yield
        finally:
            frame.uses = uses

    def checkpoint(self) -> Callable[[], None]:
        """A function that takes back all that is lowered from now on."""
        length, jumps, variables = len(self.code), len(self.jumps), self.variables.copy()

        def undo() -> None:
            del self.code[length:]
            while len(self.jumps) > jumps:
                self.jumps.pop().paths.pop()
            self.variables = variables.copy()
            self.forget()

        return undo

    def place(self) -> Operand:
        frame, places = self.frame, self.program.places
        if frame.place is not None:
            return frame.place
        return places.setdefault((frame.file, frame.node.lineno), len(places))

    def fault(self, message: str) -> ir.Fault:
        messages = self.program.messages
        message += self.program.guest.advice if self.program.guest else ""
        return ir.Fault(messages.setdefault(message, len(messages)), self.place(), self.frame.seed)

    def check(self, condition: Operand, message: str, kind: type | None = None) -> None:
        """A fault at run time, unless the condition holds."""
        if condition is not True and not (self.catch and self.catch(condition, message, kind)):
            self.emit(ir.Check(condition, self.fault(message)))
        if condition is False:
            raise Dead

    def fail(self, message: str, kind: type | None = None) -> Dead:
        with suppress(Dead):
            self.check(False, message, kind)
        return Dead()

    def require(self, condition: Operand, message: str) -> None:
        """As `check`, but a condition that can never hold is refused."""
        if condition is False:
            raise Unsupported(message)
        self.check(condition, message)

    def allocate(self, size: int) -> ir.Allocate:
        exhausted = self.fault(f"a loop keeps too many of the objects made here; {MORE_ITEMS}")
        self.emit(made := ir.Allocate(Var(ir.POINTER), 0, tuple(self.loops), exhausted))
        resize(made, size)
        return made

    def _users_frame(self) -> CallFrame:
        """The innermost, leaving out installed packages that the game merely calls."""
        frames = [frame for frame in self.frame.callers() if not frame.is_library]
        users = [frame for frame in frames if frame.is_user]
        games = {frame.package for frame in users if frame.name in ("reset", "step")}
        own = [frame for frame in users if "-packages" not in frame.file or frame.package in games]
        return (own or users or frames)[0]

    def note_unbounded(self) -> None:
        if (frame := self._users_frame()).is_user:
            self.program.unbounded[f"{frame.file}:{frame.node.lineno}"] = None

    def refusal(self, advice: str) -> str:
        """The advice, with the innermost line of the user's own."""
        frame = self._users_frame()
        text = source.line_of(frame.file, frame.node.lineno)
        return f"{frame.file}:{frame.node.lineno}: {advice}" + (f" [{text}]" if text else "")


def resize(allocation: ir.Allocate, size: int) -> None:
    if size > MOST_OBJECT_BYTES:
        raise Unsupported(
            f"this makes {size:,} bytes, and a local array or list can take {MOST_OBJECT_BYTES:,}; "
            "keep large arrays in state(), and change them in place"
        )
    allocation.size = max(-(-size // 8) * 8, 8)
