"""Lowers comprehensions and generator expressions."""

import ast
import functools
from typing import Any

from raydqn.kernels.compiler import source
from raydqn.kernels.compiler.library import containers, dictionaries
from raydqn.kernels.compiler.lowering import (
    calls,
    expressions,
    flow,
    functions,
    iteration,
    lists,
    statements,
)
from raydqn.kernels.compiler.lowering.context import CallFrame, Context, Key, Target
from raydqn.kernels.compiler.values import (
    Body,
    Iterator,
    Static,
    Tuple,
    Value,
)


def evaluate(cx: Context, node: Any) -> Value:
    outer, clauses = cx.frame, node.generators
    first = expressions.evaluate(cx, clauses[0].iter)
    cx.at(node)
    names = source.assigned(*(clause.target for clause in clauses))
    frame = functions.nested_frame(cx, outer, node, names)
    if type(node) is ast.GeneratorExp:
        cx.frame.capture()

    def run(body: Body, changed: tuple[Key, ...]) -> None:
        consumer, any_order = cx.frame, cx.any_order
        changed = (*changed, *consumer.changed)

        def produce() -> None:
            if type(node) is ast.DictComp:
                item: Value = Tuple(
                    (expressions.evaluate(cx, node.key), expressions.evaluate(cx, node.value))
                )
            else:
                item = expressions.evaluate(cx, node.elt)
            cx.any_order = any_order
            with cx.inside(consumer):
                body(item)

        def clause(depth: int) -> None:
            def turn(item: Value) -> None:
                skipped = Target()

                def keep() -> None:
                    cx.any_order = False
                    statements.assign(cx, clauses[depth].target, item)
                    for test in clauses[depth].ifs:
                        flow.leave_unless(cx, expressions.condition(cx, test), skipped)
                    clause(depth + 1)

                flow.run_to(cx, skipped, keep)
                flow.arrive(cx, skipped)

            if depth == len(clauses):
                return produce()
            items = expressions.evaluate(cx, clauses[depth].iter) if depth else first
            cx.at(_located(clauses[depth], node))
            cx.any_order = any_order
            return iteration.iterate(cx, items, turn, changed)

        with cx.inside(frame):
            clause(0)
        cx.any_order = any_order
        for name in names:
            cx.variables.pop((frame, name), None)

    is_plain = len(clauses) == 1 and not clauses[0].ifs
    generator = Iterator(run, len(cx.loops))
    if is_plain:
        generator.length = iteration.known_length(cx, first)
        generator.indexed = functools.partial(_indexed, cx, frame, node, first)
    if type(node) is ast.ListComp:
        return lists.collect(cx, generator)
    if type(node) is ast.GeneratorExp:
        return generator
    make = containers.new_set if type(node) is ast.SetComp else dictionaries.new_dict
    return calls.call(cx, Static(make), [generator])


def _indexed(cx: Context, frame: CallFrame, node: Any, first: Value) -> Any:
    if not (sources := iteration.on_demand(cx, first)):
        return None

    def item(index: Any) -> Value:
        given, site = sources.item(index), cx.site()
        with cx.inside(frame), cx.turn(site):
            statements.assign(cx, node.generators[0].target, given)
            return expressions.evaluate(cx, node.elt)

    return sources._replace(item=item, runs_code=True)


def _located(clause: Any, node: Any) -> ast.AST:
    clause.lineno = node.lineno
    return clause
