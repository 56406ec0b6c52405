"""The `@kernel` decorator, and the launch of a lowered program on its tensors' device."""

import inspect
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from operator import attrgetter, call, methodcaller
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from raydqn.base.errors import KernelFault
from raydqn.kernels.compiler import cuda, ir
from raydqn.kernels.compiler.cores import SharedLaunch
from raydqn.kernels.compiler.program import Parameter, Program
from raydqn.kernels.compiler.values import Scalar, Table, Value
from raydqn.kernels.lockstep.pack import current_pack
from raydqn.kernels.warps import WARP

_READERS: dict[Any, Callable[[Any], float]] = {
    "length": methodcaller("size", 0),
    ir.POINTER: torch.Tensor.data_ptr,
    ir.INT: int,
    ir.FLOAT: float,
}
_CONTRACT = Path(__file__).parents[1]  # its checks find the user's mistakes, not its own
_on_gpu: "weakref.WeakSet[Launcher]" = weakref.WeakSet()
_recordings: list[tuple[set[str], Callable[[Program, ir.Kernel], Iterable[str]]]] = []


class kernel:
    """Makes `f(index, *arguments)` a launch, `f(count, *arguments)`, that runs once for each index.

    Arguments are numbers, tensors, tables or None. A method also reads its object's attributes:
    tensors and floats at every launch, anything else once, when it is compiled.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self.__doc__ = function.__doc__
        self._launchers: dict[Any, Launcher] = {}

    def __get__(self, owner: Any, _: Any = None) -> Any:
        if owner is None:
            return self
        return partial(self._launch, vars(owner).setdefault("_launchers", {}), owner)

    def __call__(self, count: int, *arguments: Any) -> None:
        self._launch(self._launchers, None, count, *arguments)

    def bound(self, owner: Any, count: int) -> Callable[[], None]:
        """This method's launch, with its object's tensors and floats read once, now."""
        return Launcher(self.function, owner, ()).bound(count, owner)

    def _launch(self, known: dict[Any, "Launcher"], owner: Any, count: int, *rest: Any) -> None:
        if pack := current_pack.get():
            from raydqn.kernels.compiler.pack_launch import launch_for  # it builds on `Launcher`

            launch_for(pack, self.function, owner, count, rest)
            return
        key = (self, *map(layout_of, rest))
        if (launcher := known.get(key)) is None:
            launcher = known[key] = Launcher(self.function, owner, rest)
        if count:
            launcher(count, owner, rest)


class Launcher:
    """One function, compiled for one layout of its arguments."""

    def __init__(self, function: Callable[..., None], owner: Any, rest: tuple[Any, ...]) -> None:
        # Lowering is imported here, since some processes launch no kernel.
        from raydqn.kernels.compiler.lowering.entry import lower
        from raydqn.kernels.compiler.sharing import shared

        method = owner is not None
        self._names = list(inspect.signature(function).parameters)[1 + method :]
        program = _program_for(function, owner, rest)
        values = [_lift(program, x, name) for name, x in zip(self._names, rest, strict=True)]
        lowered = lower(program, function, [program.lift(owner, "self")] * method, values)
        if program.shares_loops:
            lowered = shared(lowered)
        by_variable = {variable: parameter for parameter, variable in program.parameters.items()}
        self._parameters = parameters = [by_variable[variable] for variable in lowered.parameters]

        device = program.device or torch.device("cpu")
        self._gpu = device.type == "cuda"
        self._messages, self._places = list(program.messages), list(program.places)
        self._fault = torch.zeros(1, dtype=torch.int64, pin_memory=self._gpu)
        self._fault_word = self._fault.numpy()
        self._own = SimpleNamespace(fault=self._fault)
        if program.constants:
            constants = torch.frombuffer(program.constants, dtype=torch.int64)
            self._own.constants = constants.to(device, copy=True)
        # attrgetter gives a tuple only for two paths or more. The spare one gets no reader.
        self._find = attrgetter(*(p.path or f"launcher.{p.source}" for p in parameters), "self")
        self._readers = [
            _READERS.get(parameter.source) or _READERS[variable.type]
            for parameter, variable in zip(parameters, lowered.parameters, strict=True)
        ]
        for recording, take in _recordings:
            recording.update(take(program, lowered))
        self._build(lowered, device)
        if self._gpu:
            _on_gpu.add(self)

    def _build(self, lowered: ir.Kernel, device: torch.device) -> None:
        if self._gpu:
            self._call = cuda.build(cuda.source(lowered), cuda.entry_of(lowered), device.index)
        elif device.type == "meta":  # a dry run, which finds errors without compiling
            self._call = lambda *_: None
        else:
            from raydqn.kernels.compiler import cpu  # a run on a GPU need not load LLVM

            self._call = cpu.build(lowered)

    def __call__(self, count: int, owner: Any, rest: tuple[Any, ...]) -> None:
        self._call(int(count), *self._arguments(owner, rest))
        if not self._gpu:
            self.check()

    def bound(self, count: int, owner: Any) -> Callable[[], None]:
        # A single game is stepped in microseconds, where even reading the clock would show.
        one = self._call.alone if count == 1 and isinstance(self._call, SharedLaunch) else None
        run = partial(one or self._call, count, *self._arguments(owner, ()))

        def launch() -> None:
            run()
            self.check()  # on a GPU, this raises what earlier launches reported

        return launch

    def check(self) -> None:
        if word := self._fault_word[0]:
            self._fault_word[0] = 0
            raise self._described(word)

    def _described(self, word: int) -> KernelFault:
        seed, rest = divmod(int(word), 2**ir.SEED_SHIFT)
        place, message = divmod(rest, 2**ir.PLACE_SHIFT)
        file, line = self._places[place]
        game = f" (in the game of seed {seed - 1})" if seed else ""
        where = "" if Path(file).parent == _CONTRACT else f"{file}:{line}: "
        fault = KernelFault(f"{where}{self._messages[message]}{game}")
        fault.seed = seed - 1 if seed else None
        return fault

    def _arguments(self, owner: Any, rest: tuple[Any, ...]) -> Iterator[float]:
        return map(call, self._readers, self._found(owner, rest))

    def _found(self, owner: Any, rest: tuple[Any, ...]) -> tuple[Any, ...]:
        """The tensor or the number behind each parameter."""
        roots = SimpleNamespace(self=owner, launcher=self._own)
        vars(roots).update(zip(self._names, rest, strict=True))
        return self._find(roots)


def check_faults() -> None:
    """Raise what finished GPU launches have reported. CPU launches raise at once."""
    faults = []
    for launcher in list(_on_gpu):  # all are cleared, or the rest would fail a later run
        try:
            launcher.check()
        except KernelFault as fault:
            faults.append(fault)
    if faults:
        raise faults[0]


def recorded_cuda_sources() -> AbstractContextManager[set[str]]:
    """Collects the CUDA source of each kernel compiled inside the block, if a GPU could run it."""
    return _recorded(lambda _, lowered: [] if lowered.has_products else [cuda.source(lowered)])


def recorded_unbounded_lines() -> AbstractContextManager[set[str]]:
    """Collects the user's lines with a list or an array whose bound could not be inferred."""
    return _recorded(lambda program, _: program.unbounded)


