"""The EFA paper's evaluation protocol, for any supported pipeline and any method."""

from typing import TYPE_CHECKING

from .._shared.lazy import lazy_names

if TYPE_CHECKING:
    from .methods import Method as Method
    from .protocol import evaluate as evaluate
    from .settings import EvaluationSettings as EvaluationSettings
    from .suites import Case as Case

__getattr__, __all__ = lazy_names(
    __name__,
    {
        "Case": ".suites",
        "EvaluationSettings": ".settings",
        "Method": ".methods",
        "evaluate": ".protocol",
    },
)
