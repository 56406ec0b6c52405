"""Branches and loops, and what becomes of variables where paths meet."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from raydqn.kernels.compiler import ir
from raydqn.kernels.compiler.builder import high, is_known, low
from raydqn.kernels.compiler.ir import Operand, Var
from raydqn.kernels.compiler.lowering import forms
from raydqn.kernels.compiler.lowering.context import Context, Key, Target
from raydqn.kernels.compiler.program import UNBOUNDED
from raydqn.kernels.compiler.values import (
    ENDLESS,
    NONE,
    SPOILED,
    UNBOUND,
    Dead,
    Spoiled,
    Union,
    Unsupported,
    Value,
    describe,
)

PATIENCE_SECONDS = 5.0  # for one loop of the user's
_TURNS_UNWATCHED = 2**10  # between two looks at the clock
_LONGEST_GAP = 0.5  # seconds; a longer one means that the process or the machine was paused
_MOST_PASSES = 12
# A loop this short always takes all of its turns, some of them idle. Its device's compiler can then
# write it out, and keep small arrays in registers.
_MOST_IDLE_TURNS = 4


class Phi:
    """A variable where paths meet. It gets a form, and costs code, only if something reads it."""

    __slots__ = ("form", "hint", "jumps", "sources", "targets", "value")

    def __init__(self, jumps: list[ir.Jump], sources: list[Any], hint: Any = None) -> None:
        self.jumps, self.sources = jumps, sources
        self.hint = hint  # while its loop is being lowered: where earlier passes left its form
        self.value: Value | None = None
        self.form: Any = None
        self.targets: list[Var] = []


def resolve(cx: Context, item: Any) -> Any:
    if type(item) is not Phi:
        return item
    if item.value is None and item.hint is not None:
        entry = forms.loosened(forms.form_of(resolve(cx, item.sources[0])), constants_too=True)
        form = forms.join(cx, (cx.program.loop_forms.get(item.hint, entry), entry))
        _settle(cx, item, form)
    elif item.value is None and item.form is UNBOUND:  # the head of a loop that never read it
        found = _sources(cx, item)
        if all(value is found[0] for value in found):
            item.value = found[0]
        else:
            _settle(cx, item, forms.join(cx, map(forms.form_of, found)))
    elif item.value is None:
        values = [resolve(cx, source) for source in item.sources]
        if item.value is None and all(value is values[0] for value in values):
            item.value = values[0]
        elif item.value is None:
            _settle(cx, item, forms.join(cx, map(forms.form_of, values)))
    return item.value


def _sources(cx: Context, phi: Phi) -> list[Value]:
    """All values that can reach `phi`, which may be among its own sources."""
    found, seen, waiting = [], {phi}, list(reversed(phi.sources))
    while waiting:
        item = waiting.pop()
        if type(item) is not Phi or item.value is not None or item.hint is not None:
            found.append(resolve(cx, item))
        elif item not in seen:
            seen.add(item)
            waiting += reversed(item.sources)
    return found


def _settle(cx: Context, phi: Phi, form: Value) -> None:
    phi.form = form
    phi.value, phi.targets = forms.fresh(form)
    for jump_, source in zip(phi.jumps, phi.sources, strict=True):
        _carry(cx, phi, jump_, resolve(cx, source))


def _carry(cx: Context, phi: Phi, jump_: ir.Jump, value: Value) -> None:
    if value is SPOILED:
        return
    with cx.into(jump_.code):
        jump_.move.pairs += zip(phi.targets, forms.fit(cx, value, phi.form), strict=True)


def read(cx: Context, key: Key) -> Value:
    value = resolve(cx, cx.variables.get(key, UNBOUND))
    if value is SPOILED:
        raise Spoiled
    message = f"UnboundLocalError: {key[1]!r} is read before it is given a value"
    if value is UNBOUND:
        raise cx.fail(message)
    if type(value) is Union and UNBOUND in value.options:
        value = without(cx, value, value.options.index(UNBOUND), message)
    cx.variables[key] = value
    return value


def without(cx: Context, union: Union, place: int, message: str) -> Value:
    """The union's other options, after a check that it is one of them."""
    cx.check(cx.op("ne", union.tag, place), message)
    rest = union.options[:place] + union.options[place + 1 :]
    if len(rest) == 1:
        return rest[0]
    tag = cx.sub(union.tag, cx.op("count", cx.op("lt", place, union.tag)))
    return Union(cx.assume(tag, 0, len(rest) - 1), rest)


