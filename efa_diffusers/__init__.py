"""Entanglement-Free Attention for diffusers: balanced people, with the rest of each picture kept."""

from typing import TYPE_CHECKING

from ._shared.lazy import lazy_names

if TYPE_CHECKING:
    from ._shared.errors import UserError as UserError
    from .adapters.adapter import EFAAdapter as EFAAdapter
    from .attributes import Axis as Axis
    from .attributes import read_axes as read_axes
    from .intent import Intent as Intent
    from .perception.base import Perception as Perception
    from .pipelines.classes import FairDiffusionPipeline as FairDiffusionPipeline
    from .pipelines.classes import FairDiffusionXLPipeline as FairDiffusionXLPipeline
    from .pipelines.classes import fair_class as fair_class
    from .pipelines.classes import make_fair as make_fair
    from .pipelines.loading import load_demo as load_demo
    from .pipelines.loading import load_model as load_model
    from .pipelines.mixin import EFAMixin as EFAMixin
    from .planning.records import EFARecord as EFARecord
    from .planning.sampler import BalancedSampler as BalancedSampler
    from .steering.maps import AttentionMap as AttentionMap
    from .steering.processor import EFAAttnProcessor as EFAAttnProcessor

__getattr__, __all__ = lazy_names(
    __name__,
    {
        "AttentionMap": ".steering.maps",
        "Axis": ".attributes",
        "BalancedSampler": ".planning.sampler",
        "EFAAdapter": ".adapters.adapter",
        "EFAAttnProcessor": ".steering.processor",
        "EFAMixin": ".pipelines.mixin",
        "EFARecord": ".planning.records",
        "FairDiffusionPipeline": ".pipelines.classes",
        "FairDiffusionXLPipeline": ".pipelines.classes",
        "Intent": ".intent",
        "Perception": ".perception.base",
        "UserError": "._shared.errors",
        "fair_class": ".pipelines.classes",
        "load_demo": ".pipelines.loading",
        "load_model": ".pipelines.loading",
        "make_fair": ".pipelines.classes",
        "read_axes": ".attributes",
    },
)


def __dir__() -> list[str]:
    return __all__