def recorded_caveats() -> AbstractContextManager[set[str]]:
    """Collects the user's lines whose result NumPy leaves open, each with its advice."""
    return _recorded(lambda program, _: program.caveats)


@contextmanager
def _recorded(take: Callable[[Program, ir.Kernel], Iterable[str]]) -> Iterator[set[str]]:
    _recordings.append((found := set[str](), take))
    try:
        yield found
    finally:
        _recordings.pop()


def _program_for(function: Any, owner: Any, rest: tuple[Any, ...]) -> Program:
    """A kernel's tensors say where it runs, or if it takes none, those of its object."""
    by_warps = hasattr(function, "wants_warps") and function.wants_warps(owner)
    shares_loops = hasattr(function, "shares_loops")
    if not (by_warps or shares_loops):
        return Program()
    if (_device_types(rest) or _device_types(vars(owner).values())) == {"cpu"}:
        return Program()
    return Program(WARP if by_warps else 1, shares_loops)


def _device_types(items: Iterable[Any]) -> set[str]:
    return {layout_of(item)[-1].type for item in items if isinstance(item, torch.Tensor | Table)}


def _lift(program: Program, item: Any, name: str) -> Value:
    if isinstance(item, int):
        return Scalar(program.parameter(Parameter("number", name), ir.INT), int)
    return program.lift(item, name)


def layout_of(item: Any) -> Any:
    """All that compiled code assumes about an argument."""
    if isinstance(item, torch.Tensor):
        return item.dtype, item.shape[1:], item.stride(), item.device
    if isinstance(item, Table):
        return item._layout
    if item is None or isinstance(item, int | float):
        return type(item)
    raise TypeError(f"a kernel cannot take a {type(item).__name__}")