def jump(cx: Context, target: Target, value: Value = NONE) -> Dead:
    cx.emit(instruction := ir.Jump(target.label))
    target.paths.append((instruction, cx.variables.copy(), value))
    cx.jumps.append(target)
    return Dead()


def leave_unless(cx: Context, condition: Operand, target: Target, value: Value = NONE) -> None:
    if condition is False:
        raise jump(cx, target, value)
    if condition is not True:
        cx.emit(ir.JumpUnless(cx.op("not", condition), staying := ir.Label()))
        jump(cx, target, value)
        cx.emit(staying)


def run_to(cx: Context, target: Target, lower: Callable[[], Any]) -> None:
    """Lower some code, and unless it ends by itself, take its value to `target`."""
    with suppress(Dead):
        jump(cx, target, lower() or NONE)


def arrive(cx: Context, target: Target) -> Value:
    """Go on from `target`, with the value that its paths brought."""
    if not target.paths:
        raise Dead
    jumps, scopes, values = zip(*target.paths, strict=True)
    cx.variables = scopes[0].copy()
    if len(jumps) == 1 and cx.code and cx.code[-1] is jumps[0]:
        cx.code.pop()
        return values[0]
    cx.emit(target.label)
    changed: dict[Key, None] = {}
    for scope in scopes[1:]:
        changed |= {key: None for key, item in scope.items() if scopes[0].get(key) is not item}
        changed |= {key: None for key in scopes[0] if key not in scope}
    for key in changed:
        cx.variables[key] = Phi(list(jumps), [scope.get(key, UNBOUND) for scope in scopes])
    value: Value = resolve(cx, Phi(list(jumps), list(values)))
    return value


def branch(
    cx: Context,
    condition: Operand,
    then: Callable[[], Any],
    otherwise: Callable[[], Any] = lambda: None,
) -> Value:
    """Lower both arms, and give the value of the one that runs."""
    if is_known(condition):
        return (then() if condition else otherwise()) or NONE
    after, variables = Target(), cx.variables.copy()
    cx.emit(ir.JumpUnless(condition, second := ir.Label()))
    run_to(cx, after, then)
    cx.variables = variables
    cx.emit(second)
    run_to(cx, after, otherwise)
    return arrive(cx, after)


def distribute(cx: Context, values: list[Value], lower: Callable[..., Any]) -> Any:
    """`lower(*values)`, once for each option of each union among them.

    An option that does not compile is a fault, since a test such as `x is None` may keep it away.
    """
    place = next((i for i, value in enumerate(values) if type(value) is Union), None)
    if place is None:
        return lower(*values)
    union, after, variables = values[place], Target(), cx.variables
    assert isinstance(union, Union)
    errors, node = [], cx.frame.node
    for tag, option in enumerate(union.options):
        cx.variables, following = variables.copy(), ir.Label()
        if tag < len(union.options) - 1:
            cx.emit(ir.JumpUnless(cx.op("eq", union.tag, tag), following))
        undo, chosen = cx.checkpoint(), [*values[:place], option, *values[place + 1 :]]
        try:
            with cx.turn(tag):
                run_to(cx, after, lambda chosen=chosen: distribute(cx, chosen, lower))  # type: ignore[misc]
        except (Unsupported, TypeError, AttributeError) as error:
            undo()
            errors.append(error)
            cx.fail(f"with {describe(option)} here: {error}")
        cx.frame.node = node
        cx.emit(following)
    if len(errors) == len(union.options):
        raise errors[-1]
    return arrive(cx, after)


