"""Ask and tell, on top of the model core."""

from hbtorch.study.batch_optimizer import BatchDuelOptimizer
from hbtorch.study.confidence import Confidence
from hbtorch.study.diagnostics import StudyDiagnostics
from hbtorch.study.duel_optimizer import DuelOptimizer
from hbtorch.study.events import Record
from hbtorch.study.serialization import StudyFileError
from hbtorch.study.storage import StudyConflictError

__all__ = [
    "BatchDuelOptimizer",
    "Confidence",
    "DuelOptimizer",
    "Record",
    "StudyConflictError",
    "StudyDiagnostics",
    "StudyFileError",
]
