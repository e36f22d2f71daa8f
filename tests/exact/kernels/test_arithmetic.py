"""The int64 kernels, and their GMP fallbacks, against Python's integers and SymPy."""

import random

import numpy as np
import pytest
import sympy

from exact_polytope.geometry.integers import multiply_transposed, solve_systems, to_integer_array
from exact_polytope.kernels.arithmetic import OVERFLOW, divide_minor


def draw_integer(rng, bits):
    return rng.getrandbits(bits) * rng.choice([1, -1])


def test_division_is_exact_or_reports_overflow():
    rng, long_count = random.Random(0), 0
    for _ in range(20_000):
        a, b, c, d, divisor = (draw_integer(rng, rng.randint(1, 61)) for _ in range(5))
        if rng.random() < 0.3:  # The products nearly cancel.
            c, d = a, b // 2 * 2
        expected = divmod(a * b - c * d, abs(divisor) or 1)
        result = divide_minor(a, b, c, d, abs(divisor) or 1)
        if result[0] == OVERFLOW:
            assert abs(expected[0]) > 2**58 or abs(a * b) + abs(c * d) > 2**109
        else:
            assert result == expected
            assert abs(result[0]) < 2**61
            long_count += abs(a * b) > 2**64
    assert long_count > 1000


@pytest.mark.parametrize("bits", [1, 2, 8, 12, 16, 25, 31, 32, 48, 61, 63, 200])
def test_products_and_solutions_match_sympy(bits):
    rng = random.Random(bits)
    for size in [1, 2, 3, 4, 5] * 4:
        rows = [[draw_integer(rng, bits) for _ in range(size)] for _ in range(size + 1)]
        rows[rng.randrange(size)] = [0] * (size - 1) + [-1]
        matrix, target = sympy.Matrix(rows[:-1]), sympy.Matrix(rows[-1])
        vectors, targets = to_integer_array(rows[:-1]), to_integer_array(rows[-1:])
        assert list(map(int, multiply_transposed(vectors, targets).flat)) == list(matrix * target)
        if expected := abs(matrix.det()):
            (determinant,), solution = solve_systems(vectors, np.arange(size)[None], targets)
            assert int(determinant) == expected
            assert matrix.T * sympy.Matrix(list(map(int, solution.flat))) == expected * target
