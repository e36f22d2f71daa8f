"""The Triton kernels compile for an H100, and HMC's follows the right path."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.optimize import brentq

triton = pytest.importorskip("triton")


def compile_for_sm90():
    from triton.backends.compiler import GPUTarget

    from hbtorch.distributions.mcmc.triton_kernel import run_chains
    from hbtorch.distributions.sequential.triton_kernel import run_rows

    integers = ("pairs_ptr", "max_reflections_ptr", "sweeps_ptr")
    integers += ("reflections_ptr", "rejections_ptr", "max_impact_ptr")
    flags = ("CONE", "TWO_SIDED", "SOFT", "IMPLICIT", "GIBBS", "BLOCK")
    for dtype, settings, warps in [
        ("fp32", (True, False, False, False, False, 128), 1),
        ("fp32", (False, True, True, False, False, 32), 1),
        ("fp64", (False, False, True, True, False, 1024), 4),
        ("fp64", (False, True, True, False, True, 64), 1),
        ("fp64", (False, False, False, False, True, 64), 1),
    ]:
        signature = {param.name: param.annotation_type for param in run_chains.params}
        assert signature["seed"] == "i64"  # Seeds have 62 bits, and the interpreter takes any.
        signature |= {name: f"*{dtype}" for name in signature if name.endswith("_ptr")}
        signature |= dict.fromkeys(("path_tangent_ptr", "directions_ptr", "duals_ptr"), "*fp64")
        signature |= dict.fromkeys(integers, "*i64") | dict.fromkeys(flags, "constexpr")
        constants = dict(zip(flags, settings, strict=True))
        if constants["BLOCK"] == 32:  # A launch turns arguments that equal 1 into constants.
            constants |= {"size": 1, "bound_count": 1}
            signature |= {"size": "constexpr", "bound_count": "constexpr"}
        source = triton.compiler.ASTSource(run_chains, signature, constants)
        options = {"num_warps": warps, "enable_fp_fusion": True}
        compiled = triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)
        assert "sm_90" in compiled.asm["ptx"]
        assert compiled.asm["cubin"]

    signature = {param.name: param.annotation_type for param in run_rows.params}
    signature |= {name: "*fp64" for name in signature if name.endswith("_ptr")}
    source = triton.compiler.ASTSource(run_rows, signature | {"BLOCK": "constexpr"}, {"BLOCK": 256})
    assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]


def test_triton_kernel_compiles_for_sm90(pytestconfig):
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.distributions.mcmc.test_triton_kernel"]
    result = subprocess.run(
        command, env=environment, cwd=pytestconfig.rootpath, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-3000:]


def compute_reference_path(position, velocity, covariance, lower, upper, heights):
    """Exact HMC with the hits found by scanning and bisection."""

    def move(t):
        return position * np.cos(t) + velocity * np.sin(t)

    def compute_slack(t):
        return sides * np.minimum(move(t) - lower, upper - move(t))

    remaining, sides = np.pi / 2, np.where((lower < position) & (position < upper), 1, -1)
    while True:
        times = np.linspace(1e-9, remaining, 5000)
        has_crossed = compute_slack(times[:, None]).min(1) < 0
        if not has_crossed.any():
            return move(remaining)
        step = has_crossed.argmax()
        t = brentq(lambda t: compute_slack(t).min(), times[step - 1], times[step], xtol=1e-15)
        j, remaining = compute_slack(t).argmin(), remaining - t
        position, velocity = move(t), velocity * np.cos(t) - position * np.sin(t)
        square = velocity[j] ** 2 - 2 * sides[j] * heights[j] * covariance[j, j]
        outgoing = -velocity[j]
        if square > 0:
            outgoing, sides[j] = np.sign(velocity[j]) * np.sqrt(square), -sides[j]
        velocity = velocity + (outgoing - velocity[j]) / covariance[j, j] * covariance[j]


@pytest.mark.parametrize("backend", ["triton"], indirect=True)
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-3)], ids=str
)
@pytest.mark.parametrize(
    ("low", "high", "height"),
    [(0, np.inf, None), (-0.3, np.inf, None), (0.2, 1.5, None), (0, np.inf, 1), (0.2, 1.5, 1)],
)
def test_triton_path_matches_a_plain_reference(
    backend, monkeypatch, dtype, tolerance, low, high, height
):
    from hbtorch.distributions.mcmc import Target, triton_kernel
    from hbtorch.distributions.mcmc.target import Moves, Schedule

    rng, size, chains = np.random.default_rng(0), 37, 2
    factor = rng.standard_normal((2 * size, size)) / np.sqrt(2 * size)
    covariance, start = factor.T @ factor, rng.uniform(0.3, 1.4, (chains, size))
    velocities = rng.standard_normal((chains, 2 * size)) @ factor
    lower, upper = np.full(size, float(low)), np.full(size, high)
    heights = np.full(size, np.inf)
    if height:
        heights[::2], start[:, :8:2] = height, [-0.5, -0.1, 1.7, 2]
        lower[1], upper[1] = -np.inf, np.inf
    *parts, state, fixed_velocities = (
        backend.tensor(v.copy(), dtype)[None]
        for v in (lower, upper, covariance, factor, start, velocities)
    )
    monkeypatch.setattr(triton_kernel, "draw_velocities", lambda *_: fixed_velocities)
    target = Target(*parts, step_heights=height and backend.tensor(heights)[None])
    moves = Moves.create_hmc(target, backend.tensor([1000], torch.long))
    run = triton_kernel.advance_chains(target, moves, Schedule(0, 1), state, 0)
    expected = [
        compute_reference_path(*pair, covariance, lower, upper, heights)
        for pair in zip(start, velocities, strict=True)
    ]
    assert (run.reflections > 5).all()
    np.testing.assert_allclose(run.draws[:, 0, 0].cpu(), expected, atol=tolerance)


@pytest.mark.parametrize("backend", ["triton"], indirect=True)
def test_triton_launches_split_without_losing_draws(backend, monkeypatch):
    from hbtorch import sample_truncated_mvn
    from hbtorch.distributions.mcmc import triton_kernel

    monkeypatch.setattr(triton_kernel, "VELOCITIES_PER_LAUNCH", 20)
    zero = backend.tensor([0, 0])
    draws = sample_truncated_mvn(
        zero, backend.tensor(np.eye(2)), 0, num_samples=21, num_chains=3, method="hmc"
    )
    assert ((draws > 0) & (draws < 6)).all()
    assert draws.unique().numel() == 42


if __name__ == "__main__":
    compile_for_sm90()
