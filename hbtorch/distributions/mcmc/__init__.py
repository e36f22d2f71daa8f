"""Markov chains on a truncated normal: one entry point, a Numba kernel and a Triton kernel."""

from hbtorch.distributions.mcmc.chains import Chains, MixingError, resolve_seed
from hbtorch.distributions.mcmc.target import Differences, Target

__all__ = ["Chains", "Differences", "MixingError", "Target", "resolve_seed"]
