"""The EFA paper's evaluation protocol, for any supported pipeline and any method."""

from ..settings import EvaluationSettings
from .methods import Method
from .protocol import evaluate
from .suites import Case

__all__ = ["Case", "EvaluationSettings", "Method", "evaluate"]
