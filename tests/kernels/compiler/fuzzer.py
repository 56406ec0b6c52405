"""Random programs over the whole subset, run compiled and as plain Python.

python tests/kernels/compiler/fuzzer.py DEVICE FIRST_SEED SECONDS
"""

import random
import re
import sys
import tempfile
import time

from snippets import differences

from raydqn.base.errors import CompileError

# `<kind>` stands for an expression of that kind, and `[kind]` for a variable. Integers are kept
# small, and floats meet only operations that are rounded exactly, so any difference is a fault.
EXPRESSIONS = {
    "int": """
        <int> + <int> | <int> - <int> | <int> * <small> | <int> // <int> | <int> % <odd> | -<int>
        <int> // <odd> | <int> & <int> | <int> ^ <int> | ~<int> | <int> << <small>
        <int> >> <small> | <small> ** <small> | abs(<int>) | min(<int>, <int>)
        max(<int>, <int>, 0) | int(<float>) | round(<float>) | math.floor(<float>)
        <int> if <bool> else <int> | <int> and <int> | <int> or <int> | <ints>.sum()
        <ints>[<index>] | <grid>[<index>, <index>] | len(<list>) | sum(<list>)
        (<list> + [1, 2, 3])[<index>] | <pair>[<small> % 2] | int(<bool>) | <ints>.argmax()
        max(<list>, default=<int>) | <list>.count(<small>) | int(<byte>) | <ints> @ <ints>
        sum(x * <int> for x in <list> if x != <small>) | len(set(<list>)) | len(<some>)
        <some>.sum() | PRICES.get(NAMES[<small>], 0) == 2 and <int> or 0 | len(NEXT[<small>])
        change(<int>) | Move(<small> % 3).value | math.gcd(<int>, <int>)
        np.count_nonzero(<grid> > <int>) | (<maybe> or 0) | Cell(*<pair>).far(Cell(<int>))
        min(range(4), key=lambda i: <ints>[i] * <int>) | [thing].size | self.randint(0, <small>)
        self.tanks[<index>].valves[0] | len(self.stack)
    """,
    "small": "<int> % 4 | k | 2",
    "odd": "<int> * 2 + 1 | 3 | -5",
    "index": "<int> % 3 | <int> % 6 - 3 | -1 | 0",
    "byte": "BYTES[<index>] | <byte> + <byte> | <byte> * 3 | <byte> - BYTES[k] | <byte> >> 1",
    "float": """
        <float> + <float> | <float> - <int> | <float> * <float> | <int> / <odd> | <float> / <odd>
        <float> // 0.75 | <float> % -1.5 | -<float> | abs(<float>) | min(<float>, <float>)
        math.sqrt(abs(<float>)) | <floats>[<index>] | <floats>.sum() | <floats>.max()
        <ints>.mean() | <float> if <bool> else <float> | round(<float>, 1) | np.clip(<float>, -1, 2)
        self.rate | float(SINGLES[<index>] * 3) | self.random()
        np.interp(<float>, (0, 1, 3), (1, -1, 2)) | sum(<floats>) | [thing].cost
        self.tanks[<index>].level | 1 / <float>
    """,
    "bool": """
        <int> < <int> | <float> >= <int> | <int> == <small> | 0 <= <int> < <int> | not <bool>
        <bool> and <bool> | <bool> or <bool> | <int> in <list> | <pair> in WALLS | <pair> < <pair>
        <list> == <list> | <list> < <list> | (<ints> > <int>).any() | all(x for x in <list>)
        <maybe> is None | np.array_equal(<grid>, <grid>) | f[<index>]
        MAZE[<small>][<index>] == "#"
    """,
    "pair": """
        (<int>, <int>) | MOVES[<small>] | divmod(<int>, <odd>) | <pair>[::-1] | max(<pair>, <pair>)
    """,
    "maybe": """
        find(<list>, <small>) | None if <bool> else <int> | next((x for x in <list> if x > 1), None)
    """,
    "list": """
        [<int>, <int>] | [] | [1, 2, 3] | <list> + [<int>] | <list>[<index>:]
        <list>[::-1][:<small>] | [x + <int> for x in <list> if x != <small>] | sorted(<list>)
        list(range(<small>)) | [<int>] * <small> | <ints>.tolist() | list(NEXT[<small>])
        <list> if <bool> else <list> | [x - y for x, y in zip(<list>, reversed(<list>))]
        sorted(<list>, key=abs, reverse=True)
    """,
    "ints": """
        <ints> + <ints> | <ints> * <small> | <int> - <ints> | <ints> % <odd> | <ints>[::-1] | n[1:]
        np.roll(<ints>, <int>) | np.where(<floats> > 0, <ints>, <int>) | np.sort(<ints>) | n[:4]
        np.array([<int>, <int>, 0, k]) | np.cumsum(<ints>) | <ints>[<ints> % 4] | np.arange(4)
        np.append(<grid>[<index>], <int>) | np.maximum(<ints>, <int>) | <ints> if <bool> else <ints>
    """,
    "floats": """
        <floats> + <ints> | <floats> * <float> | <ints> / <odd> | np.abs(<floats>) | <floats>[::-1]
        np.clip(<floats>, -2, 2) | np.floor(<floats>) | np.full(4, <float>) | self.a | np.zeros(4)
    """,
    "grid": """
        <grid>.T | <grid> + <ints>[:3] | np.rot90(<grid>, <int>) | <grid> - <grid> | self.g
        np.roll(<grid>, <int>, axis=1) | <grid> @ <grid> % 7 | <grid>[::-1] | <grid>.copy()
        np.outer(<ints>[1:], <grid>.sum(axis=0) % 3) | np.array([row * <small> for row in <grid>])
    """,
    "some": """
        <ints>[<ints> > <int>] | <ints>[<index>:<index>] | np.flatnonzero(<grid> % 2) | <some> * 2
    """,
    "thing": """
        Item(<float>, <int>) | [thing] if <bool> else [thing]
        dataclasses.replace([thing], size=<int>)
    """,
}
STATEMENTS = """
    [int] = <int> % 997 | [int] = <int> % 13 - 6 | [int] += <small>
    [float] = np.clip(<float>, -99, 99) | [float] *= 0.5 | [bool] = <bool> | [pair] = <pair>
    [maybe] = <maybe> | [list] = <list>[:6] | [list] = [list] | [ints] = [ints]
    [ints] = <ints> % 97 | [floats] = <floats> | [grid] = <grid> % 31 | [grid] = [grid].T
    [ints] = [ints][::-1] | [thing] = <thing> | [thing].size += 1 | show(<some>)
    [ints][<index>] = <int> % 97 | [ints][1:] = [ints][:-1] | [ints][:] = <ints> % 97
    [ints] += [ints] % 3 | [grid][<index>] = <ints>[:3] % 31 | [grid][<grid> > <int>] = <small>
    [grid][:, <index>] -= 1 | [floats][<index>] = <float> | [list].append(<int> % 97)
    [list] and [list].pop() | [list].sort() | [list].insert(<index>, k) | del [list][:<small>]
    [int], [int] = <pair>[0] % 9, [int] | self.g = <grid> % 31 | self.a = (<floats>)[:]
    self.total = <int> | self.stack = <list>[:4] | show(<int>)
    self.tanks[<index>].valves[0] = <int> % 100 | self.shuffle([list]) | kept.append([ints])
    show(<float>)
"""
BLOCKS = """
    if <bool>: ... | if <bool>: ... else: ... | if <bool>: ... elif <bool>: ... else: ...
    for [int] in range(<small>): ... | for [int] in <list>[:3]: ... else: ...
    for [int] in <pair>: ... | for [int], [float] in enumerate(<floats>[:<small>]): ...
    for [pair] in around(<small> % 3, 1): ...
    while (turns := turns + 1) % 3 and turns < 40 and <bool>: ... else: ...
"""
START = """\
int0, int1, float0, float1, bool0, bool1 = k, 5, 0.5, a[3], k > 1, False
pair0, pair1, maybe0, maybe1, list0, list1 = (k, 1), (0, 2), None, k, [k, 2], []
ints0, ints1, floats0, floats1 = n[:4], np.array([4, 1, 0, 2]), a, np.ones(4)
grid0, grid1, thing0, thing1 = g, np.eye(3, dtype=int), Item(1.5), Item(0.5, k)
turns, kept = 0, []
def change(by):
    nonlocal int1
    int1 = (int1 + by) % 11
    return int1
"""
END = """\
show((int0, int1, float0, float1, bool0, bool1, pair0, pair1, maybe0, maybe1, list0[:9], list1[:9]))
show((ints0, ints1, floats0, floats1, grid0, grid1, thing0.size, thing1.cost, kept[-3:]))
show((self.a, self.g, self.n, self.total, self.stack))
"""
_NAMED = ("int", "float", "bool", "pair", "maybe", "list", "ints", "floats", "grid", "thing")
_LEAVES = {"small": "k", "odd": "3", "index": "-1", "byte": "BYTES[k]", "some": "n[:k]"}


