"""Properties that hold for every region. Small coefficients make degenerate cases common."""

import operator
from itertools import product
from math import prod

import numpy as np
import sympy
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sympy import Piecewise, Rational

from exact_polytope import XADD, Polytope, PreferencePosterior, integrate
from exact_polytope.geometry.polyhedron import Polyhedron
from exact_polytope.symbolic.nodes import Branch

quick_settings = settings(max_examples=60, derandomize=True, deadline=None, database=None)
SYMBOLS = sympy.symbols("x y z t")
X, Y, Z, _ = SYMBOLS
small_integers = st.integers(-2, 2)


def vectors(size, entries=small_integers):
    return st.lists(entries, min_size=size, max_size=size)


@st.composite
def regions(draw):
    """A and b for a box with a few cuts."""
    size = draw(st.integers(1, 4))
    cuts = draw(st.lists(st.tuples(vectors(size), st.integers(-1, 3)), max_size=4))
    A = [*np.eye(size, dtype=int).tolist(), *(-np.eye(size, dtype=int)).tolist()]
    return A + [a for a, _ in cuts], [1] * size + [2] * size + [b for _, b in cuts]


def polynomials(size):
    term = st.tuples(st.integers(1, 3), vectors(size, st.integers(0, 2)))
    return st.lists(term, min_size=1, max_size=3).map(
        lambda terms: sum(c * prod(map(pow, SYMBOLS, powers)) for c, powers in terms)
    )


def forms(size):
    return st.builds(
        lambda a, b: sum(map(operator.mul, a, SYMBOLS)) + b, vectors(size), small_integers
    )


def case_statements(size):
    relations = st.sampled_from([sympy.Lt, sympy.Le, sympy.Gt, sympy.Ge, sympy.Eq, sympy.Ne])
    tests = st.builds(lambda relation, form: relation(form, 0), relations, forms(size))
    conditions = (
        tests | st.builds(sympy.And, tests, tests, tests) | st.builds(sympy.Or, tests, tests)
    )
    cases = st.lists(st.tuples(forms(size), conditions), min_size=1, max_size=2)
    return st.builds(lambda given, last: Piecewise(*given, (last, True)), cases, forms(size))


@quick_settings
@given(regions(), st.data())
def test_diagrams_and_geometry_agree(region, data):
    A, b = region
    symbols = SYMBOLS[: len(A[0])]
    integrand = data.draw(polynomials(len(symbols)))
    inside = sympy.And(*[np.dot(a, symbols) <= limit for a, limit in zip(A, b, strict=True)])
    order = data.draw(st.permutations(symbols))
    cases = Piecewise((integrand, inside), (0, True))
    expected = Polytope(A, b).integrate(integrand, symbols)
    assert integrate(cases, *order) == expected
    assert integrate(integrate(cases, *order[:-1]), order[-1]) == expected


@quick_settings
@given(regions(), st.data())
def test_the_halves_of_a_cut_add_up(region, data):
    polytope = Polytope(*region)
    size = polytope.dimension
    a, b, integrand = data.draw(
        st.tuples(vectors(size).filter(any), small_integers, polynomials(size))
    )
    total = polytope.integrate(integrand, SYMBOLS[:size])
    halves = polytope.cut(a, b), polytope.cut(np.negative(a), -b)
    assert sum(half.integrate(integrand, SYMBOLS[:size]) for half in halves) == total


@quick_settings
@given(regions(), st.data())
def test_affine_maps_scale_volume(region, data):
    A, b = map(sympy.Matrix, region)
    entries = st.integers(-(bound := data.draw(st.sampled_from([2, 10**4, 10**20]))), bound)
    M = sympy.Matrix(data.draw(vectors(A.cols, vectors(A.cols, entries))))
    shift = sympy.Matrix(data.draw(vectors(A.cols, entries)))
    assume(M.det())
    original, preimage = Polytope(A, b), Polytope(A * M, b - A * shift)
    assert preimage.volume() * abs(M.det()) == original.volume()
    assert preimage.redundant_constraints() == original.redundant_constraints()
    if original.volume():
        assert tuple(M * sympy.Matrix(preimage.centroid()) + shift) == original.centroid()


@quick_settings
@given(regions())
def test_redundant_constraints_can_be_removed_together(region):
    A, b = region
    polytope = Polytope(A, b)
    kept = sorted(set(range(len(A))) - set(polytope.redundant_constraints()))
    irredundant = Polytope([A[i] for i in kept], [b[i] for i in kept])
    assert irredundant.vertices() == polytope.vertices()
    assert irredundant.redundant_constraints() == []


@settings(quick_settings, max_examples=40)
@given(case_statements(2), case_statements(2))
def test_operations_are_pointwise_even_on_boundaries(f, g):
    left, right = XADD(f), XADD(g)
    results = {
        operator.add: left + right,
        operator.sub: left - right,
        operator.mul: left * right,
        max: left.max(right),
        min: left.min(right),
    }
    expression = results[operator.add].to_sympy()
    for values in product([-1, 0, Rational(1, 2), 1], repeat=2):
        point = dict(zip((X, Y), map(sympy.S, values), strict=True))
        u, v = f.xreplace(point), g.xreplace(point)
        assert expression.xreplace(point) == u + v
        for operation, result in results.items():
            assert result.evaluate(point) == operation(u, v)


@quick_settings
@given(case_statements(2), case_statements(2))
def test_every_path_is_feasible_and_in_order(f, g):
    diagram = XADD(f).max(g) * f
    pending = [(diagram._root, Polyhedron.create_space(diagram._ring.ngens))]
    while pending:
        node, region = pending.pop()
        assert not region.is_empty
        if isinstance(node, Branch):
            assert node.high is not node.low
            for child, outcome in ((node.high, True), (node.low, False)):
                assert not isinstance(child, Branch) or child.decision > node.decision
                pending.append((child, region.cut(*node.decision.get_half_space(outcome))))


@settings(quick_settings, max_examples=40)
@given(case_statements(3))
def test_integrating_commutes_with_fixing_the_free_variables(f):
    marginal = integrate(f, (X, -1, Z))
    for values in product([-1, 0, 1], repeat=2):
        point = dict(zip((Y, Z), map(sympy.S, values), strict=True))
        assert marginal.xreplace(point) == integrate(f.xreplace(point), (X, -1, point[Z]))


@quick_settings
@given(st.sampled_from([0, "1/2"]), st.sampled_from([0, "1/10"]), st.data())
def test_evidence_is_the_product_of_predictions(epsilon, flip, data):
    size = data.draw(st.integers(1, 3))
    posterior, expected = PreferencePosterior(size, 1, epsilon, flip), 1
    for a in data.draw(st.lists(vectors(size).filter(any), max_size=4)):
        probabilities = dict(
            zip(("a", "b", "tie"), posterior.probability(a, [0] * size), strict=True)
        )
        assert sum(probabilities.values()) == 1
        answer = data.draw(
            st.sampled_from([answer for answer in probabilities if probabilities[answer]])
        )
        expected *= probabilities[answer] * (1 + posterior.flip if epsilon else 1)
        posterior = posterior.update(a, [0] * size, answer)
    assert posterior.evidence() == expected
