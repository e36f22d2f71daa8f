"""The baseline: minimax tilting (Botev, arXiv 1603.04166) in plain NumPy, vectorised over draws."""

import numpy as np
from numpy import ndarray
from scipy.optimize import root
from scipy.special import log_ndtr, logsumexp, ndtri_exp

VALUES_PER_CHUNK = 2**19


def compute_log_mass(lower: ndarray, upper: ndarray) -> ndarray:
    """Return log P(lower < Z < upper) for a standard normal Z."""
    near, far = log_ndtr(np.minimum(upper, -lower)), log_ndtr(np.minimum(lower, -upper))
    return near + np.log(-np.expm1(far - near))


def compute_moments(lower: ndarray, upper: ndarray) -> tuple[ndarray, ndarray]:
    """Return the truncated standard normal's mean, and its variance less 1."""
    log_scale = compute_log_mass(lower, upper) + np.log(2 * np.pi) / 2
    at_lower, at_upper = (np.exp(-(bound**2) / 2 - log_scale) for bound in (lower, upper))
    mean = at_lower - at_upper
    return mean, np.nan_to_num(lower) * at_lower - np.nan_to_num(upper) * at_upper - mean**2


class NumpyTilting:
    """``N(0, covariance)`` between ``lower`` and ``upper``. Construction solves for the tilt."""

    def __init__(self, covariance: ndarray, lower: ndarray, upper: ndarray, seed: int = 0) -> None:
        self.rng, size = np.random.default_rng(seed), len(lower)
        columns = np.zeros((size, size))
        means = np.zeros(size)
        self.order = np.empty(size, int)
        variance, remaining = covariance.diagonal().copy(), np.arange(size)
        for step in range(size):
            std = variance[remaining] ** 0.5
            bounds = [(bound - means)[remaining] / std for bound in (lower, upper)]
            best = compute_log_mass(*bounds).argmin()
            self.order[step] = pivot = remaining[best]
            columns[step] = (covariance[pivot] - columns[:step, pivot] @ columns[:step]) / std[best]
            means += columns[step] * compute_moments(bounds[0][best], bounds[1][best])[0]
            variance -= columns[step] ** 2
            remaining = np.delete(remaining, best)
        self.root = np.tril(columns[:, self.order].T)
        std = self.root.diagonal()
        self.lower, self.upper = lower[self.order] / std, upper[self.order] / std
        self.coupling = np.tril(self.root / std[:, None], -1)
        solution = root(self._compute_gradient, np.zeros(2 * size), jac=True).x
        point, self.tilt = np.split(solution, 2)
        shift = self.coupling @ point + self.tilt
        log_mass = compute_log_mass(self.lower - shift, self.upper - shift)
        self.max_log_weight = np.sum(log_mass + self.tilt * (self.tilt / 2 - point))

    def sample(self, count: int) -> ndarray:
        """Return ``count x size`` exact draws."""
        draws, done = np.empty((count, len(self.tilt))), 0
        while done < count:
            points, log_weights = self._propose(max(count, 256))
            deficits = self.max_log_weight - log_weights
            accepted = points.T[self.rng.exponential(size=len(deficits)) > deficits][: count - done]
            draws[done : done + len(accepted)] = accepted @ self.root[self.order.argsort()].T
            done += len(accepted)
        return draws

    def estimate_log_probability(self, tolerance: float) -> float:
        """Average the weights until the standard error of the log is within ``tolerance``."""
        log_weights, count = np.empty(0), 1024
        while count > 0:
            log_weights = np.append(log_weights, self._propose(max(count, 256))[1])
            estimate = logsumexp(log_weights) - np.log(len(log_weights))
            count = int(np.exp(log_weights - estimate).var() / tolerance**2) - len(log_weights)
        return estimate

    def _compute_gradient(self, variables: ndarray) -> tuple[ndarray, ndarray]:
        """The gradient of the log weight in the point and the tilt, and its Jacobian."""
        point, tilt = np.split(variables, 2)
        shift, identity = self.coupling @ point + tilt, np.eye(len(point))
        mean, slope = compute_moments(self.lower - shift, self.upper - shift)
        scaled = slope[:, None] * self.coupling
        mixed = scaled - identity
        jacobian = np.block([[self.coupling.T @ scaled, mixed.T], [mixed, np.diag(1 + slope)]])
        return np.append(self.coupling.T @ mean - tilt, tilt - point + mean), jacobian

    def _propose(self, count: int) -> tuple[ndarray, ndarray]:
        count = min(count, max(VALUES_PER_CHUNK // len(self.tilt), 2048))
        points, log_weights = np.empty((len(self.tilt), count)), np.zeros(count)
        for j, tilt in enumerate(self.tilt):
            shift = self.coupling[j, :j] @ points[:j] + tilt
            lower = self.lower[j] - shift
            upper = self.upper[j] - shift
            uniform = self.rng.random(count)
            if np.isinf(self.upper[j]):
                log_mass = log_ndtr(-lower)
                score = -ndtri_exp(log_mass + np.log(uniform))
            else:
                near = log_ndtr(np.minimum(upper, -lower))
                fraction = -np.expm1(log_ndtr(np.minimum(lower, -upper)) - near)
                score = ndtri_exp(near + np.log1p(-uniform * fraction))
                score = np.where(upper > -lower, -score, score)
                log_mass = near + np.log(fraction)
            points[j] = tilt + score
            log_weights += log_mass + tilt * (tilt / 2 - points[j])
        return points, log_weights
