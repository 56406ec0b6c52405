"""`add_product` in LLVM's assembly language: a block of the sums stays in vector registers."""

from raydqn.kernels.intrinsics import TILE

_HEIGHTS = (6, 2, 1)  # of a block; the lower ones take the rows that are left over
_AHEAD = 16  # steps; a processor does not fetch ahead by itself down a matrix's column
_SHAPE = "i64 %rows, i64 %depth, i64 %down, i64 %across"  # the last two are the strides of `left`


def source(features: str) -> str:
    """For a processor with these features. A block takes three quarters of its registers."""
    width = TILE if "+avx512f" in features else 16
    calls = [
        f"%row{index + 1}.{column} = call i64 @blocks{height}(ptr %out, ptr %left, ptr %right, "
        f"{_SHAPE}, i64 {f'%row{index}.{column}' if index else 0}, i64 {column})"
        for column in range(0, TILE, width)
        for index, height in enumerate(_HEIGHTS)
    ]
    return "\n".join(
        [
            "\ndeclare void @llvm.prefetch.p0(ptr, i32, i32, i32)",
            f"declare {_fused(width)}({', '.join([_vector(width)] * 3)})",
            *(_blocks(height, width) for height in _HEIGHTS),
            f"define internal i1 @add_product(ptr %out, ptr %left, ptr %right, {_SHAPE}) {{",
            *calls,
            "ret i1 true\n}",
        ]
    )


def _vector(width: int) -> str:
    return f"<{width} x float>"


def _fused(width: int) -> str:
    return f"{_vector(width)} @llvm.fmuladd.v{width}f32"


def _blocks(height: int, width: int) -> str:
    """A function that takes whole blocks from row `first` on, and returns the next row."""
    vector = _vector(width)

    def each_row(lines: str) -> str:
        return "".join(lines.replace("#", str(row)) for row in range(height))

    load = each_row(f"""
  %index# = add i64 %row, #
  %start# = mul i64 %index#, %down
  %left# = getelementptr float, ptr %left, i64 %start#
  %out# = getelementptr [{TILE} x float], ptr %out, i64 %index#, i64 %column
  %old# = load {vector}, ptr %out#, align 4""")
    carry = each_row(f"\n  %sum# = phi {vector} [%old#, %block], [%new#, %step]")
    add = each_row(f"""
  %at# = getelementptr float, ptr %left#, i64 %offset
  %one# = load <1 x float>, ptr %at#, align 4
  %all# = shufflevector <1 x float> %one#, <1 x float> poison, <{width} x i32> zeroinitializer
  %new# = call {_fused(width)}({vector} %all#, {vector} %factors, {vector} %sum#)""")
    store = each_row(f"\n  store {vector} %new#, ptr %out#, align 4")
    return f"""
define internal i64 @blocks{height}(
    ptr %out, ptr %left, ptr %right, {_SHAPE}, i64 %first, i64 %column) noinline {{
begin:
  %ahead = mul i64 %across, {_AHEAD}
  br label %look
look:
  %row = phi i64 [%first, %begin], [%end, %done]
  %end = add i64 %row, {height}
  %fits = icmp sle i64 %end, %rows
  br i1 %fits, label %block, label %leave
block:{load}
  br label %step
step:
  %k = phi i64 [0, %block], [%next, %step]{carry}
  %offset = mul i64 %k, %across
  %place = getelementptr [{TILE} x float], ptr %right, i64 %k, i64 %column
  %factors = load {vector}, ptr %place, align 4{add}
  %soon = getelementptr float, ptr %at{height - 1}, i64 %ahead
  call void @llvm.prefetch.p0(ptr %soon, i32 0, i32 3, i32 1)
  %next = add i64 %k, 1
  %more = icmp slt i64 %next, %depth
  br i1 %more, label %step, label %done
done:{store}
  br label %look
leave:
  ret i64 %row
}}"""
