"""Builds a lowered program with LLVM, and keeps the machine code on disk."""

import ctypes
import hashlib
import uuid
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding

from raydqn.base.caches import cache_folder
from raydqn.kernels.compiler import cores, ir, llvm, product

_SCALARS: dict[ir.Type, Any] = {ir.INT: ctypes.c_int64, ir.FLOAT: ctypes.c_double}
_PROCESSOR = (binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())
# Beside the program, all that decides its machine code. Unlike machines may share a home folder.
_TOOLS = (llvmlite.__version__, _PROCESSOR, Path(__file__).read_text())

binding.initialize_native_target()
binding.initialize_native_asmprinter()
_linker = binding.create_lljit_compiler(use_jit_link=True)


def build(kernel: ir.Kernel) -> Callable[..., None]:
    """A function of (count, *arguments) that runs the kernel once for each index."""
    types = tuple(parameter.type for parameter in kernel.parameters)
    library = product.source(_PROCESSOR[1]) if kernel.has_products else ""
    library += cores.source([llvm.TYPES[kind] for kind in types])
    return _linked(llvm.source(kernel) + library, types, kernel.has_atomics)


@cache
def _linked(source: str, types: tuple[ir.Type, ...], has_atomics: bool) -> Callable[..., None]:
    name = hashlib.sha256(f"{source}{_TOOLS}".encode()).hexdigest()[:24]
    path = cache_folder() / f"kernel_{name}.bin"
    code = _cached(path, lambda: _machine_code(source))
    builder = binding.JITLibraryBuilder().add_object_img(code)
    builder.add_current_process().export_symbol("launch").export_symbol("share")
    library = builder.link(_linker, str(uuid.uuid4()))
    arguments = [_SCALARS.get(kind, ctypes.c_void_p) for kind in (ir.INT, ir.INT, *types)]
    call: Any = ctypes.CFUNCTYPE(None, *arguments)(library["launch"])
    share = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int32, *arguments)
    call.keep_alive = library
    # In one thread, sums of floats come in one order, and so repeat to the bit.
    return partial(call, 0) if has_atomics else cores.SharedLaunch(call, share(library["share"]))


def _cached(path: Path, make: Callable[[], bytes]) -> bytes:
    """The file starts with a checksum, so that one which a crash cut short is made again."""
    stored = path.read_bytes() if path.exists() else b""
    if stored[:32] == hashlib.sha256(stored[32:]).digest():
        return stored[32:]
    code, draft = make(), path.with_suffix(f".{uuid.uuid4()}")
    draft.write_bytes(hashlib.sha256(code).digest() + code)
    draft.replace(path)
    return code


def _machine_code(source: str) -> bytes:
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(*_PROCESSOR, reloc="pic", codemodel="small")
    module = binding.parse_assembly(source, binding.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(3))
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))
