"""Finds a function's syntax tree, and makes sure that it is the function that Python runs."""

import ast
import dis
import linecache
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from types import CodeType
from typing import Any, TypeAlias

from raydqn.kernels.compiler.values import Unsupported

Definition: TypeAlias = ast.FunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_PACKAGE = str(Path(__file__).parents[2] / "_")[:-1]
_IMPORTED = time.time()
# These depend on what else was compiled along with a function, as in a notebook.
_INCIDENTAL = ("PUSH_NULL", "EXTENDED_ARG", "NOP")
_versions: dict[str, list["_File"]] = defaultdict(list)


class _File:
    def __init__(self, name: str, lines: list[str]) -> None:
        self.name, self.lines = name, lines
        self.definitions: dict[int, list[Definition]] = defaultdict(list)
        text = "".join(lines)
        with warnings.catch_warnings(action="ignore"):
            self.tree = ast.parse(text)
        for node in ast.walk(self.tree) if "lambda" in text else _statements(self.tree.body):
            if isinstance(node, Definition):
                first = [*getattr(node, "decorator_list", ()), node][0]
                self.definitions[first.lineno].append(node)
        # To compile the package's own files again would only slow every start.
        self.is_as_imported = name.startswith(_PACKAGE) and Path(name).stat().st_mtime < _IMPORTED

    @cached_property
    def compiled(self) -> list[CodeType]:
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        with warnings.catch_warnings(action="ignore"):
            return list(_nested(compile(self.tree, self.name, "exec", flags, dont_inherit=True)))

    def find(self, code: CodeType) -> Definition | None:
        there = self.definitions[code.co_firstlineno]
        found = [node for node in there if getattr(node, "name", "<lambda>") == code.co_name]
        if len(found) > 1:
            found = sorted((node for node in found if _spans(node, code)), key=_start)[-1:]
        if found and (self.is_as_imported or any(_same(code, c) for c in self.compiled)):
            return found[0]
        return None


def definition(code: CodeType, namespace: dict[str, Any]) -> Definition:
    """A file is kept as it was first read, so an edit during a run changes nothing."""
    name = code.co_filename
    for file in _versions[name]:
        if found := file.find(code):
            return found
    if not (lines := _lines(name, namespace)):
        raise Unsupported(f"{code.co_name}() has no source; put it in a file or a notebook cell")
    try:
        _versions[name].append(_File(name, lines))
    except SyntaxError:
        found = None
    else:
        found = _versions[name][-1].find(code)
    if not found:
        raise Unsupported(
            f"{name} was edited after {code.co_name}() was imported from it; start Python again"
        )
    return found


def _lines(name: str, namespace: dict[str, Any]) -> list[str]:
    linecache.checkcache(name)
    if (lines := linecache.getlines(name, namespace)) or not Path(name).is_file():
        return lines
    # Python lets a comment hold bytes that are not UTF-8, and linecache does not.
    with Path(name).open(encoding="utf-8-sig", errors="replace") as file:
        return list(file)


def line_of(name: str, number: int) -> str:
    lines = _versions[name][-1].lines if _versions[name] else []
    return "".join(lines[number - 1 : number]).strip()


def _statements(body: list[Any]) -> Iterator[ast.AST]:
    for node in body:
        yield node
        for field in ("body", "orelse", "handlers", "finalbody", "cases"):
            yield from _statements(getattr(node, field, []))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _start(node: Any) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _spans(node: Any, code: CodeType) -> bool:
    """Tells apart lambdas that share a line."""
    start, end = _start(node.body), (node.body.end_lineno, node.body.end_col_offset)
    places = [(line, column) for line, _, column, _ in code.co_positions() if column]
    return bool(places) and start <= max(places) < end


def _same(running: CodeType, read: CodeType) -> bool:
    if (running.co_name, running.co_firstlineno) != (read.co_name, read.co_firstlineno):
        return False
    if running == read:
        return True
    if any("@pytest_ar" in code.co_names for code in _nested(running)):
        # pytest rewrites assertions, and leaves the other lines alone.
        skipped = {
            i.positions.lineno
            for code in _nested(running)
            for i in dis.get_instructions(code)
            if i.positions and str(i.argval).startswith("@py")
        }
        return set(_meaning(read, skipped)) <= set(_meaning(running, skipped))
    return list(_meaning(running, set())) == list(_meaning(read, set()))


def _meaning(code: CodeType, skipped: set[int | None]) -> Iterator[Any]:
    yield code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for item in dis.get_instructions(code):
        line = item.positions and item.positions.lineno
        if isinstance(item.argval, CodeType):
            yield from _meaning(item.argval, skipped)
        elif item.opname not in _INCIDENTAL and line not in skipped:
            operand = None if item.opcode in dis.hasjrel else item.argval
            yield line, item.opname.replace("METHOD", "ATTR"), repr(operand)


def _own_nodes(nodes: list[Any]) -> Iterator[ast.AST]:
    """The nodes that belong to one scope. Of a nested function, that is only its name."""
    waiting = list(nodes)
    while waiting:
        yield (node := waiting.pop())
        if isinstance(node, ast.comprehension):
            waiting += [node.iter, *node.ifs]
        elif not isinstance(node, Definition | ast.Name | ast.Constant):
            waiting += ast.iter_child_nodes(node)


@cache
def assigned(*nodes: ast.AST) -> tuple[str, ...]:
    """The names that this code gives a value to."""
    names: dict[str | None, None] = {}
    for node in _own_nodes(list(nodes)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names[node.id] = None
        elif isinstance(node, ast.FunctionDef | ast.MatchAs | ast.MatchStar | ast.ExceptHandler):
            names[node.name] = None
        elif isinstance(node, ast.alias):
            names[node.asname or node.name.partition(".")[0]] = None
    return tuple(filter(None, names))


class Scope:
    """What the text of a function says about its names."""

    def __init__(self, node: Definition) -> None:
        self.body: list[Any] = node.body if isinstance(node.body, list) else [node.body]
        taken = node.args
        parameters = [*taken.posonlyargs, *taken.args, taken.vararg, *taken.kwonlyargs, taken.kwarg]
        self.parameters = [parameter.arg for parameter in parameters if parameter]
        own = list(_own_nodes(self.body))
        outer = {name for n in own if isinstance(n, ast.Nonlocal | ast.Global) for name in n.names}
        self.names = {*self.parameters, *assigned(*self.body)} - outer
        self.is_generator = any(isinstance(item, ast.Yield | ast.YieldFrom) for item in own)
        # Those that nested code assigns to, and so any call may change.
        nested = [
            part for n in own if isinstance(n, Definition | Comprehension) for part in ast.walk(n)
        ]
        shared = [name for n in nested if isinstance(n, ast.Nonlocal) for name in n.names]
        shared += [n.target.id for n in nested if isinstance(n, ast.NamedExpr)]
        self.shared = [name for name in shared if name in self.names]


scope_of = cache(Scope)