def loop(
    cx: Context, body: Callable[[], None], changed: tuple[Key, ...], most: int | None = None
) -> Dead:
    """Repeat `body` until it jumps out. It is lowered again until its variables' forms settle."""
    site, frame, hints = cx.site(), cx.frame, cx.program.loop_forms
    keys = dict.fromkeys((*changed, *frame.changed, *cx.shared))
    undo, refusals, at = cx.checkpoint(), len(cx.program.refusals), (frame.node, frame.uses)
    for attempt in range(_MOST_PASSES):
        again = Target()
        cx.emit(entry := ir.Jump(again.label))
        cx.emit(again.label)
        phis = {
            key: Phi([entry], [cx.variables.get(key, UNBOUND)], (site, key[0].site, key[1]))
            for key in keys
        }
        cx.variables.update(phis)
        cx.loops.append(ir.Loop(again.label, entry, most, site))
        try:
            run_to(cx, again, body)
        finally:
            cx.loops.pop()
        arriving = {key: [scope.get(key, UNBOUND) for _, scope, _ in again.paths] for key in phis}
        unsettled = ""
        for key, phi in phis.items():
            if phi.value is not None:
                # A refusal may come only from a form that is still too narrow.
                found = [resolve(cx, value) for value in arriving[key]]
                values = [forms.loosened(forms.form_of(v)) for v in found if v is not SPOILED]
                hints[phi.hint] = forms.join(cx, (phi.form, *values), widen=attempt > 1)
                unsettled = key[1] if hints[phi.hint] != phi.form else unsettled
        if not unsettled:
            for key, phi in phis.items():
                _close(cx, phi, [path[0] for path in again.paths], arriving[key])
            return Dead()
        undo()
        del cx.program.refusals[refusals:]
        frame.node, frame.uses = at
    raise Unsupported(f"{unsettled!r} takes a new form at every turn of this loop; use a list")


def _close(cx: Context, phi: Phi, jumps: list[ir.Jump], sources: list[Any]) -> None:
    phi.hint = None
    if phi.value is None:
        phi.form, phi.jumps, phi.sources = UNBOUND, phi.jumps + jumps, phi.sources + sources
        return
    for jump_, source in zip(jumps, sources, strict=True):
        _carry(cx, phi, jump_, resolve(cx, source))


def count(
    cx: Context,
    stop: Operand | Callable[[], Operand],
    body: Callable[[Any], Any],
    changed: tuple[Key, ...] = (),
    start: Operand = 0,
    step: int = 1,
) -> None:
    """`for index in range(start, stop, step)`. A `stop` that is a function is asked every turn."""
    end = stop() if callable(stop) else stop
    least, most = (low(start), high(end) - 1) if step > 0 else (low(end) + 1, high(start))
    done, index = Target(), cx.variable(start)
    counting = ir.Counting(index, step, least, most)
    turns = counting.turns

    is_short = cx.strict and step == 1 and is_known(start) and turns <= _MOST_IDLE_TURNS

    def work() -> None:
        body(cx.assume(index, least, max(least, most)))

    def turn() -> None:
        cx.loops[-1].head.counting = None if is_short else counting
        end = stop() if callable(stop) else stop
        goes_on = cx.op("lt", *((index, end) if step > 0 else (end, index)))
        if is_short and not is_known(end):
            leave_unless(cx, cx.op("le", index, most), done)
            branch(cx, goes_on, work)
        else:
            leave_unless(cx, goes_on, done)
            work()
        cx.assign(index, cx.add(index, step))

    loop(cx, turn, changed, turns if turns < UNBOUNDED else None)
    arrive(cx, done)


def watchdog(cx: Context) -> Callable[[], None]:
    """Call this ahead of a loop, and its result in each turn: a loop that never ends is a fault."""
    if not cx.strict:
        return lambda: None
    turns, last, waited = cx.variable(0), cx.variable(0), cx.variable(0)
    fault = cx.fault(f"this loop has not ended after {PATIENCE_SECONDS:g} s, {ENDLESS}")

    def watch() -> None:
        cx.assign(turns, cx.add(turns, 1))
        due = cx.op("eq", cx.op("and", turns, _TURNS_UNWATCHED - 1), 0)
        cx.emit(ir.JumpUnless(due, after := ir.Label()))
        now = cx.op("nanoseconds")
        gap = cx.op("min", cx.sub(now, last), int(_LONGEST_GAP * 1e9))
        cx.assign(waited, cx.add(waited, cx.select(cx.op("eq", last, 0), 0, gap)))
        cx.assign(last, now)
        cx.emit(ir.JumpUnless(cx.op("lt", 10**7, waited), after))
        # Once any thread has failed, the others and the launches in the queue give up at once.
        sound = cx.op("eq", cx.load("int64", cx.program.fault_word, 0), 0)
        patient = cx.op("lt", waited, int(PATIENCE_SECONDS * 1e9))
        cx.emit(ir.Check(cx.op("both", sound, patient), fault))
        cx.emit(after)

    return watch
