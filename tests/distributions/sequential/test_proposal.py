"""The kernels' inverse distribution function, against SciPy."""

import numpy as np
import torch
from scipy import special, stats

from hbtorch.distributions.sequential.proposal import draw_sequentially

FAR = 1e18
INTERVALS = [(-FAR, FAR), (0, FAR), (-FAR, -3), (-FAR, 7), (-50, FAR), (300, FAR), (1e4, FAR)]
INTERVALS += [(-1, 2), (-2, 1), (5, 6), (-41, -40), (0.5, 0.5001), (0.5, 0.500001)]
UNIFORMS = [1e-9, 0.01, 0.3, 0.5, 0.7, 0.999, 1 - 1e-9]


def test_quantiles_and_masses(backend):
    lower, upper = np.array(INTERVALS).T[..., None]
    zeros, bounds = backend.tensor(0 * lower), map(backend.tensor, (lower, upper))
    _, values, log_masses = draw_sequentially(
        zeros[..., None], zeros, *bounds, backend.tensor([[UNIFORMS]])
    )
    expected = stats.truncnorm(lower, upper).ppf(UNIFORMS)
    np.testing.assert_allclose(values[:, 0].cpu(), expected, rtol=0, atol=2e-8)
    near, far = special.log_ndtr([np.minimum(upper, -lower), np.minimum(lower, -upper)])
    expected = near + np.log(-np.expm1(far - near))
    np.testing.assert_allclose(log_masses[..., 0].cpu(), expected, rtol=1e-10, atol=1e-12)


def test_means_follow_earlier_values_across_blocks(backend):
    coupling = backend.tensor(torch.randn(2, 35, 35).tril(-1) / 10)
    offset = backend.tensor(torch.randn(2, 35))
    uniforms = backend.tensor(torch.rand(2, 35, backend.draws(300, 9)))
    means, values, _ = draw_sequentially(coupling, offset, 0 * offset, 0 * offset + FAR, uniforms)
    torch.testing.assert_close(means, offset[..., None] + coupling @ values)
    quantiles = 1 - torch.special.ndtr(means - values) / torch.special.ndtr(means)
    torch.testing.assert_close(quantiles, uniforms, rtol=0, atol=1e-6)
