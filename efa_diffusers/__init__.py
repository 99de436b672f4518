"""Entanglement-Free Attention for diffusers: balanced people, with the rest of each picture kept."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._shared.errors import UserError as UserError
    from .adapter import EFAAdapter as EFAAdapter
    from .attributes import Axis as Axis
    from .attributes import read_axes as read_axes
    from .families import FairDiffusionPipeline as FairDiffusionPipeline
    from .families import FairDiffusionXLPipeline as FairDiffusionXLPipeline
    from .families import fair_class as fair_class
    from .families import make_fair as make_fair
    from .intent import Intent as Intent
    from .maps import AttentionMap as AttentionMap
    from .models import load_demo as load_demo
    from .models import load_model as load_model
    from .pipeline import EFAMixin as EFAMixin
    from .plan import EFARecord as EFARecord
    from .processor import EFAAttnProcessor as EFAAttnProcessor
    from .sampler import BalancedSampler as BalancedSampler

# Imported on first use, so that `vit_headfair` and the commands' help do not pay for diffusers.
_MODULE_OF = {
    "AttentionMap": "maps",
    "Axis": "attributes",
    "BalancedSampler": "sampler",
    "EFAAdapter": "adapter",
    "EFAAttnProcessor": "processor",
    "EFAMixin": "pipeline",
    "EFARecord": "plan",
    "FairDiffusionPipeline": "families",
    "FairDiffusionXLPipeline": "families",
    "Intent": "intent",
    "UserError": "_shared.errors",
    "fair_class": "families",
    "load_demo": "models",
    "load_model": "models",
    "make_fair": "families",
    "read_axes": "attributes",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULE_OF[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
