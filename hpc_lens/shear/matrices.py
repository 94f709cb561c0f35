"""Compiled algebra on the small matrices of one band, where LAPACK's overhead would dominate."""

import numpy as np

from hpc_lens.arrays import Floats
from hpc_lens.jit import kernel


@kernel
def cholesky(matrix: Floats, shift: float) -> Floats:
    """The lower factor of matrix + shift I. A pivot that is not positive gives a zero column."""
    p = len(matrix)
    lower = np.zeros((p, p))
    for j in range(p):
        pivot = matrix[j, j] + shift
        for k in range(j):
            pivot -= lower[j, k] ** 2
        if pivot > 0:
            lower[j, j] = np.sqrt(pivot)
            for i in range(j + 1, p):
                total = matrix[i, j]
                for k in range(j):
                    total -= lower[i, k] * lower[j, k]
                lower[i, j] = total / lower[j, j]
    return lower


@kernel
def invert_lower(lower: Floats) -> Floats:
    """The inverse of a lower factor. Its zero columns give zero rows."""
    p = len(lower)
    inverse = np.zeros((p, p))
    for i in range(p):
        if lower[i, i] > 0:
            inverse[i, i] = 1 / lower[i, i]
            for j in range(i):
                total = 0.0
                for k in range(j, i):
                    total -= lower[i, k] * inverse[k, j]
                inverse[i, j] = total * inverse[i, i]
    return inverse


@kernel
def multiply(left: Floats, right: Floats) -> Floats:
    p = len(left)
    result = np.zeros((p, p))
    for i in range(p):
        for j in range(p):
            for k in range(p):
                result[i, j] += left[i, k] * right[k, j]
    return result


@kernel
def transpose(matrix: Floats) -> Floats:
    return corner(matrix.T, len(matrix))


@kernel
def corner(matrix: Floats, size: int) -> Floats:
    """A contiguous copy of the leading block."""
    block = np.empty((size, size))
    for i in range(size):
        for j in range(size):
            block[i, j] = matrix[i, j]
    return block


@kernel
def invert(matrix: Floats, shift: float) -> Floats:
    """The inverse of matrix + shift I, which must be positive definite."""
    root = invert_lower(cholesky(matrix, shift))
    return multiply(transpose(root), root)


@kernel
def log_correlation(matrix: Floats) -> float:
    """ln of the determinant of the correlation matrix; -inf unless positive definite."""
    lower = cholesky(matrix, 0.0)
    total = 0.0
    for i in range(len(matrix)):
        if not lower[i, i] > 0:
            return -np.inf
        total += np.log(lower[i, i] ** 2 / matrix[i, i])
    return total


@kernel
def log_wisharts(powers: Floats, scatter: Floats, counts: Floats) -> float:
    """ln p(u | C), less a constant, for bands of n vectors u ~ N(0, C + I) with S = sum u u^T."""
    total = 0.0
    for band in range(len(powers)):
        root = invert_lower(cholesky(powers[band], 1.0))
        for i in range(len(root)):
            total += counts[band] * np.log(root[i, i])
            for j in range(i + 1):
                for k in range(i + 1):
                    total -= 0.5 * root[i, j] * scatter[band, j, k] * root[i, k]
    return total
