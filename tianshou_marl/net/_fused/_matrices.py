"""Matrix products for operands that fit in the cache, and the small operations around them.

A BLAS first copies both operands into a layout of its own, which at a width of 64 takes a large share
of the time. These read them where they lie. The width of every result is a multiple of `LANES`.
"""

from typing import Any

import numpy as np
from numba import types

from tianshou_marl.net._fused._activations import relu, through_relu
from tianshou_marl.net._fused._compile import In, Out, kernel, subroutine
from tianshou_marl.net._fused._tiles import TILE_COLUMNS, TILE_ROWS, narrow_tile, wide_tile
from tianshou_marl.net._fused._vectors import LANES, load, splat, store, transpose_square

_LINE = 16  # floats in a cache line
# So many rows of the right operand stay in the cache while the left one passes by.
_DEPTH = 192


@kernel(Out, In, In, In)
def multiply(out: Any, left: Any, right: Any, start: Any) -> None:
    """``out = start + left @ right``. ``start`` may be one row or ``out``; ``left`` may be a transpose."""
    depth, width = left.shape[1], out.shape[1]
    wide = width - width % TILE_COLUMNS
    passes = -(-depth // _DEPTH)
    for i in range(passes):
        first, stop = depth * i // passes, depth * (i + 1) // passes
        for row in range(0, len(out), TILE_ROWS):
            for column in range(0, wide, TILE_COLUMNS):
                wide_tile(out, left, right, start, row, column, first, stop)
            for column in range(wide, width, LANES):
                narrow_tile(out, left, right, start, row, column, first, stop)
        start = out


@kernel(Out, In)
def transpose(out: Any, source: Any) -> None:
    """Write ``source.T`` to the top left of ``out``."""
    height, width = source.shape
    whole_rows, whole_columns = height - height % LANES, width - width % LANES
    for row in range(0, whole_rows, LANES):
        for column in range(0, whole_columns, LANES):
            transpose_square(source, row, column, out)
    for row in range(height):
        for column in range(whole_columns if row < whole_rows else 0, width):
            out[column, row] = source[row, column]


@kernel(Out, In)
def add_rows(out: Any, rows: Any) -> None:
    """``out[0] += rows.sum(0)``."""
    for row in range(len(rows)):
        for column in range(0, out.shape[1], LANES):
            store(out, 0, column, load(out, 0, column) + load(rows, row, column))


@subroutine(Out, In)
def add(out: Any, other: Any) -> None:
    for row in range(len(out)):
        for column in range(0, out.shape[1], LANES):
            store(out, row, column, load(out, row, column) + load(other, row, column))


@kernel(Out, In)
def rectify(out: Any, inputs: Any) -> None:
    for row in range(len(out)):
        for column in range(0, out.shape[1], LANES):
            store(out, row, column, relu(load(inputs, row, column)))


@kernel(Out, In, In)
def rectify_backward(d_inputs: Any, d_out: Any, out: Any) -> None:
    for row in range(len(d_inputs)):
        for column in range(0, d_inputs.shape[1], LANES):
            store(d_inputs, row, column, through_relu(load(out, row, column), load(d_out, row, column)))


@kernel(types.intp, types.intp)
def scratch(rows: int, columns: int) -> Any:
    """An uninitialised matrix whose rows begin at a cache line, with the width rounded up to `LANES`.

    The gap after each row also keeps a column from crowding into a few sets of the cache.
    """
    memory = np.empty((rows, columns + -columns % _LINE + _LINE), np.float32)
    first = -np.intp(memory.ctypes.data // 4) % _LINE
    return memory[:, first : first + columns + -columns % LANES]


@kernel(types.intp, types.intp)
def zeros(rows: int, columns: int) -> Any:
    out = scratch(rows, columns)
    for row in range(rows):
        for column in range(0, out.shape[1], LANES):
            store(out, row, column, splat(0.0))
    return out


@kernel(In)
def transposed(source: Any) -> Any:
    """``source.T``, widened with zeros to a multiple of `LANES`."""
    height, width = source.shape
    out = zeros(width, height) if height % LANES else scratch(width, height)
    transpose(out, source)
    return out
