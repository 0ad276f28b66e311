"""A whole step of `MuonAdam` in one call, since PyTorch's overhead would outweigh its small operations."""

from typing import Any

import numpy as np
from numba import carray, types

from tianshou_marl.net.kernels._compile import Out, intrinsic, kernel, subroutine
from tianshou_marl.net.kernels._matrices import multiply, scratch, transpose, zeros
from tianshou_marl.net.kernels._rows import copy
from tianshou_marl.net.kernels._vectors import LANES, fma, load, splat, store, total

_FLOAT, _FLOATS = types.float32, types.Array(types.float32, 1, "C")
# The means of a unit that gets no gradient fade into subnormal numbers, with which Intel's processors compute
# dozens of times more slowly. Beside the floor of 1e-8, a mean this small moves nothing.
_FADED = np.float32(1e-16)


@intrinsic
def _pointer(typing: Any, address: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(_FLOAT)(address), lower


@subroutine(Out, types.intp, _FLOAT, _FLOAT, _FLOAT)
def _orthogonalize(matrix: Any, steps: int, a: float, b: float, c: float) -> None:
    """``X = (a + b XXᵀ + c (XXᵀ)²) X`` ``steps`` times, in place. A tall ``matrix`` is Xᵀ."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    short, long = min(matrix.shape), max(matrix.shape)
    x, spare, x_t = zeros(short, long), scratch(short, long), zeros(long, short)
    gram, factor, nothing = scratch(short, short), scratch(short, short), zeros(1, long)
    if is_tall:
        transpose(x, matrix)
    else:
        copy(x[:, :long], matrix)
    for _ in range(steps):
        transpose(x_t, x[:, :long])
        multiply(gram, x[:, :long], x_t, nothing)
        multiply(factor, gram[:, :short], gram, nothing)
        for row in range(short):
            for column in range(0, gram.shape[1], LANES):
                terms = splat(b) * load(gram, row, column) + splat(c) * load(factor, row, column)
                store(factor, row, column, terms)
            factor[row, row] += a
        multiply(spare, factor[:, :short], x, nothing)
        x, spare = spare, x
    if is_tall:
        transpose(matrix, x[:, :long])
    else:
        copy(matrix, x[:, :long])


@subroutine(Out, _FLOAT)
def _normalize(matrix: Any, floor: float) -> None:
    squares = 0.0
    for row in range(len(matrix)):
        summed = splat(0.0)
        for j in range(0, matrix.shape[1], LANES):
            summed = fma(load(matrix, row, j), load(matrix, row, j), summed)
        squares += total(summed)
    norm = floor if squares < floor * floor else np.sqrt(squares)
    for row in range(len(matrix)):
        for j in range(0, matrix.shape[1], LANES):
            store(matrix, row, j, load(matrix, row, j) / norm)


@subroutine(_FLOATS, _FLOATS, _FLOATS, _FLOAT)
def _look_ahead(ahead: Any, gradient: Any, mean: Any, momentum: float) -> None:
    """Move the ``mean``, and give Nesterov's direction."""
    for i in range(len(mean)):
        moved = mean[i] + (np.float32(1) - momentum) * (gradient[i] - mean[i])
        mean[i] = np.float32(0) if abs(moved) < _FADED else moved
        ahead[i] = gradient[i] + momentum * (mean[i] - gradient[i])


@subroutine(_FLOATS, _FLOATS, _FLOAT, _FLOAT)
def _move(parameter: Any, direction: Any, kept: float, size: float) -> None:
    for i in range(len(parameter)):
        parameter[i] = kept * parameter[i] - size * direction[i]


@kernel(types.Array(types.int64, 2, "C"), types.Array(_FLOAT, 2, "C"), *[_FLOAT] * 6, types.intp)
def muon_adam_step(
    places: Any,
    rates: Any,
    momentum: float,
    forgetting: float,
    floor: float,
    a: float,
    b: float,
    c: float,
    passes: int,
) -> None:
    """Step each parameter, which has a row in both tables. Nothing here checks the addresses.

    ``places`` holds the addresses of the parameter, its gradient, their mean and their mean square, and then
    its size and its height as a matrix, or 0 for Adam's step. ``rates`` holds the share of the parameter that
    weight decay leaves, and the size of the step.
    """
    for i in range(len(places)):
        size, height = places[i, 4], places[i, 5]
        parameter, gradient = carray(_pointer(places[i, 0]), size), carray(_pointer(places[i, 1]), size)
        mean, direction = carray(_pointer(places[i, 2]), size), np.empty(size, np.float32)
        _look_ahead(direction, gradient, mean, momentum)
        if height:
            width = size // height
            matrix, padded = direction.reshape(height, width), zeros(height, width)
            copy(padded, matrix)
            _normalize(padded, floor)
            _orthogonalize(padded[:, :width], passes, a, b, c)
            copy(matrix, padded[:, :width])
        else:
            square = carray(_pointer(places[i, 3]), size)
            for j in range(size):
                moved = square[j] + forgetting * (gradient[j] * gradient[j] - square[j])
                square[j] = np.float32(0) if moved < _FADED * _FADED else moved
                direction[j] = mean[j] / (np.sqrt(square[j]) + floor)
        _move(parameter, direction, rates[i, 0], rates[i, 1])
