"""`efa audit`: who a folder of generated images shows."""

from typing import TYPE_CHECKING

from ..._shared.lazy import lazy_names

if TYPE_CHECKING:
    from .report import audit as audit
    from .settings import AuditSettings as AuditSettings

__getattr__, __all__ = lazy_names(__name__, {"AuditSettings": ".settings", "audit": ".report"})
