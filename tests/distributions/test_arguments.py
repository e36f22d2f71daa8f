import _thread
import math
import signal
import sys
import threading
import time

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hbtorch import sample_truncated_mvn
from hbtorch.distributions import devices
from tests.truth import assert_mean

ZERO, EYE = torch.zeros(2).double(), torch.eye(2).double()
OPPOSED = torch.tensor([[1.0, 1.0], [-1.0, -1.0]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lower": 1, "upper": 0}, "empty"),
        ({"lower": torch.tensor([0, math.inf])}, "empty.*infinity in row 1"),
        ({"lower": torch.ones(2), "upper": torch.ones(2), "A": OPPOSED}, "empty: row 0"),
        ({"mean": ZERO - 1e10, "lower": 0}, "float64 cannot resolve"),
        ({"mean": ZERO.to("meta"), "covariance": EYE.to("meta")}, "CPU or on CUDA.*meta"),
        ({"covariance": torch.tensor([[1, 1.001], [1.001, 1]])}, "not positive semi-definite"),
        ({"lower": torch.tensor([1.0, 0.0]), "A": OPPOSED}, "empty or flat"),
        ({"lower": 0, "A": OPPOSED}, "empty or flat"),
        (
            {"lower": torch.tensor([[-1, -1], [-1, -1], [1, 1]]), "A": OPPOSED},
            "empty.*batch entry 2",
        ),
        ({"lower": 0, "covariance": OPPOSED.T @ OPPOSED * (2 * EYE - 1)}, "empty or flat"),
        ({"lower": 1, "covariance": torch.diag(torch.tensor([1.0, 0.0]))}, "empty: row 1"),
        ({"covariance": 2 - EYE}, "not positive semi-definite"),
        ({"covariance": torch.stack([EYE, 2 - EYE])}, "not a covariance.*batch entry 1"),
        ({"covariance": torch.ones(2, 2).triu()}, "not symmetric"),
        ({"covariance": -EYE}, "diagonal is negative"),
        ({"covariance": torch.eye(3)}, r"\(2,\) and \(3, 3\)"),
        ({"mean": torch.tensor([0, math.nan])}, "mean holds NaN.*row 1"),
        ({"lower": math.nan}, "lower holds NaN"),
        ({"lower": torch.zeros(3)}, "lower must be ... x 2"),
        ({"A": torch.ones(4, 3)}, "A must be"),
        ({"A": torch.ones(20_000, 2)}, "limited to 16,384"),
        ({"mean": torch.zeros(3, 2), "lower": torch.zeros(4, 2)}, "do not broadcast"),
        ({"mean": ZERO.half(), "covariance": EYE.half()}, "float32 or float64"),
        ({"num_samples": 0}, "num_samples"),
        ({"num_samples": 10**10}, "at most"),
        ({"num_chains": 1.5}, "num_chains"),
        ({"method": "gibbs"}, "method must be one of"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        sample_truncated_mvn(**{"mean": ZERO, "covariance": EYE} | changes)


def test_seeds():
    def draw(seed=None):
        return sample_truncated_mvn(ZERO, EYE, 0, num_samples=5, seed=seed)

    first = draw()
    assert not torch.equal(first, draw())
    torch.manual_seed(0)
    assert torch.equal(first, draw())
    assert torch.equal(draw(3), draw(3))
    assert not torch.equal(draw(3), draw(4))


@pytest.mark.parametrize("method", ["hmc", "tilting"])
def test_threads_do_not_change_the_draws(method):
    problem = torch.zeros(20), torch.eye(20), 0
    alone = sample_truncated_mvn(*problem, num_samples=5000, seed=0, method=method)
    torch.set_num_threads(3)
    try:
        assert torch.equal(
            alone, sample_truncated_mvn(*problem, num_samples=5000, seed=0, method=method)
        )
    finally:
        torch.set_num_threads(1)


def test_each_chain_is_consecutive():
    short, long = (
        sample_truncated_mvn(ZERO, EYE, 0, num_samples=n, num_chains=3, seed=0, method="hmc")
        for n in (7, 30)
    )
    for prefix, chain in zip(short.tensor_split(3), long.tensor_split(3), strict=True):
        assert torch.equal(prefix, chain[: len(prefix)])


def test_constant_coordinate_and_empty_batch():
    draws = sample_truncated_mvn(ZERO + 1, torch.diag(torch.tensor([1.0, 0.0])), 0, num_samples=50)
    assert (draws[:, 1] == 1).all()
    assert draws[:, 0].std() > 0.3
    assert sample_truncated_mvn(torch.zeros(0, 2), EYE, 0, num_samples=3).shape == (3, 0, 2)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 10**6),
    size=st.integers(1, 6),
    rank=st.integers(1, 8),
    rows=st.integers(1, 25),
    decades=st.integers(-6, 6),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_any_region_around_a_reachable_point_is_sampled(seed, size, rank, rows, decades, dtype):
    rng, unit = np.random.default_rng(seed), 10.0**decades
    root, A = unit * rng.standard_normal((size, rank)), rng.standard_normal((rows, size))
    values = A @ root @ (2 * rng.standard_normal(rank))
    lower, upper = (values + side * unit * rng.choice([0.05, 1, np.inf], rows) for side in (-1, 1))
    mean, covariance, lower, upper, A = (
        torch.tensor(v, dtype=dtype) for v in (np.zeros(size), root @ root.T, lower, upper, A)
    )
    draws = sample_truncated_mvn(mean, covariance, lower, upper, A=A, num_samples=20, seed=seed)
    assert ((draws @ A.T >= lower) & (draws @ A.T <= upper)).all()
    assert len(draws.unique(dim=0)) > 15


@pytest.mark.parametrize("number_format", ["{:.6f}", "{:.6g}", "{:.4f}"])
@pytest.mark.parametrize(("size", "scale"), [(3, 1), (5, 0.3), (40, 30)])
def test_printed_singular_covariance_is_accepted(number_format, size, scale):
    root = scale * torch.randn(size, 2).double()
    rows = (root @ root.T).tolist()
    printed = [[float(number_format.format(value)) for value in row] for row in rows]
    covariance = torch.tensor(printed, dtype=torch.float64)
    draws = sample_truncated_mvn(0 * root[:, 0], covariance, num_samples=4000)
    assert_mean(draws[:, 0] * draws[:, 1], covariance[0, 1])


def test_cuda_without_triton_names_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(ImportError, match="triton package"):
        devices.uses_triton(torch.device("cuda"))


@pytest.mark.parametrize("thread_count", [1, 2])
def test_keyboard_interrupt_stops_a_long_call(thread_count):
    identity = torch.eye(300).double()
    ordering = {"lower": 0, "A": identity.diff(dim=0), "num_chains": 2, "method": "hmc"}
    sample_truncated_mvn(ZERO, EYE, 0)  # Compiles the kernel.
    threads_before, timer = threading.active_count(), threading.Timer(1, _thread.interrupt_main)
    torch.set_num_threads(thread_count)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job has none.
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            start = time.monotonic()
            sample_truncated_mvn(0 * identity[0], identity, **ordering, num_samples=20_000)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
        torch.set_num_threads(1)
    assert time.monotonic() - start < 10  # The whole call takes minutes.
    timer.join()
    assert threading.active_count() == threads_before


@pytest.mark.parametrize("method", ["hmc", "tilting"])
def test_progress_bar_does_not_change_the_draws(capsys, method):
    options = {"num_samples": 700, "seed": 0, "method": method}
    expected = sample_truncated_mvn(ZERO, EYE, 0, **options)
    assert not capsys.readouterr().err
    assert torch.equal(sample_truncated_mvn(ZERO, EYE, 0, **options, progress=True), expected)
    assert "700/700" in capsys.readouterr().err