def _choices(text):
    return [choice.strip() for choice in re.split(r" \| |\n", text) if choice.strip()]


def _filled(template, generator, depth):
    def part(match):
        if match[2]:
            return f"{match[2]}{generator.randrange(2)}"
        kind = match[1]
        if depth > 0 and generator.random() < 0.65:
            return (
                f"({_filled(generator.choice(_choices(EXPRESSIONS[kind])), generator, depth - 1)})"
            )
        if kind == "int" and generator.random() < 0.3:
            return f"({generator.randint(-3, 9)})"
        return _LEAVES.get(kind) or f"{kind}{generator.randrange(2)}"

    return re.sub(rf"<({'|'.join(EXPRESSIONS)})>|\[({'|'.join(_NAMED)})\]", part, template)


def _statements(generator, depth, in_loop, count):
    for _ in range(count):
        if depth and generator.random() < 0.35:
            for header in _choices(generator.choice(_choices(BLOCKS)).replace("...", "\n")):
                yield _filled(header, generator, 2)
                inside = in_loop or header.startswith(("for", "while"))
                body = _statements(generator, depth - 1, inside, generator.randint(1, 3))
                yield from (f"    {line}" for line in body)
        elif in_loop and generator.random() < 0.15:
            yield _filled(f"if <bool>: {generator.choice(['break', 'continue'])}", generator, 1)
        else:
            yield _filled(generator.choice(_choices(STATEMENTS)), generator, 3)


def program(seed):
    return START + "\n".join(_statements(random.Random(seed), 2, False, 6)) + "\n" + END


def fuzz(folder, seeds, device):
    """The programs that differ or are refused, each with the reason."""
    found = {}
    for seed in seeds:
        try:
            found |= differences(folder, {seed: program(seed)}, device, tolerance=0, doubts=True)
        except CompileError as error:
            found[seed] = f"refused: {error}"
    return found


if __name__ == "__main__":
    device, first, seconds = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
    seed, deadline = first, time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as folder:
        while time.monotonic() < deadline:
            for reason in fuzz(folder, [seed], device).values():
                print(f"seed {seed}: {reason}", flush=True)
            seed += 1
            print(f"{seed - first} programs on {device}", file=sys.stderr, end="\r", flush=True)
