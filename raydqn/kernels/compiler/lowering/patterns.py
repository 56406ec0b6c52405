"""Lowers `match`."""

import ast
from collections.abc import Sequence
from typing import Any

from raydqn.kernels.compiler.lowering import (
    calls,
    expressions,
    flow,
    iteration,
    objects,
    operators,
    statements,
)
from raydqn.kernels.compiler.lowering.context import Context, Target
from raydqn.kernels.compiler.values import Static, Unsupported, Value, is_static


def match(cx: Context, node: ast.Match) -> None:
    subject, after = expressions.evaluate(cx, node.subject), Target()

    def cases() -> None:
        for case in node.cases:
            failed = Target()

            def attempt(case: ast.match_case = case, failed: Target = failed) -> None:
                _match(cx, case.pattern, subject, failed)
                if case.guard:
                    flow.leave_unless(cx, expressions.condition(cx, case.guard), failed)
                statements.block(cx, case.body)

            flow.run_to(cx, after, attempt)
            flow.arrive(cx, failed)

    flow.run_to(cx, after, cases)
    flow.arrive(cx, after)


def _match(cx: Context, pattern: Any, subject: Value, failed: Target) -> None:
    """Bind the pattern's names, or go to `failed`."""
    cx.at(pattern)
    match pattern:
        case ast.MatchValue(wanted):
            holds = operators.equal(cx, subject, expressions.evaluate(cx, wanted))
            flow.leave_unless(cx, holds, failed)
        case ast.MatchSingleton(wanted):
            same = operators.is_same(cx, subject, Static(wanted))
            flow.leave_unless(cx, operators.truth(cx, same), failed)
        case ast.MatchAs(inner, name):
            if inner:
                _match(cx, inner, subject, failed)
            if name:
                statements.bind(cx, name, subject)
        case ast.MatchStar(name) if name:
            statements.bind(cx, name, subject)
        case ast.MatchOr(choices):
            _match_any(cx, choices, subject, failed)
        case ast.MatchSequence(parts):
            _each_option(cx, subject, lambda option: _match_sequence(cx, parts, option, failed))
        case ast.MatchClass():
            _each_option(cx, subject, lambda option: _match_class(cx, pattern, option, failed))
        case ast.MatchMapping():
            raise Unsupported("a dictionary as a pattern does not compile; test its keys with `if`")


def _each_option(cx: Context, subject: Value, lower: Any) -> None:
    kinds = {objects.class_of(option) for option in getattr(subject, "options", ())}
    if is_static(subject) and len(kinds) == 1:
        lower(subject)
    else:
        flow.distribute(cx, [subject], lower)


def _match_any(cx: Context, choices: list[ast.pattern], subject: Value, failed: Target) -> None:
    matched, other = Target(), Target()

    def rest() -> None:
        flow.arrive(cx, other)
        _match_any(cx, choices[1:], subject, failed)

    if not choices:
        raise flow.jump(cx, failed)
    flow.run_to(cx, matched, lambda: _match(cx, choices[0], subject, other))
    flow.run_to(cx, matched, rest)
    flow.arrive(cx, matched)


def _match_sequence(cx: Context, parts: list[Any], subject: Value, failed: Target) -> None:
    kind = objects.class_of(subject)
    flow.leave_unless(cx, issubclass(kind, Sequence) and not issubclass(kind, str | bytes), failed)
    count = iteration.length(cx, subject)
    stars = [place for place, part in enumerate(parts) if type(part) is ast.MatchStar]
    flow.leave_unless(cx, cx.op("le" if stars else "eq", len(parts) - len(stars), count), failed)
    if stars:
        items = statements.unpack_around(cx, subject, stars[0], len(parts) - stars[0] - 1)
    else:
        items = iteration.unpacked(cx, subject, len(parts))
    for part, item in zip(parts, items, strict=True):
        _match(cx, part, item, failed)


def _match_class(cx: Context, pattern: ast.MatchClass, subject: Value, failed: Target) -> None:
    kind: Any = expressions.evaluate(cx, pattern.cls)
    is_instance = calls.call(cx, Static(isinstance), [subject, kind])
    flow.leave_unless(cx, operators.truth(cx, is_instance), failed)
    if pattern.patterns and not hasattr(kind.object, "__match_args__"):  # as in `int(n)`
        return _match(cx, pattern.patterns[0], subject, failed)
    names = getattr(kind.object, "__match_args__", ())[: len(pattern.patterns)]
    parts = [*pattern.patterns, *pattern.kwd_patterns]
    for name, part in zip([*names, *pattern.kwd_attrs], parts, strict=True):
        _match(cx, part, objects.attribute(cx, subject, name), failed)
    return None
