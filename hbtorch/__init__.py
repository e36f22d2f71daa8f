"""Preferential Bayesian optimisation for BoTorch."""

# Every module imported below, so that `hbtorch --help` loads no torch. Python 3.12 ignores this.
__lazy_modules__ = [
    "hbtorch.acquisition.knowledge_gradient",
    "hbtorch.distributions",
    "hbtorch.gp.answers",
    "hbtorch.models",
    "hbtorch.report",
    "hbtorch.study",
    "hbtorch.spaces",
    "hbtorch.spaces.csv_reader",
]

from hbtorch.acquisition.knowledge_gradient import (
    DuelKnowledgeGradient,
    OptimisticDuelKnowledgeGradient,
)
from hbtorch.distributions import TruncatedMultivariateNormal, sample_truncated_mvn
from hbtorch.gp.answers import Ranking
from hbtorch.models import DuelMarginalLogLikelihood, HallucinationBeliever, SkewGP
from hbtorch.report import save_report
from hbtorch.spaces import Categorical, Float, Integer, LinearConstraint, Pool
from hbtorch.spaces.csv_reader import CsvWarning, read_pool, read_table
from hbtorch.study import (
    BatchDuelOptimizer,
    Confidence,
    DuelOptimizer,
    Record,
    StudyConflictError,
    StudyDiagnostics,
    StudyFileError,
)

__version__ = "0.1.0"

__all__ = [
    "BatchDuelOptimizer",
    "Categorical",
    "Confidence",
    "CsvWarning",
    "DuelKnowledgeGradient",
    "DuelMarginalLogLikelihood",
    "DuelOptimizer",
    "Float",
    "HallucinationBeliever",
    "Integer",
    "LinearConstraint",
    "OptimisticDuelKnowledgeGradient",
    "Pool",
    "Ranking",
    "Record",
    "SkewGP",
    "StudyConflictError",
    "StudyDiagnostics",
    "StudyFileError",
    "TruncatedMultivariateNormal",
    "read_pool",
    "read_table",
    "sample_truncated_mvn",
    "save_report",
]
