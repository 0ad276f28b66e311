"""The innermost loop of a matrix product: a tile of sums that stays in registers.

It is written in LLVM's own terms, because it is fast only as a function that is neither inlined nor
unrolled. Either of those runs out of address registers and loses a third of the speed.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tianshou_marl.net._fused._vectors import LANES, REGISTERS, multiply_add, repeated

TILE_ROWS = 6
#: So that the sums take three quarters of the registers.
TILE_COLUMNS = LANES * REGISTERS // 8

_BYTES = ir.IntType(8).as_pointer()


def _define_tile(module: Any, index: Any, columns: int) -> Any:
    """``out = start + left @ right`` for up to `TILE_ROWS` rows. Strides are in bytes, and depth is not 0."""
    kind = ir.FunctionType(ir.VoidType(), [_BYTES, index] * 4 + [index] * 3)
    function = cgutils.get_or_insert_function(module, kind, f"tile_{columns}")
    if not function.is_declaration:
        return function
    function.linkage = "internal"
    function.attributes.add("noinline")
    out, out_stride, left, left_stride, right, right_stride, start, start_stride = function.args[:8]
    left_step, last_row, depth = function.args[8:]
    entry, loop, end = (function.append_basic_block(name) for name in ("entry", "loop", "end"))
    builder, vector = ir.IRBuilder(entry), ir.VectorType(ir.FloatType(), columns)

    def at(base: Any, count: Any, stride: Any, pointee: Any = vector) -> Any:
        return builder.bitcast(builder.gep(base, [builder.mul(count, stride)]), pointee.as_pointer())

    # Past the last row, that row is computed again.
    rows = [index(i) for i in range(TILE_ROWS)]
    rows = [builder.select(builder.icmp_signed("<", row, last_row), row, last_row) for row in rows]
    firsts = [builder.load(at(start, row, start_stride), align=4) for row in rows]
    lefts = [at(left, row, left_stride, ir.IntType(8)) for row in rows]
    builder.branch(loop)

    builder.position_at_end(loop)
    k, sums = builder.phi(index), [builder.phi(vector) for _ in rows]
    shared = builder.load(at(right, k, right_stride), align=4)
    new_sums = []
    for row, old in zip(lefts, sums, strict=True):
        factor = builder.load(at(row, k, left_step, ir.FloatType()))
        new_sums.append(multiply_add(builder, repeated(builder, factor, columns), shared, old))
    next_k = builder.add(k, index(1))
    for variable, first, following in zip([k, *sums], [index(0), *firsts], [next_k, *new_sums], strict=True):
        variable.add_incoming(first, entry)
        variable.add_incoming(following, loop)
    again = builder.cbranch(builder.icmp_signed("!=", next_k, depth), loop, end)
    hints = module.add_metadata([function.name])
    hints.operands = (hints, module.add_metadata(["llvm.loop.unroll.disable"]))  # A loop's node lists itself.
    again.set_metadata("llvm.loop", hints)

    builder.position_at_end(end)
    for row, result in zip(rows, new_sums, strict=True):
        builder.store(result, at(out, row, out_stride), align=4)
    builder.ret_void()
    return function


def _tile_of_width(columns: int) -> Any:
    @intrinsic
    def tile(
        typing: Any, out: Any, left: Any, right: Any, start: Any, row: Any, column: Any, first: Any, stop: Any
    ) -> Any:
        """``out = start + left[:, first:stop] @ right[first:stop]``, in the tile at ``[row, column]``."""

        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            out, left, right, start = (
                context.make_array(kind)(context, builder, value)
                for kind, value in zip(signature.args[:4], arguments[:4], strict=True)
            )
            row, column, first, stop = arguments[4:]
            index = row.type

            def corner(matrix: Any, row: Any, column: Any) -> list[Any]:
                """The address of an element, and the row stride, which is 0 if a lone row stands for all."""
                down, across = cgutils.unpack_tuple(builder, matrix.strides)
                lone = builder.icmp_signed("==", builder.extract_value(matrix.shape, 0), index(1))
                down = builder.select(lone, index(0), down)
                offset = builder.add(builder.mul(row, down), builder.mul(column, across))
                return [builder.gep(builder.bitcast(matrix.data, _BYTES), [offset]), down]

            places = (out, row, column), (left, row, first), (right, first, column), (start, row, column)
            last_row = builder.sub(builder.extract_value(out.shape, 0), builder.add(row, index(1)))
            sizes = [builder.extract_value(left.strides, 1), last_row, builder.sub(stop, first)]
            corners = [part for place in places for part in corner(*place)]
            builder.call(_define_tile(builder.module, index, columns), corners + sizes)

        return types.void(out, left, right, start, *[types.intp] * 4), lower

    return tile


wide_tile, narrow_tile = _tile_of_width(TILE_COLUMNS), _tile_of_width(LANES)
