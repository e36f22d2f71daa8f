"""The truncated multivariate normal. This package knows nothing of Gaussian processes."""

from hbtorch.distributions.mcmc import MixingError
from hbtorch.distributions.sampling import sample_truncated_mvn
from hbtorch.distributions.sequential.integration import IntegrationError
from hbtorch.distributions.truncated_mvn import TruncatedMultivariateNormal

__all__ = ["IntegrationError", "MixingError", "TruncatedMultivariateNormal", "sample_truncated_mvn"]
